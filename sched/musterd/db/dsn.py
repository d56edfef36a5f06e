"""Reads a DSN as libpq does. asyncpg would send the server each parameter that it does not know itself."""

import os
import re
import socket
import ssl
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode

from musterd.errors import MusterdError

MALFORMED = "cannot connect: the DSN is malformed. In a name or password, write @ / ? # as %40 %2F %3F %23"

# With a stray @, a piece of the password would be taken for a host's name, and looked up.
_URL = re.compile(r"(\w+://)([^@/?#]*@)?([^@/?#]*)(/[^@?#]*)?(?:\?([^@#]*))?")
_FILES = ("sslcert", "sslkey", "sslrootcert", "sslcrl")
_FOR_ASYNCPG = {
    *("host", "port", "dbname", "database", "user", "password", "passfile", "service", "options"),
    *(*_FILES, "sslmode", "sslpassword", "sslnegotiation", "krbsrvname", "gsslib"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# We always want the primary, and UTF-8. The others only permit something.
_WITHOUT_EFFECT = {
    *("target_session_attrs", "load_balance_hosts", "client_encoding", "fallback_application_name"),
    *("sslcompression", "sslsni", "gssdelegation", "min_protocol_version", "max_protocol_version"),
}
_ONLY_VALUES = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "replication": ("0", "false", "off", "no"),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


class Dsn(NamedTuple):
    servers: list[str]
    """For each server, a DSN that asyncpg takes."""
    connect_timeout: int
    """0: not given."""
    socket_options: list[tuple[int, int, int]]
    session: dict[str, str]
    """PostgreSQL's own settings, such as search_path."""
    files: list[str]
    wants_binding: bool


def parse_dsn(text: str) -> Dsn:
    if not (match := _URL.fullmatch(text)):
        raise MusterdError(MALFORMED)
    scheme, user, hosts, path, query = match.groups("")
    given = _parameters(query)
    for name, allowed in _ONLY_VALUES.items():
        if name in given and given.pop(name) not in allowed:
            raise MusterdError(f"cannot connect: musterd cannot enforce the DSN's {name}; leave it out")
    if (address := given.pop("hostaddr", "")) and not hosts:
        given["host"] = address
    wants_binding = given.pop("channel_binding", "prefer") not in ("disable", "prefer")
    _choose_tls(given, wants_binding)
    connect_timeout, socket_options = _number(given, "connect_timeout", 0), _socket_options(given)
    passed = {name: value for name, value in given.items() if name in _FOR_ASYNCPG}
    rest = f"{path}?{urlencode(passed, quote_via=quote)}" if passed else path
    return Dsn(
        [f"{scheme}{user}{host}{rest}" for host in hosts.split(",")],
        connect_timeout,
        socket_options,
        {name: given[name] for name in given if name not in passed and name not in _WITHOUT_EFFECT},
        [given[name] for name in _FILES if name in given],
        wants_binding,
    )


def describe_dsn(text: str) -> str:
    """Leaves out the user and the parameters: either may hold a password."""
    return "the database " + text.partition("://")[2].partition("?")[0].rpartition("@")[2].lstrip("/")


def _parameters(query: str) -> dict[str, str]:
    given = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise MusterdError(MALFORMED)
        if value:
            given[unquote(name)] = unquote_plus(value) if name == "options" else unquote(value)
    return given


def _choose_tls(given: dict[str, str], wants_binding: bool) -> None:
    if {given.pop("ssl", ""), given.pop("requiressl", "")} & {"true", "1"}:
        given.setdefault("sslmode", "require")
    if wants_binding:  # asyncpg has no channel binding; a verified certificate rules out an impostor too
        given["sslmode"] = "verify-ca" if given.get("sslmode") == "verify-ca" else "verify-full"
        own = os.environ.get("PGSSLROOTCERT") or os.path.expanduser("~/.postgresql/root.crt")
        given.setdefault("sslrootcert", own if os.path.exists(own) else "system")
    if given.get("sslrootcert") == "system":  # anyone can get a certificate from those, so the name counts
        paths = ssl.get_default_verify_paths()
        given |= {"sslmode": "verify-full", "sslrootcert": paths.cafile or paths.openssl_cafile}


def _socket_options(given: dict[str, str]) -> list[tuple[int, int, int]]:
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_number(given, "keepalives", 1) > 0))]
    for name, constant in _TCP_OPTIONS.items():
        if (value := _number(given, name, 0)) and hasattr(socket, constant):
            options.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return options


def _number(given: dict[str, str], name: str, default: int) -> int:
    text = given.pop(name, str(default))
    if not re.fullmatch(r" *-?[0-9]{1,9} *", text):
        raise MusterdError(f"cannot connect: the DSN's {name} must be a whole number")
    return max(0, int(text))
