"""The simulated project's accounts and hosts."""

from collections.abc import Collection
from itertools import islice

from musterd.boinc.host_state import Account, HostState, availability
from musterd.boinc.request import SchedulerRequest
from musterd.lifecycle.model import ACTIVE_HOST_SECONDS, FLEET_SAMPLE, Fleet
from musterd.lifecycle.reputation import is_trusted

VOUCHED = "vouched"
"""How the keys of the accounts that the operator vouches for begin."""


class Hosts:
    def __init__(self) -> None:
        self.speeds: list[tuple[float, float]] = []
        """Of each host: its flops and its availability."""
        self._states: list[HostState] = []
        self._accounts: dict[str, Account] = {}
        self._by_cpid: dict[tuple[str, str], HostState] = {}
        self._last_seqno: dict[int, int] = {}

    def __getitem__(self, host_id: int) -> HostState:
        return self._states[host_id - 1]

    def identify(self, request: SchedulerRequest) -> HostState:
        """A host without a key is a user of its own.

        A request whose number was used before is a clone's, and gets a new id. The server also keeps
        restored backups from multiplying, in SQL, but no simulated host is restored.
        """
        if request.hostid:
            if request.rpc_seqno <= self._last_seqno.get(request.hostid, -1):
                return self._register(request)
            self._last_seqno[request.hostid] = request.rpc_seqno
            return self[request.hostid]
        if not request.authenticator:
            return self._register(request)
        key = request.authenticator, request.host_info.host_cpid
        if key not in self._by_cpid:
            self._by_cpid[key] = self._register(request)
        return self._by_cpid[key]

    def count_active(self, now: float, most: int) -> int:
        active = (host for host in self._states if host.rpc_at > now - ACTIVE_HOST_SECONDS)
        return len(list(islice(active, most)))

    def fleet(self, version_ids: Collection[int], now: float) -> Fleet:
        """For the app with these versions."""
        hosts: dict[int, list[int]] = {}
        trusted = set()
        for host in self._states:
            if host.rpc_at > now - ACTIVE_HOST_SECONDS or any(not t.overdue for t in host.running.values()):
                hosts.setdefault(host.account.id, []).append(host.id)
                records = (record for key, record in host.records.items() if key in version_ids)
                if host.account.vouched or any(map(is_trusted, records)):
                    trusted.add(host.account.id)
                if len(trusted) == FLEET_SAMPLE:
                    break
        return Fleet(dict(islice(hosts.items(), FLEET_SAMPLE)), trusted)

    def _register(self, request: SchedulerRequest) -> HostState:
        number, key = len(self._states) + 1, request.authenticator
        account = Account(number, vouched=key.startswith(VOUCHED))
        if key:
            account = self._accounts.setdefault(key, account)
        self._states.append(HostState(number, account))
        self.speeds.append((request.host_info.p_fpops, availability(request.time_stats)))
        return self._states[-1]
