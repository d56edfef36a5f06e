"""The calls of account managers and statistics sites, and the feed of notices."""

import hmac
from urllib.parse import quote_plus

import asyncpg
from aiohttp import web
from lxml import etree

from musterd.accounts import admin, teams, users
from musterd.accounts.consent import current_consent, record_terms
from musterd.accounts.own_computers import own_hosts, set_own_venue
from musterd.boinc import accounts as wire
from musterd.boinc.accounts import AccountError, ErrorNumber, elements, enclosed
from musterd.boinc.host_state import md5_hex
from musterd.boinc.preferences import MAX_PREFERENCES, checked_venue, preferences_tree
from musterd.boinc.preferences_edit import stored_form
from musterd.boinc.xml_files import parse_file
from musterd.community import leaders, news
from musterd.community.site_files import terms_version
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.progress import as_id
from musterd.web.account_checks import change_consent, count_search, found_team
from musterd.web.site import letters
from musterd.web.site.community import user_page
from musterd.web.site.computers import described
from musterd.web.site.page import page_handler
from musterd.web.site.teams import search_page
from musterd.web.xml_calls import Call, xml_call

MAX_HOSTS = 200
MAX_NOTICES = 50

_SUCCESS = b"<success/>\n"
_CREDIT = ("total_credit", "expavg_credit", "expavg_time")
_HARDWARE = (
    "host_cpid domain_name p_ncpus p_vendor p_model p_fpops p_iops os_name os_version m_nbytes d_total"
)
_CONSENT = ("consent_name", "consent_flag", "consent_not_required", "consent_source")

routes = web.RouteTableDef()


def _not_found(what: str) -> AccountError:
    return AccountError(ErrorNumber.NOT_FOUND, f"there is no such {what}")


async def _user(call: Call, parameter: str = "account_key") -> asyncpg.Record:
    async with call.connected() as connection:
        if user := await users.user_with_key(connection, call.query.get(parameter, "")):
            return user
    raise _not_found("account key")


def _columns(row: asyncpg.Record, *names: str) -> list[tuple[str, object]]:
    return [
        ("id", row["id"]),
        ("create_time", int(row["created_at"])),
        *((name, row[name]) for name in names),
    ]


def _identity(user: asyncpg.Record, *names: str) -> list[tuple[str, object]]:
    cpid = md5_hex(user["cross_project_id"] + user["email"])
    return [*_columns(user, *names), ("cpid", cpid), ("teamid", user["team_id"] or 0), ("has_profile", 0)]


async def _get_info(call: Call) -> bytes:
    user = await _user(call)
    async with call.connected() as connection:
        consent = await current_consent(connection, user["id"])
        is_founder = any(
            t["founder_id"] == user["id"] for t in await teams.teams_by_id(connection, [user["team_id"] or 0])
        )
    values = _identity(user, "venue")
    values += [(name, quote_plus(user[name])) for name in ("name", "country", "postal_code", "url")]
    values += [
        ("weak_auth", users.account_of(user).weak_authenticator),
        ("send_email", int(user["send_email"])),
        ("show_hosts", int(consent.hosts if consent.given else user["show_hosts"])),
    ]
    preferences = (
        enclosed(f"{kind}_prefs", enclosed(f"{kind}_preferences", xml) if xml else b"")
        for kind in ("global", "project")
        for xml in [user[f"{kind}_prefs"].encode()]
    )
    founder = b"<teamfounder/>\n" if is_founder else b""
    return enclosed("am_get_info_reply", _SUCCESS, elements(values), *preferences, founder)


