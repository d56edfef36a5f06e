"""Turns URLs into socket addresses. Every connection passes here, and so under the loopback guard."""

import ipaddress
import socket
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from musterd.errors import MusterdError


class Address(NamedTuple):
    url: str
    family: int
    sockaddr: Any
    tls_name: str
    """Empty for plain HTTP."""
    target: bytes
    """The rest of the request line, and the Host header."""


class AddressBook:
    def __init__(self, allow_remote: bool) -> None:
        self._allow_remote = allow_remote
        self._known: dict[tuple[str, int], tuple[int, Any]] = {}

    def locate(self, url: str, base: str = "") -> Address:
        try:
            url = urljoin(base, url)
            parts = urlsplit(url)
            port = (443 if parts.scheme == "https" else 80) if parts.port is None else parts.port
            authority = parts.netloc.rpartition("@")[2].encode("idna")
        except ValueError as error:
            raise MusterdError(f"{url!r} is not a URL: {error}") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise MusterdError(f"{url!r} is not a web address such as http://127.0.0.1:8000/")
        place = parts.hostname, port
        if place not in self._known:
            self._known[place] = self._resolve(*place)
        path = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe="%/?&=:@+,;")
        target = b"%b HTTP/1.1\r\nHost: %b\r\n" % (path.encode(), authority)
        return Address(url, *self._known[place], parts.hostname if parts.scheme == "https" else "", target)

    def _resolve(self, host: str, port: int) -> tuple[int, Any]:
        if host == "localhost":
            host = "127.0.0.1"
        if not (self._allow_remote or is_loopback(host)):
            raise MusterdError(
                f"{host!r} is not a loopback address. If you may load that server, add --allow-remote"
            )
        try:
            family, _, _, _, sockaddr = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        except socket.gaierror as error:
            raise MusterdError(f"cannot find the host {host!r}: {error.strerror}") from None
        return family, sockaddr


def is_loopback(host: str) -> bool:
    """Names are not looked up: what one stands for can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
