"""The calls with which a client finds or makes an account before it attaches."""

from contextlib import suppress

from aiohttp import web

from musterd.accounts.consent import record_terms
from musterd.accounts.teams import team_named, teams_by_id
from musterd.accounts.users import Account, create_account, find_account, hash_password
from musterd.accounts.web_sessions import session_user
from musterd.apps.catalog import load_versions
from musterd.boinc import accounts as wire
from musterd.boinc.accounts import AccountError, ErrorNumber
from musterd.community.site_files import terms_html, terms_version
from musterd.web.account_checks import check_invitation, password_is_right
from musterd.web.services import SERVICES, DatabaseAway
from musterd.web.xml_calls import CALLS_PER_MINUTE, Call, xml_call, xml_response

routes = web.RouteTableDef()


@routes.get("/get_project_config.php")
async def get_project_config(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    platforms = []
    with suppress(DatabaseAway):  # they are only advice
        async with services.connected_for_visitor() as connection:
            versions = await load_versions(connection)
        platforms = sorted({(each.platform, each.plan_class) for each in versions if not each.deprecated})
    url, terms = services.master_url(request.headers.get("Host", "")), terms_html(services.site.terms)
    return xml_response(wire.project_config(services.project.settings, url, platforms, terms))


async def _look_up(call: Call) -> bytes:
    account = await _find(call, wire.clean_email(call.query.get("email_addr", "")))
    if account is None:
        raise AccountError(ErrorNumber.NOT_FOUND, "no account has this email address")
    if not call.query.get("passwd_hash"):
        return wire.account_reply(None)
    if not await _matches(call, account, wire.clean_login_hash(call.query["passwd_hash"])):
        raise AccountError(ErrorNumber.BAD_PASSWORD, "the password is wrong")
    return wire.account_reply(account.authenticator)


async def _create(call: Call) -> bytes:
    if call.settings.server.disable_account_creation:
        raise AccountError(ErrorNumber.CREATION_DISABLED, "this project's operator makes its accounts")
    if call.settings.volunteers.disable_account_creation_rpc:
        raise AccountError(ErrorNumber.CREATION_DISABLED, f"see {call.master_url} for how to get an account")
    check_invitation(call.settings, call.query.get("invite_code", ""))
    email = wire.clean_email(call.query.get("email_addr", ""))
    login = wire.clean_login_hash(call.query.get("passwd_hash", ""))
    name = wire.clean_name(call.query.get("user_name", ""), "user name")
    if (account := await _find(call, email)) is None:
        if account := await _new_account(call, email, login, name):
            return wire.account_reply(account.authenticator)
        account = await _find(call, email)  # another call made it meanwhile
    if account is None or not await _matches(call, account, login):
        raise AccountError(ErrorNumber.NOT_UNIQUE, "this email address has an account with another password")
    return wire.account_reply(account.authenticator)


async def _new_account(call: Call, email: str, login: str, name: str) -> Account | None:
    query, settings = call.query, call.settings.volunteers
    team = query.get("team_name", "").strip() and wire.clean_name(query["team_name"], "team name")
    # The Manager sends an empty source if it has not told the client its name.
    source = wire.clean_name(query.get("source", "").strip() or "a client", "source")
    agreed = call.number("consent_flag") > 0 if query.get("consent_flag") else None
    if settings.account_creation_rpc_require_consent and (agreed is None or "source" not in query):
        text = f"first agree to the terms of use: update BOINC, or sign up at {call.master_url}"
        raise AccountError(ErrorNumber.CONSENT_NEEDED, text)
    password_hash = await call.services.throttle.hash(lambda: hash_password(login))
    async with call.connected() as connection, connection.transaction():
        known = await team_named(connection, team) if team else None
        if not (known["joinable"] if known else not settings.disable_team_creation):
            team = ""
        account = await create_account(
            connection, email, now=call.now, name=name, password_hash=password_hash, team=team
        )
        if account and agreed is not None:
            terms = terms_version(call.services.site.terms)
            await record_terms(
                connection, account.id, terms, source, call.now, given=agreed, not_required=not agreed
            )
    return account


async def _look_up_token(call: Call) -> bytes:
    async with call.connected() as connection:
        user = await session_user(connection, f"login {call.query.get('token', '')}", call.now)
        if user is None or user["id"] != call.number("user_id"):
            raise AccountError(ErrorNumber.NOT_FOUND, "the login token is wrong or has expired")
        teams = await teams_by_id(connection, [user["team_id"] or 0])
    values = [("authenticator", user["authenticator"]), ("user_name", user["name"])]
    values += [("team_name", team["name"]) for team in teams]
    return wire.enclosed("login_token_reply", wire.elements(values))


async def _find(call: Call, email: str) -> Account | None:
    async with call.connected() as connection:
        return await find_account(connection, email)


async def _matches(call: Call, account: Account, login: str) -> bool:
    return await password_is_right(call.services, call.caller, account.email, account, login)


routes.get("/lookup_account.php", allow_head=False)(xml_call(_look_up, CALLS_PER_MINUTE))
routes.get("/create_account.php", allow_head=False)(xml_call(_create, CALLS_PER_MINUTE))
routes.get("/login_token_lookup.php", allow_head=False)(xml_call(_look_up_token))
