"""Finding, making, joining and editing teams."""

import asyncpg
from aiohttp import web

from musterd.accounts import teams
from musterd.community.leaders import leaders, team_members
from musterd.errors import MusterdError
from musterd.web.account_checks import count_search, found_team
from musterd.web.site.page import Missing, Page


async def _team(page: Page) -> asyncpg.Record:
    async with page.connected() as connection:
        for team in await teams.teams_by_id(connection, [page.number("teamid")]):
            return team
    raise Missing("there is no such team")


async def search_page(page: Page) -> web.Response:
    if text := page.query.get("team_name", "").strip():
        count_search(page)
    async with page.connected() as connection:
        found = await (
            teams.search_teams(connection, text) if text else leaders(connection, "team", "expavg_credit", 0)
        )
    return page.render("teams", teams=found, text=text)


async def team_page(page: Page) -> web.Response:
    async with page.one_connection(), page.connected() as connection:
        team, _ = await _team(page), page.visitor or await page.find_visitor()
        size, members = await team_members(connection, team["id"])
    return page.render("team", team=team, size=size, members=members, kinds=teams.TYPES)


async def join_or_leave(page: Page) -> web.Response:
    team, user = await _team(page), page.user
    async with page.connected() as connection:
        if "leave" not in page.form:
            if not await teams.join_team(connection, user["id"], team["id"]):
                raise MusterdError("this team takes no new members")
        elif user["team_id"] == team["id"]:
            await teams.set_team(connection, user["id"], None)
    return page.redirect("team_display.php", teamid=team["id"], done="saved")


async def _own_team(page: Page) -> asyncpg.Record | None:
    """None for a new one."""
    team = await _team(page) if page.number("teamid") else None
    if team and (team["founder_id"] != page.user["id"] or page.user["banned_at"] is not None):
        raise Missing("only a team's founder can edit it")
    return team


async def form(page: Page) -> web.Response:
    team = await _own_team(page)
    return page.render(
        "team_form",
        is_new=team is None,
        team=_details(page) if page.form else team or teams.TeamDetails(""),
        kinds=teams.TYPES,
    )


def _details(page: Page) -> teams.TeamDetails:
    name, description, url, country, kind = map(page.field, ("name", "description", "url", "country", "type"))
    return teams.TeamDetails(
        name, description, url, country, teams.type_number(kind), "joinable" in page.form
    )


async def save(page: Page) -> web.Response:
    if team := await _own_team(page):
        async with page.connected() as connection:
            await teams.edit_team(connection, team_id := team["id"], _details(page))
    else:
        team_id = await found_team(
            page.services, page.user["id"], page.user["banned_at"] is not None, _details(page)
        )
    return page.redirect("team_display.php", teamid=team_id, done="saved")
