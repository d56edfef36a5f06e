"""The calls with which a client finds or makes an account before it attaches."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import web

from musterd.accounts.password_throttle import Throttled, caller_of
from musterd.accounts.users import Account, create_account, find_account, hash_password, password_matches
from musterd.apps.catalog import load_versions
from musterd.boinc import accounts as wire
from musterd.boinc.accounts import AccountError, ErrorNumber
from musterd.web.services import SERVICES, DatabaseAway, Services

routes = web.RouteTableDef()

CALLS_PER_MINUTE = 60

Query = Mapping[str, str]


@routes.get("/get_project_config.php")
async def get_project_config(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    settings = services.project.settings.server
    platforms = []
    with suppress(DatabaseAway):  # they are only advice
        async with services.briefly_connected() as connection:
            versions = await load_versions(connection)
        platforms = sorted({(each.platform, each.plan_class) for each in versions if not each.deprecated})
    url = services.master_url(request.headers.get("Host", ""))
    return _xml(
        wire.project_config(settings.long_name, url, platforms, is_open=not settings.disable_account_creation)
    )


@routes.get("/lookup_account.php", allow_head=False)
async def lookup(request: web.Request) -> web.Response:
    return await _answer(request, _look_up)


@routes.get("/create_account.php", allow_head=False)
async def create(request: web.Request) -> web.Response:
    return await _answer(request, _create)


async def _answer(
    request: web.Request, call: Callable[[Services, Query], Awaitable[str | None]]
) -> web.Response:
    services = request.app[SERVICES]
    try:
        caller = caller_of(request, services.project.settings.server.trusted_proxies)
        services.throttle.count_call(caller, services.clock(), CALLS_PER_MINUTE)
        return _xml(wire.account_reply(await call(services, request.query)))
    except AccountError as error:
        refusal = error
    except Throttled:
        refusal = AccountError(ErrorNumber.PROJECT_DOWN, "too many account calls: try again in a minute")
    except DatabaseAway:
        refusal = AccountError(ErrorNumber.PROJECT_DOWN, "the project is down: try again later")
    return _xml(wire.error_reply(refusal))


async def _look_up(services: Services, query: Query) -> str | None:
    account = await _find(services, wire.clean_email(query.get("email_addr", "")))
    if account is None:
        raise AccountError(ErrorNumber.UNKNOWN_ACCOUNT, "no account has this email address")
    if not query.get("passwd_hash"):
        return None
    if not await _matches(services, account, wire.clean_login_hash(query["passwd_hash"])):
        raise AccountError(ErrorNumber.BAD_PASSWORD, "the password is wrong")
    return account.authenticator


async def _create(services: Services, query: Query) -> str:
    if services.project.settings.server.disable_account_creation:
        raise AccountError(ErrorNumber.CREATION_DISABLED, "this project's operator makes its accounts")
    email = wire.clean_email(query.get("email_addr", ""))
    login = wire.clean_login_hash(query.get("passwd_hash", ""))
    name = wire.clean_name(query.get("user_name", ""), "user name")
    team = query.get("team_name", "").strip() and wire.clean_name(query["team_name"], "team name")
    account = await _find(services, email)
    if account is None:
        password_hash = await services.throttle.hash(lambda: hash_password(login))
        async with services.briefly_connected() as connection:
            account = await create_account(
                connection, email, now=services.clock(), name=name, password_hash=password_hash, team=team
            )
        if account is not None:
            return account.authenticator
        account = await _find(services, email)  # another call made it meanwhile
    if account is None or not await _matches(services, account, login):
        raise AccountError(ErrorNumber.EMAIL_TAKEN, "this email address has an account with another password")
    return account.authenticator


async def _find(services: Services, email: str) -> Account | None:
    async with services.briefly_connected() as connection:
        return await find_account(connection, email)


async def _matches(services: Services, account: Account, login: str) -> bool:
    return await services.throttle.hash(lambda: password_matches(account, login))


def _xml(body: bytes) -> web.Response:
    return web.Response(
        body=body, content_type="text/xml", charset="utf-8", headers={"Cache-Control": "no-store"}
    )
