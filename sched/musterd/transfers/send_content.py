"""Answers a request for content that is in memory and never changes."""

from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web


def send_content(request: web.Request, content: bytes, tag: str, headers: Mapping[str, str]) -> web.Response:
    """Honours ranges, and conditions on the entity tag. There is no date for other conditions to test."""
    headers = {**headers, "ETag": f'"{tag}"'}
    if request.if_match and not any(one.value in (tag, "*") and not one.is_weak for one in request.if_match):
        return web.Response(status=HTTPStatus.PRECONDITION_FAILED)
    if any(one.value in (tag, "*") for one in request.if_none_match or ()):
        return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
    if "Range" not in request.headers or request.headers.get("If-Range") not in (None, headers["ETag"]):
        return web.Response(body=content, headers=headers)
    try:
        start, stop, _ = request.http_range.indices(len(content))
    except ValueError:
        start = stop = 0
    if start >= stop:
        refusal = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        return web.Response(status=refusal, headers={"Content-Range": f"bytes */{len(content)}"})
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
    return web.Response(status=HTTPStatus.PARTIAL_CONTENT, body=content[start:stop], headers=headers)
