"""Where the project lives and how it is served."""

from ipaddress import ip_network
from typing import Annotated
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from musterd.settings.conninfo import as_url
from musterd.settings.kinds import Amount, Count


def _check_url(text: str) -> None:
    url = urlsplit(text)
    is_plain = not (url.query or url.fragment or {"{", "}"} & set(unquote(url.path)))
    if url.scheme not in ("http", "https") or not url.hostname or not is_plain:
        raise ValueError("it must be an address such as https://example.org/project/")


class ServerSettings(Struct, frozen=True, kw_only=True):
    long_name: str = "musterd"  # The name that volunteers see. `init` sets it to the folder's name.
    master_url: str = ""  # The public address. Without it, each host is given the address that it called.
    database: str = ""  # A DSN such as `postgresql://user:password@host/name`. Without it, the embedded one.
    listen: str = "127.0.0.1"  # `0.0.0.0` is every IPv4 address, and `::` every address.
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000  # The port to listen on. 0 takes a free one.
    workers: Annotated[int, Meta(ge=0, le=256)] = 0  # 0 is one for every two cores, from 2 to 16.
    backends: Annotated[int, Meta(ge=0, le=64)] = 0  # Backend processes. 0 is one for every 8 cores, 1 to 4.
    shmem_work_items: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000  # Slots in the cache of waiting jobs.
    max_request_bytes: Count = 64 * 2**20  # The largest scheduler request.
    maintenance: bool = False  # Tell every host that the project is down, and store nothing. Transfers go on.
    maintenance_delay: Amount = 60.0  # Seconds that hosts wait while it is down or busy, give or take half.
    disable_account_creation: bool = False  # Only `musterd user add` makes accounts.
    trusted_proxies: tuple[str, ...] = ()  # Addresses or networks whose `X-Forwarded-For` is believed.
    old_scheduler_urls: tuple[str, ...] = ()  # Scheduler addresses from before a move from BOINC; served too.
    old_upload_url: str = ""  # The same, for uploads.
    old_download_url: str = ""  # The same, for downloads.

    def __post_init__(self) -> None:
        for text in filter(None, (self.master_url, self.old_upload_url, self.old_download_url)):
            _check_url(text)
        for text in self.old_scheduler_urls:
            _check_url(text)
        for proxy in self.trusted_proxies:
            ip_network(proxy)
        if self.master_url:
            force_setattr(self, "master_url", self.master_url.rstrip("/") + "/")
        force_setattr(self, "database", as_url(self.database))
        if self.database and not self.database.startswith(("postgresql://", "postgres://")):
            raise ValueError("it must be a DSN such as postgresql://user:password@host/name")
