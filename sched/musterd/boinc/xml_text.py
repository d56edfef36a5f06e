"""Text for replies, written as the client's parser reads it."""

from musterd_ext.text import escape as escape

# The client fails on a longer value instead of cutting it. The limits count escaped bytes.
NAME_LIMIT = 255
MESSAGE_LIMIT = 1023


def element(tag: str, text: str, limit: int | None = NAME_LIMIT) -> bytes:
    """One element on a line of its own."""
    name = tag.encode()
    return b"<%b>%b</%b>\n" % (name, escape(text, limit), name)
