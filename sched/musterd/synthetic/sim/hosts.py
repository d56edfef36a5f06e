"""The simulated project's accounts and hosts."""

from musterd.protocol.hosts import Account, HostState, availability
from musterd.protocol.request import SchedulerRequest

VOUCHED = "vouched"
"""How the keys of the accounts that the operator vouches for begin."""


class Hosts:
    def __init__(self) -> None:
        self.speeds: list[tuple[float, float]] = []
        """Of each host: its flops and its availability."""
        self._states: list[HostState] = []
        self._accounts: dict[str, Account] = {}
        self._by_cpid: dict[tuple[str, str], HostState] = {}

    def __getitem__(self, host_id: int) -> HostState:
        return self._states[host_id - 1]

    def identify(self, request: SchedulerRequest) -> HostState:
        """A host without a key is a user of its own."""
        if request.hostid:
            return self[request.hostid]
        if not request.authenticator:
            return self._register(request)
        key = request.authenticator, request.host_info.host_cpid
        if key not in self._by_cpid:
            self._by_cpid[key] = self._register(request)
        return self._by_cpid[key]

    def _register(self, request: SchedulerRequest) -> HostState:
        number, key = len(self._states) + 1, request.authenticator
        account = Account(number)
        if key:
            account = self._accounts.setdefault(key, account)
        self._states.append(HostState(number, account))
        self.speeds.append((request.host_info.p_fpops, availability(request.time_stats)))
        return self._states[-1]
