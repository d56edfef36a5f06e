"""The server's log: on stderr, one line an event."""

import json
import logging
import multiprocessing
import re
from datetime import UTC, datetime

from aiohttp.http_exceptions import HttpProcessingError

from musterd.printable import printable
from musterd.settings.monitoring import MonitoringSettings

MAX_LINE = 2000

_QUERY = re.compile(r"\?[^\s=?]+=\S*")


def _safe(text: str) -> str:
    return _QUERY.sub("?...", text[:MAX_LINE])


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What a call gave as `extra={"fields": ...}`."""
    fields: dict[str, object] = getattr(record, "fields", {})
    return {name: _safe(value) if isinstance(value, str) else value for name, value in fields.items()}


class SafeFormatter(logging.Formatter):
    """Whatever a message quotes, it cannot forge a line, steer a terminal or give away a key in a URL."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(processName)s[%(process)d] %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        pairs = (f"{name}={json.dumps(value)}" for name, value in _fields(record).items())
        record.message = " ".join((record.getMessage(), *pairs))
        record.asctime = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        lines = [self.formatMessage(record)]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(printable(_safe(line)) for line in lines)


class JsonFormatter(logging.Formatter):
    """One object a line, in ASCII."""

    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.processName,
            "pid": record.process,
            "message": _safe(record.getMessage()),
            **_fields(record),
        }
        if record.exc_info:
            event["exception"] = "\n".join(map(_safe, self.formatException(record.exc_info).split("\n")))
        return json.dumps(event)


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


def use_log_format(settings: MonitoringSettings) -> None:
    for handler in logging.getLogger().handlers:
        handler.setFormatter(JsonFormatter() if settings.log_format == "json" else SafeFormatter())
