"""The head of a request that may be served without aiohttp."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import httptools

_REQUEST_LINE = (
    rb"(?:POST /(?:[^ ?\r\n]*/)?(?P<scheduler>cgi)|POST (?:%b)/(?P<upload>file_upload_handler)"
    rb"|GET (?:%b)/(?P<download>download)/) (?=HTTP/1\.[01]\r\n)"
)
_LONGEST_CACHED = 1024
_UNUSUAL = frozenset(
    b"transfer-encoding content-encoding upgrade range if-match if-none-match if-modified-since"
    b" if-unmodified-since".split()
)


class Headers:
    def __init__(self, request_line: re.Pattern[bytes], head: bytes) -> None:
        """`head` is what `split_head` has left."""
        line = request_line.match(head)
        self.route = line and line.lastgroup
        self.host = b""
        self.is_plain = line is not None
        self.keep_alive = self.expects_continue = False
        if line is None:
            return
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(b"POST / " + head[line.end() :])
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


def header_reader(prefixes: Sequence[str]) -> Callable[[bytes], Headers]:
    """Clients send the same few heads again and again, so each is parsed once."""
    start = b"|".join(re.escape(prefix.encode()) for prefix in prefixes)
    read = partial(Headers, re.compile(_REQUEST_LINE % (start, start)))
    cached = lru_cache(maxsize=1024)(read)
    return lambda head: cached(head) if len(head) <= _LONGEST_CACHED else read(head)
