"""Project and computing preferences, for each venue."""

import asyncpg
from aiohttp import web

from musterd.accounts.admin import PreferenceKind, load_preferences, save_preferences
from musterd.apps.catalog import load_apps
from musterd.boinc import preferences_edit as edit
from musterd.boinc.preferences import checked_venue, project_preferences
from musterd.web.site.page import Page

MAX_VENUES = 20


def venue_names(user: asyncpg.Record, current: str) -> list[str]:
    own = edit.venues_in(user["project_prefs"]) + edit.venues_in(user["global_prefs"])
    return list(dict.fromkeys(["", *edit.VENUES, *own[:MAX_VENUES], current]))


def _chosen(page: Page) -> tuple[PreferenceKind, str]:
    kind: PreferenceKind = "global" if page.query.get("subset") == "global" else "project"
    return kind, checked_venue(page.query.get("venue", ""))


async def form(page: Page) -> web.Response:
    (kind, venue), apps = _chosen(page), []
    xml = page.user[f"{kind}_prefs"]
    if kind == "project":
        async with page.connected() as connection:
            apps = [app for app in await load_apps(connection) if not app.deprecated]
    stored_apps = map(str, project_preferences(xml, venue).app_ids if apps else ())
    return page.render(
        "preferences",
        kind=kind,
        venue=venue,
        venues=venue_names(page.user, venue),
        is_separate=venue in edit.venues_in(xml),
        sections=edit.FORMS[kind],
        values=page.form or edit.form_values(kind, xml, venue),
        apps=apps,
        chosen=set(page.form.getall("app_id", []) if page.form else stored_apps),
    )


async def save(page: Page) -> web.Response:
    (kind, venue), user_id = _chosen(page), page.user["id"]
    async with page.connected() as connection, connection.transaction():
        ticked = set(page.form.getall("app_id", []))
        app_ids = [app.id for app in await load_apps(connection) if str(app.id) in ticked]
        await connection.execute("SELECT FROM account WHERE id = $1 FOR NO KEY UPDATE", user_id)
        xml = await load_preferences(connection, user_id, kind)
        if "remove" in page.form:
            xml = edit.without_venue(kind, xml, venue, page.now)
        else:
            xml = edit.with_form(kind, xml, venue, page.form, app_ids if kind == "project" else (), page.now)
        await save_preferences(connection, user_id, kind, xml)
    return page.redirect("prefs.php", subset=kind, venue=venue, done="preferences")
