"""The public pages' routes. Each has a view, and one for its form's POST."""

from functools import partial
from pathlib import Path
from typing import get_args

from aiohttp import web

from musterd.community.leaders import Board
from musterd.web import site
from musterd.web.services import SERVICES
from musterd.web.site import account, community, computers, preferences, sign_in, teams
from musterd.web.site.page import View, cached, page_handler

_OF_PEOPLE: dict[str, tuple[View, View | None]] = {
    **{
        f"top_{board}s.php": (cached(partial(community.leader_board, board)), None)
        for board in get_args(Board)
    },
    "team.php": (cached(teams.search_page), None),
    "team_display.php": (teams.team_page, None),
}
PUBLIC: dict[str, tuple[View, View | None]] = {
    **dict.fromkeys(("", "index.php"), (cached(community.home), None)),
    "all_news.php": (cached(community.all_news), None),
    "terms_of_use.php": (community.terms, None),
    **_OF_PEOPLE,
    **dict.fromkeys(("signup.php", "create_account_form.php"), (sign_in.sign_up_form, sign_in.sign_up)),
    "confirm_sign_up.php": (sign_in.confirm_sign_up_form, sign_in.confirm_sign_up),
    "login_form.php": (sign_in.sign_in_form, sign_in.sign_in),
    "get_passwd.php": (sign_in.forgotten_form, sign_in.mail_reset_link),
    "reset_password.php": (sign_in.reset_form, sign_in.reset),
    "account_finish.php": (account.finish_form, account.finish),
    "confirm_email.php": (account.confirm_email_form, account.confirm_email),
    "confirm_deletion.php": (account.confirm_deletion_form, account.confirm_deletion),
}
PRIVATE: dict[str, tuple[View, View | None]] = {
    "home.php": (account.overview, account.agree),
    "logout.php": (account.overview, sign_in.sign_out),
    "edit_user_info_form.php": (account.settings, account.save_details),
    "edit_passwd_form.php": (account.settings, account.change_password),
    "edit_email_form.php": (account.settings, account.change_email),
    "weak_auth.php": (account.settings, account.show_keys),
    "download_data.php": (account.settings, account.download),
    "delete_account_request.php": (account.settings, account.delete),
    "hosts_user.php": (computers.computers, computers.set_default_venue),
    "show_host_detail.php": (computers.computer, computers.set_venue),
    "results.php": (computers.tasks, None),
    "prefs.php": (preferences.form, preferences.save),
    "team_join.php": (teams.team_page, teams.join_or_leave),
    **dict.fromkeys(("team_create_form.php", "team_edit_form.php"), (teams.form, teams.save)),
}

_STYLE = Path(site.__file__).with_name("static") / "site.css"
_FILE_HEADERS = {
    "Cache-Control": "max-age=300",
    # An SVG may hold scripts.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "X-Content-Type-Options": "nosniff",
}

routes = web.RouteTableDef()
for _name, (_show, _act) in (PUBLIC | PRIVATE).items():
    _handler = page_handler(_show, _act, is_private=_name in PRIVATE, shows_people=_name in _OF_PEOPLE)
    routes.get(f"/{_name}")(_handler)
    if _act:
        routes.post(f"/{_name}")(_handler)


@routes.get("/site/{name}")
async def site_file(request: web.Request) -> web.FileResponse:
    own = request.app[SERVICES].site
    files = {"site.css": _STYLE, "style.css": own.style, "logo": own.logo, **own.pictures}
    if not (path := files.get(request.match_info["name"].lower())):
        raise web.HTTPNotFound
    kind = {"Content-Type": "image/webp"} if path.suffix.lower() == ".webp" else {}  # Python 3.11 lacks it
    return web.FileResponse(path, headers=_FILE_HEADERS | kind)
