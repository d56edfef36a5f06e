"""Finds a project's scheduler on its master page."""

import re
import time
from contextlib import closing

from musterd.errors import MusterdError
from musterd.synthetic.load.address import AddressBook
from musterd.synthetic.load.network import Exchange, Network

_SCHEDULER = re.compile(r'<scheduler>\s*([^<\s]+)\s*</scheduler>|<link rel="boinc_scheduler" href="([^"]+)"')


def find_scheduler(master_url: str, addresses: AddressBook, timeout: float) -> str:
    page = Exchange(addresses.locate(master_url), None)
    with closing(Network(addresses, timeout)) as network:
        network.start(page)
        while network.busy:
            network.poll(0.1)
            network.expire(time.monotonic())
    if page.error:
        raise MusterdError(f"cannot read {master_url}: {page.error}. Is it a running project's master URL?")
    named = _SCHEDULER.search(page.body.decode(errors="replace"))
    if not named:
        raise MusterdError(f"{master_url} is not a BOINC project's master page: it names no scheduler")
    return addresses.locate((named[1] or named[2]).strip()).url