async def _set_info(call: Call) -> bytes:
    """All or nothing. An empty parameter changes nothing."""
    user, given = await _user(call), {name: text for name, text in call.query.items() if text.strip()}
    account, user_id = users.account_of(user), user["id"]
    email = wire.clean_email(given["email_addr"]) if "email_addr" in given else account.email
    if email != account.email:
        users.check_email_is_settled(user["email_changed_at"], call.now)
    password_hash = account.password_hash
    if "password_hash" in given:
        login = wire.clean_login_hash(given["password_hash"])
        # The same password again must not change the weak key.
        password_hash = await call.services.throttle.hash(
            lambda: (
                account.password_hash
                if users.is_stored_password(account, login)
                else users.hash_password(login)
            )
        )
    flags = {name: call.number(name) > 0 for name in ("send_email", "show_hosts") if name in given}
    async with call.connected() as connection, connection.transaction():
        await users.set_details(
            connection,
            user_id,
            country=given.get("country"),
            url=given.get("url"),
            postal_code=given.get("postal_code"),
            **flags,
        )
        if (email, password_hash) != (account.email, account.password_hash):
            await users.set_login(connection, account, email, password_hash, call.now)
        if "name" in given:
            await users.rename_account(connection, user_id, wire.clean_name(given["name"], "name"))
        if "venue" in given:
            await admin.set_user_venue(connection, user_id, checked_venue(given["venue"]))
        if "teamid" in given and not call.number("teamid"):
            await teams.set_team(connection, user_id, None)
        elif "teamid" in given:
            await teams.join_team(connection, user_id, call.number("teamid"))  # as in BOINC, it may decline
        for kind in "global", "project":
            if text := given.get(f"{kind}_prefs"):
                await _set_preferences(connection, user_id, kind, text)
        await _set_consent(call, connection, user_id, flags.get("show_hosts"), user["show_hosts"])
    if email != account.email:
        await letters.tell_of_new_address(call, account)
    return enclosed("am_set_info_reply", _SUCCESS)


async def _set_preferences(
    connection: Connection, user_id: int, kind: admin.PreferenceKind, text: str
) -> None:
    try:
        text = text.replace("\\r\\n", "\n")  # some managers send their line ends spelled out
        root = parse_file(text.encode(), f"{kind}_prefs", f"{kind}_preferences", max_bytes=MAX_PREFERENCES)
        if kind == "project" and root.find("project_specific") is None:
            stored = preferences_tree(await admin.load_preferences(connection, user_id, kind))
            root.extend(stored.findall("project_specific"))
        etree.strip_elements(root, etree.Entity)
        xml = stored_form(kind, root, None)
    except MusterdError as error:
        raise AccountError(ErrorNumber.BAD_XML, str(error)) from None
    await admin.save_preferences(connection, user_id, kind, xml)


async def _set_consent(
    call: Call, connection: Connection, user_id: int, show_hosts: bool | None, showed_hosts: bool
) -> None:
    was, source = await current_consent(connection, user_id), "an account manager"
    given = was.given
    if all(name in call.query for name in _CONSENT):
        source = wire.clean_name(call.query["consent_source"].strip() or source, "source")
        flag, not_required = call.number("consent_flag") > 0, call.number("consent_not_required") > 0
        if call.query["consent_name"] == "ENROLL":
            terms = terms_version(call.services.site.terms)
            await record_terms(
                connection, user_id, terms, source, call.now, given=flag, not_required=not_required
            )
        elif call.query["consent_name"] == "STATSEXPORT":
            given = flag
    if show_hosts is None:
        show_hosts = was.hosts if was.given else showed_hosts
    await change_consent(connection, user_id, given, show_hosts, source, call.now)


async def _set_host_info(call: Call) -> bytes:
    user = await _user(call)
    if "venue" not in call.query:
        raise MusterdError("give a venue, which may be empty")
    async with call.connected() as connection:
        if not await set_own_venue(
            connection, user["id"], call.number("hostid"), checked_venue(call.query["venue"])
        ):
            raise _not_found("host of this user")
    return enclosed("am_set_host_info_reply", _SUCCESS)


