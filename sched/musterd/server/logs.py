"""The server's log: on stderr, one line an event."""

import logging
import multiprocessing
import re

from aiohttp.http_exceptions import HttpProcessingError

from musterd.printable import printable

MAX_LINE = 2000

_QUERY = re.compile(r"\?[^\s=?]+=\S*")


class SafeFormatter(logging.Formatter):
    """Whatever a message quotes, it cannot forge a line, steer a terminal or give away a key in a URL."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(processName)s[%(process)d] %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        record.message = record.getMessage()
        record.asctime = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        lines = [self.formatMessage(record)]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(printable(_QUERY.sub("?...", line[:MAX_LINE])) for line in lines)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request's bytes, which would let anyone fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def set_up_logging() -> None:
    multiprocessing.current_process().name = "supervisor"
    handler = logging.StreamHandler()
    handler.setFormatter(SafeFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("musterd").setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
