"""The project's news, which clients show as notices."""

from collections.abc import Iterable
from email.utils import formatdate

import asyncpg

from musterd.boinc.accounts import clean_name, elements
from musterd.boinc.xml_text import element
from musterd.clock import DAY
from musterd.community.site_files import markdown_html
from musterd.db.connections import Connection
from musterd.errors import MusterdError

MAX_TEXT = 20_000
NOTICE_SECONDS = 30 * DAY
"""Clients forget older ones."""

_ADD = "INSERT INTO news (posted_at, title, html) VALUES ($1, $2, $3) RETURNING id"
_LATEST = "SELECT * FROM news WHERE posted_at > $3 ORDER BY posted_at DESC, id DESC LIMIT $1 OFFSET $2"


async def add_news(connection: Connection, title: str, text: str, now: float) -> int:
    if not text.strip() or len(text) > MAX_TEXT:
        raise MusterdError(f"the text must have 1 to {MAX_TEXT:,} characters, and has {len(text.strip()):,}")
    news_id: int = await connection.fetchval(_ADD, now, clean_name(title, "title"), markdown_html(text))
    return news_id


async def remove_news(connection: Connection, news_id: int) -> None:
    if not await connection.fetchval("DELETE FROM news WHERE id = $1 RETURNING true", news_id):
        raise MusterdError(f"there is no news item {news_id}; `musterd news list` shows them")


async def latest_news(
    connection: Connection, limit: int, *, skip: int = 0, since: float = -1.0
) -> list[asyncpg.Record]:
    return await connection.fetch(_LATEST, limit, skip, since)


async def news_item(connection: Connection, news_id: int) -> list[asyncpg.Record]:
    return await connection.fetch("SELECT * FROM news WHERE id = $1", news_id)


async def list_news(connection: Connection, *, after: int, limit: int) -> list[dict[str, object]]:
    query = "SELECT id, posted_at, title FROM news WHERE id > $1 ORDER BY id LIMIT $2"
    return [dict(row) for row in await connection.fetch(query, after, limit)]


def news_feed(items: Iterable[asyncpg.Record], project: str, master_url: str) -> bytes:
    """RSS 2.0."""
    lines = [b'<?xml version="1.0" encoding="utf-8"?>\n<rss version="2.0">\n<channel>\n']
    lines += element("title", project), element("link", master_url), element("description", "News")
    for item in items:
        link = f"{master_url}all_news.php?id={item['id']}"
        lines += b"<item>\n", element("title", item["title"]), element("link", link), element("guid", link)
        lines.append(elements([("description", item["html"])]))
        lines += element("pubDate", formatdate(item["posted_at"], usegmt=True)), b"</item>\n"
    return b"".join([*lines, b"</channel>\n</rss>\n"])