def _host(host: asyncpg.Record) -> bytes:
    info, values = described(host).host_info, _columns(host, "venue", "rpc_seqno", *_CREDIT)
    values += [("rpc_time", int(host["rpc_at"])), ("d_free", host["disk_free"])]
    return enclosed("host", elements(values + [(name, getattr(info, name)) for name in _HARDWARE.split()]))


async def _show_user(call: Call) -> bytes:
    own = await _user(call, "auth") if call.query.get("auth") else None
    async with call.connected() as connection:
        user = own or await leaders.public_user(connection, call.number("userid"))
        hosts = await own_hosts(connection, own["id"], MAX_HOSTS) if own else []
    if user is None:
        raise _not_found("user, or none who consents to being shown")
    values = _identity(user, "name", "country", "url", *_CREDIT, *(["venue"] if own else []))
    return enclosed("user", elements(values), *map(_host, hosts))


async def _team_lookup(call: Call) -> bytes:
    one, listed = call.number("team_id"), call.query.get("team_ids", "")
    async with call.connected() as connection:
        if one or listed:
            ids = (
                [one] if one else [as_id(text.strip()) or 0 for text in listed.split(",")[: teams.MAX_FOUND]]
            )
            found = await teams.teams_by_id(connection, ids)
        else:
            count_search(call)
            found = await teams.search_teams(connection, call.query.get("team_name", ""))
        public = await leaders.public_ids(connection, [team["founder_id"] or 0 for team in found])
    if one and not found:
        raise _not_found("team")
    answers = b""
    for team in found:
        founder = team["founder_id"] if team["founder_id"] in public else 0
        values = _columns(team, "name", "url", "type", "country", *_CREDIT)
        answers += enclosed("team", elements([*values, ("userid", founder)]))
    return answers if one else enclosed("teams", answers)


async def _create_team(call: Call) -> bytes:
    user = await _user(call)
    name, description, url, country, kind = (
        call.query.get(each, "") for each in ("name", "description", "url", "country", "type")
    )
    if not name.strip():
        raise MusterdError("the team needs a name")
    details = teams.TeamDetails(name, description, url, country, teams.type_number(kind))
    team_id = await found_team(call.services, user["id"], user["banned_at"] is not None, details)
    return enclosed("create_team_reply", _SUCCESS, elements([("team_id", team_id)]))


async def _notices(call: Call) -> bytes:
    """The same for everyone. A host that attached under BOINC asks with its user's id and key."""
    async with call.connected() as connection:
        if "userid" in call.query or "auth" in call.query:
            account = await users.account_by_id(connection, call.number("userid"))
            key = (
                account
                and f"{account.id}_{md5_hex(f'{account.authenticator}{account.password_hash}notify_rss')}"
            )
            if not (key and hmac.compare_digest(key.encode(), call.query.get("auth", "").encode())):
                raise AccountError(ErrorNumber.BAD_KEY, "the key of this feed is wrong")
        items = await news.latest_news(connection, MAX_NOTICES, since=call.now - news.NOTICE_SECONDS)
    return news.news_feed(items, call.settings.server.long_name, call.master_url)


@routes.get("/show_user.php")
async def show_user(request: web.Request) -> web.StreamResponse:
    is_call = request.query.get("format") == "xml"
    return await (xml_call(_show_user) if is_call else page_handler(user_page, shows_people=True))(request)


@routes.get("/team_lookup.php")
async def team_lookup(request: web.Request) -> web.StreamResponse:
    is_call = request.query.get("format") == "xml" or {"team_id", "team_ids"} & request.query.keys()
    return await (xml_call(_team_lookup) if is_call else page_handler(search_page, shows_people=True))(
        request
    )


for _name, _answer in {
    "am_get_info": _get_info,
    "am_set_info": _set_info,
    "am_set_host_info": _set_host_info,
    "create_team": _create_team,
    "notices": _notices,
    "rss_main": _notices,
}.items():
    routes.get(f"/{_name}.php", allow_head=False)(xml_call(_answer))
routes.post("/am_set_info.php")(xml_call(_set_info))
