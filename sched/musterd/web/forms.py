"""Reads the parameters of the public pages and the account calls."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qsl

from aiohttp import web
from multidict import MultiDict

MAX_FORM_BYTES = 2**18
MAX_FIELDS = 2000
FORM_SECONDS = 30


def _parsed(text: str) -> MultiDict[str]:
    """The database cannot store a NUL, so it becomes another character that no check accepts."""
    try:
        fields = parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS)
    except ValueError:
        raise web.HTTPBadRequest(text=f"a request may have {MAX_FIELDS:,} parameters\n") from None
    return MultiDict((name, value.replace("\0", "\x01")) for name, value in fields)


def read_query(request: web.Request) -> MultiDict[str]:
    return _parsed(request.rel_url.raw_query_string.encode(errors="replace").decode())


async def read_form(request: web.Request) -> MultiDict[str]:
    """Empty for a GET."""
    if request.method != "POST":
        return MultiDict()
    bounded = request.clone(client_max_size=MAX_FORM_BYTES)
    with suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(FORM_SECONDS):
            if request.content_type != "multipart/form-data":  # which PHP's curl sends
                return _parsed((await bounded.read()).decode(errors="replace"))
            with suppress(ValueError, LookupError, AssertionError):
                parts = (await bounded.post()).items()
                return MultiDict((name, v.replace("\0", "\x01")) for name, v in parts if isinstance(v, str))
    raise web.HTTPBadRequest(text="the form did not arrive whole\n")
