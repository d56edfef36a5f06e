"""The pages that anyone may read: home, news, the terms of use, leader boards and users who consent."""

import re
from contextlib import suppress

from aiohttp import web

from musterd.accounts.teams import teams_by_id
from musterd.community import leaders, news
from musterd.web.services import DatabaseAway
from musterd.web.site.page import Missing, Page
from musterd.web.site.sign_in import takes_sign_ups

NEWS_AT_HOME, NEWS_PAGE = 3, 10
NEWS_SECONDS = 2


async def home(page: Page) -> web.Response:
    """Also the master page, where clients find the scheduler. So it answers while the database is away."""
    items = []
    if not page.is_for_client:
        with suppress(DatabaseAway):
            async with page.connected(NEWS_SECONDS) as connection:
                items = await news.latest_news(connection, NEWS_AT_HOME + 1)
    # Clients refuse an address without a dot.
    host = re.sub(r"^localhost(?=:|$)", "127.0.0.1", page.request.headers.get("Host", ""))
    server, volunteers = page.settings.server, page.settings.volunteers
    return page.render(
        "home",
        url=page.services.master_url(host),
        on_pages=takes_sign_ups(page.settings),
        in_client=not (
            server.disable_account_creation
            or volunteers.disable_account_creation_rpc
            or volunteers.invite_codes
        ),
        items=items[:NEWS_AT_HOME],
        has_more=len(items) > NEWS_AT_HOME,
    )


async def all_news(page: Page) -> web.Response:
    one, skip = page.number("id"), page.number("offset")
    async with page.connected() as connection:
        items = await (
            news.news_item(connection, one) if one else news.latest_news(connection, NEWS_PAGE + 1, skip=skip)
        )
    if one and not items:
        raise Missing("there is no such news item")
    return page.render(
        "news", items=items[:NEWS_PAGE], following=skip + NEWS_PAGE if len(items) > NEWS_PAGE else 0
    )


async def terms(page: Page) -> web.Response:
    if not page.site.terms:
        raise Missing("this project has no terms of use")
    return page.render("terms")


async def leader_board(board: leaders.Board, page: Page) -> web.Response:
    order: leaders.Order = "total_credit" if page.query.get("sort_by") == "total_credit" else "expavg_credit"
    skip = page.number("offset")
    async with page.connected() as connection:
        rows = await leaders.leaders(connection, board, order, skip)
    following = skip + leaders.PAGE if rows and rows[0]["places"] > skip + leaders.PAGE else 0
    return page.render("leaders", board=board, order=order, rows=rows, skip=skip, following=following)


async def user_page(page: Page) -> web.Response:
    async with page.connected() as connection:
        if not (user := await leaders.public_user(connection, page.number("userid"))):
            raise Missing("there is no such user, or none who consents to being shown")
        teams = await teams_by_id(connection, [user["team_id"]]) if user["team_id"] else []
    return page.render("user", user=user, teams=teams)
