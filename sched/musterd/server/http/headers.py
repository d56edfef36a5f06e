"""The headers of a request that may be served without aiohttp."""

import re
from functools import lru_cache

import httptools

_LENGTH = re.compile(rb"\r\n[Cc]ontent-[Ll]ength: (\d{1,18})(?=\r\n)")
_LONGEST_CACHED = 1024
_UNUSUAL = frozenset(
    b"transfer-encoding content-encoding upgrade range if-match if-none-match if-modified-since"
    b" if-unmodified-since".split()
)


class Headers:
    def __init__(self, block: bytes) -> None:
        """`block` runs from the request line's `HTTP/` to the empty line."""
        self.host = b""
        self.is_plain = True
        self.keep_alive = self.expects_continue = False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(b"POST / " + block)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.is_plain = False
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"host":
            self.host = value
        elif name == b"expect":
            self.expects_continue = True
            self.is_plain &= value.lower() == b"100-continue"
        elif name in _UNUSUAL or name == b"content-length":  # a second one, or an odd spelling
            self.is_plain = False

    def on_headers_complete(self) -> None:
        self.keep_alive = self._parser.should_keep_alive()


_cached = lru_cache(maxsize=1024)(Headers)


def read_headers(data: bytes, start: int, end: int) -> tuple[Headers, int]:
    """Those in `data[start:end]`, and the length of the body, the only part that clients vary."""
    if match := _LENGTH.search(data, start, end):
        block, length = data[start : match.start()] + data[match.end() : end], int(match[1])
    else:
        block, length = data[start:end], 0
    return _cached(block) if len(block) <= _LONGEST_CACHED else Headers(block), length
