"""Text for replies, written as the client's parser reads it."""

import re

# The client fails on a longer value instead of cutting it. The limits count escaped bytes.
NAME_LIMIT = 255
MESSAGE_LIMIT = 1023

_SPECIAL = re.compile(r'[\x00-\x1f&<>"]')
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "\t", "\n": " ", "\r": " "}


def escape(text: str, limit: int | None = None) -> bytes:
    """`text` as the content of a one-line element, cut to at most `limit` bytes.

    Line ends become spaces, since old clients read by line. Other control characters are dropped.
    """
    escaped = _SPECIAL.sub(_entity, text).encode(errors="replace")
    if limit is None or len(escaped) <= limit:
        return escaped
    cut = escaped[:limit].decode(errors="ignore").encode()
    last_entity = cut.rfind(b"&")
    return cut[:last_entity] if last_entity >= 0 and b";" not in cut[last_entity:] else cut


def element(tag: str, text: str, limit: int | None = NAME_LIMIT) -> bytes:
    """One element on a line of its own."""
    name = tag.encode()
    return b"<%b>%b</%b>\n" % (name, escape(text, limit), name)


def _entity(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0], "")
