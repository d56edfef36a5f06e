"""Where the project lives and how it is served."""

from ipaddress import ip_network
from typing import Annotated
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from musterd.settings.kinds import Amount, Count


def _check_url(text: str) -> None:
    url = urlsplit(text)
    is_plain = not (url.query or url.fragment or {"{", "}"} & set(unquote(url.path)))
    if url.scheme not in ("http", "https") or not url.hostname or not is_plain:
        raise ValueError("it must be an address such as https://example.org/project/")


class ServerSettings(Struct, frozen=True, kw_only=True):
    long_name: str = "musterd"
    master_url: str = ""
    """Empty: the address that each host called. Otherwise it ends with a slash."""
    database: str = ""
    """A PostgreSQL DSN. Empty: the embedded server."""
    listen: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    workers: Annotated[int, Meta(ge=0, le=256)] = 0
    """0: one for every two cores, from 2 to 16."""
    shmem_work_items: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000
    max_request_bytes: Count = 64 * 2**20
    maintenance: bool = False
    maintenance_delay: Amount = 60.0
    disable_account_creation: bool = False
    trusted_proxies: tuple[str, ...] = ()
    """Addresses or networks whose X-Forwarded-For is believed."""
    old_scheduler_urls: tuple[str, ...] = ()
    old_upload_url: str = ""
    old_download_url: str = ""

    def __post_init__(self) -> None:
        for text in filter(None, (self.master_url, self.old_upload_url, self.old_download_url)):
            _check_url(text)
        for text in self.old_scheduler_urls:
            _check_url(text)
        for proxy in self.trusted_proxies:
            ip_network(proxy)
        if self.master_url:
            force_setattr(self, "master_url", self.master_url.rstrip("/") + "/")
        if self.database and not self.database.startswith(("postgresql://", "postgres://")):
            raise ValueError("it must be a DSN such as postgresql://user:password@host/name")
