"""Finds or registers the hosts of requests that name no valid one, a few at a time."""

from collections import deque
from itertools import islice, takewhile

from musterd.accounts.host_registration import Refusal, identify, register_new_hosts
from musterd.boinc.reply import Reply, refusal
from musterd.clock import DAY, HOUR, Clock
from musterd.db.sessions import KeyedSessions, was_rolled_back
from musterd.model.messages import Cause
from musterd.scheduler.batch import BatchRunner, host_is_busy
from musterd.scheduler.rpc import Rpc

MAX_NEW_HOSTS = 32
"""The most that are registered in one statement. Each takes an entry in PostgreSQL's lock table."""

_BAD_KEY = "The account key is not valid for this project. Remove the project and add it again."
_TOO_MANY_HOSTS = (
    "This account has too many computers that have had no work. "
    "More can join once those are working, or if the project's operator trusts the account."
)
REFUSALS = {
    Refusal.BAD_KEY: refusal(_BAD_KEY, HOUR, notice=True),
    Refusal.BANNED: refusal("This account is banned from the project.", DAY, cause=Cause.BANNED),
    Refusal.TOO_MANY_HOSTS: refusal(_TOO_MANY_HOSTS, HOUR, notice=True),
    Refusal.OVERTAKEN: host_is_busy(),
}


class HostLookup:
    def __init__(self, sessions: KeyedSessions, runner: BatchRunner, clock: Clock) -> None:
        self.waiting: deque[Rpc] = deque()
        self._sessions, self._runner, self._clock = sessions, runner, clock

    def take_next(self) -> list[Rpc]:
        """Several requests whose hosts may be new, or else a single request."""
        new_hosts = list(takewhile(self._may_be_new, islice(self.waiting, MAX_NEW_HOSTS)))
        return [self.waiting.popleft() for _ in range(len(new_hosts) or 1)]

    async def resolve(self, rpcs: list[Rpc]) -> Reply | None:
        """Gives each request a host id, or queues it to be looked up alone. Only then can it be refused."""
        if len(rpcs) == 1:
            return await self._look_up(rpcs[0])
        try:
            async with self._sessions.connection() as connection:
                made = await register_new_hosts(connection, [rpc.request for rpc in rpcs], self._clock())
        except Exception as error:
            if not was_rolled_back(error):
                raise
            made = {}  # so that one bad request fails alone
        for index, rpc in enumerate(rpcs):
            if index in made:
                rpc.host_id, rpc.identified = made[index], True
            else:
                rpc.needs_own_look_up = True
        self.waiting.extendleft(rpc for rpc in reversed(rpcs) if rpc.needs_own_look_up)
        return None

    def _may_be_new(self, rpc: Rpc) -> bool:
        request, dispatcher = rpc.request, self._runner.dispatcher
        return not (request.hostid or rpc.needs_own_look_up or dispatcher.check_platform(request))

    async def _look_up(self, rpc: Rpc) -> Reply | None:
        request, runner = rpc.request, self._runner
        async with self._sessions.connection() as connection:
            if runner.dispatcher.check_platform(request):
                await runner.refresh_catalog(connection)
                if unsupported := runner.dispatcher.check_platform(request):
                    return unsupported
            host_id = await identify(connection, request, self._clock())
        if isinstance(host_id, Refusal):
            return REFUSALS[host_id]
        if host_id == request.hostid:
            # A copy that keeps the id has an old list of tasks, which must not make the others seem lost.
            request.held = None
        rpc.host_id, rpc.identified = host_id, True
        return None
