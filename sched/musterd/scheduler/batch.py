"""Takes a batch of RPCs from one read, through their decisions, to one commit."""

import logging
import random
import time
from contextlib import suppress
from copy import copy

from msgspec import Struct

from musterd.accounts.host_clones import mark_if_shared
from musterd.accounts.host_registration import Key, match_key
from musterd.boinc.host_state import HostState
from musterd.boinc.reply import Reply, refusal
from musterd.clock import DAY, Clock
from musterd.db.connections import Connection
from musterd.db.row_locks import Locked, locked_jobs, without_waiting
from musterd.db.sessions import was_rolled_back
from musterd.dispatch.capacity import asks_for_work
from musterd.dispatch.decide import Decision, Dispatcher
from musterd.host_files.exchange import add_to_reply, exchange_files
from musterd.model.messages import Message
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.scheduler.catalog_cache import CatalogCache
from musterd.scheduler.polling import Polling
from musterd.scheduler.reads import ExtraReader, read_hosts
from musterd.scheduler.rpc import Rpc
from musterd.scheduler.targeted_jobs import find_more_targeted
from musterd.scheduler.writes import commit_decisions
from musterd_ext.slots import SlotArray

MAX_WAITS = 3
BUSY_HOST_SECONDS = 60.0
FAULT_SECONDS = 600.0
_FRESH_QUEUE_SCAN = 0.03  # seconds for which a queue scan is too recent to wait for another
_ALL_TAKEN = Message("The tasks that were chosen for this computer have just gone to others.")

log = logging.getLogger(__name__)


def _fault() -> Reply:
    return refusal("The server could not handle this request.", FAULT_SECONDS)


def host_is_busy() -> Reply:
    return refusal("Another request of this computer is being handled.", BUSY_HOST_SECONDS)


class Outcomes(Struct):
    """Filled as the batch goes, so that what was committed is answered even if a later step fails."""

    replies: list[tuple[Rpc, Reply]] = []
    unknown_hosts: list[Rpc] = []
    for_feeder: list[Rpc] = []
    blocked: list[Rpc] = []
    """They need a row that is locked. Nothing of this attempt was stored."""
    refused_claims: int = 0

    def block_the_rest(self, rpcs: list[Rpc]) -> None:
        settled = {*self.unknown_hosts, *self.for_feeder, *self.blocked, *(rpc for rpc, _ in self.replies)}
        self.blocked += [rpc for rpc in rpcs if rpc not in settled]


class BatchRunner:
    def __init__(
        self, project: Project, slots: SlotArray, keys: Keys, clock: Clock, rng: random.Random
    ) -> None:
        self._settings = project.settings.dispatch
        self._slots = slots
        self._clock = clock
        self._catalog = CatalogCache(project)
        self._extras = ExtraReader(self._settings)
        self.polling = Polling(self._settings, copy(rng))  # a copy, so that it changes no decision
        self._locked_jobs: set[int] = set()
        """Locked jobs. They are skipped until free, or each would block every host that is offered it."""
        self.dispatcher = Dispatcher(
            self._settings, self._catalog.catalog, slots, rng, keys.code_sign_public, keys.rotation_signature
        )

    async def refresh_catalog(self, connection: Connection, revision: int | None = None) -> None:
        self.dispatcher.catalog = await self._catalog.refresh(connection, self._clock(), revision)

    async def run(self, connection: Connection, rpcs: list[Rpc], outcomes: Outcomes) -> None:
        """No two of `rpcs` are of one host."""
        started = time.monotonic()
        try:
            await self._run(connection, rpcs, outcomes)
        except Locked:  # a whole table
            outcomes.block_the_rest(rpcs)
        self.polling.busy_seconds += time.monotonic() - started

    async def _run(self, connection: Connection, rpcs: list[Rpc], outcomes: Outcomes) -> None:
        if were_locked := self._locked_jobs.copy():
            freed = were_locked - await locked_jobs(connection, were_locked)
            self._locked_jobs -= freed
        snapshot = await read_hosts(connection, [rpc.host_id for rpc in rpcs])
        await self.refresh_catalog(connection, snapshot.catalog_revision)
        await self.polling.refresh(connection, self._clock())
        known = []
        for rpc in rpcs:
            request, host = rpc.request, snapshot.hosts.get(rpc.host_id)
            if (
                host is None
                or host.merged_into
                or (request.rpc_seqno < host.rpc_seqno and not (rpc.identified or rpc.earlier))
            ):
                outcomes.unknown_hosts.append(rpc)
            elif rpc.earlier and not rpc.identified and host.rpc_seqno > request.rpc_seqno + 1:
                outcomes.replies.append((rpc, host_is_busy()))  # overtaken while it waited for the feeder
            elif key := match_key(
                request.authenticator, host.account.id, host.account.authenticator, host.account.password_hash
            ):
                known.append((rpc, host, key is Key.WEAK))
            else:
                outcomes.unknown_hosts.append(rpc)
        await self._extras.read(connection, snapshot, [(rpc.request, host) for rpc, host, _ in known])
        if snapshot.any_targeted:
            for rpc, host, _ in known:
                await find_more_targeted(
                    connection, self.dispatcher, self._extras, rpc.request, host, self._clock()
                )
        exchanges = {}
        if self._catalog.watches_hosts:
            asking = [(rpc.request, host) for rpc, host, _ in known]
            exchanges = await exchange_files(connection, asking, self._settings, self._clock())
        decided = self._decide(known, outcomes)
        try:
            if decided:
                await self._commit(connection, decided, outcomes)
        except Locked:
            await self._commit_around_locks(connection, decided, outcomes)
        finally:  # the outcome of any remaining claim is unknown
            for _, decision in decided:
                if decision.handles:
                    self._slots.drop(decision.handles.values())
            for _, decision in decided if exchanges else ():
                if decision.host.id in exchanges:
                    add_to_reply(decision.reply, exchanges[decision.host.id], self._settings)

    def _decide(
        self, known: list[tuple[Rpc, HostState, bool]], outcomes: Outcomes
    ) -> list[tuple[Rpc, Decision]]:
        now, decided = self._clock(), []
        taken = self._locked_jobs.copy()
        for rpc, host, weak_key in known:
            if rpc.earlier:
                host.rpc_at, host.sent_today = rpc.earlier.rpc_at, rpc.earlier.sent_today
            try:
                decision = self.dispatcher.decide(rpc.request, host, now, weak_key=weak_key, taken=taken)
            except Exception:
                log.exception("cannot decide for host %d", host.id)
                outcomes.replies.append((rpc, _fault()))
                continue
            if decision.reply.host is None:
                outcomes.replies.append((rpc, decision.reply))
            elif decision.starved and self._is_worth_waiting(rpc, decision):
                outcomes.for_feeder.append(rpc)
            else:
                decision.reply.assigns_host_id = rpc.identified
                decision.reply.has_links = rpc.identified or now // DAY != host.rpc_at // DAY
                if host.local_jobs or host.targeted_jobs:
                    taken.update(task.job.id for task in decision.claims if not task.job.broadcast)
                decided.append((rpc, decision))
        return decided

    def _is_worth_waiting(self, rpc: Rpc, decision: Decision) -> bool:
        """An empty reply makes a client back off for ten minutes or more, so wait for the feeder first."""
        selection = decision.selection
        if rpc.waits >= MAX_WAITS or selection is None:
            return False
        candidates = selection.open_candidates(selection.all_choices())
        is_stale = not rpc.waits and time.monotonic() - self._slots.queues_scanned_at > _FRESH_QUEUE_SCAN
        if selection.scan.ask_feeder(candidates) or is_stale:
            self._slots.call_feeder()
            return True
        return False

    async def _commit_around_locks(
        self, connection: Connection, decided: list[tuple[Rpc, Decision]], outcomes: Outcomes
    ) -> None:
        claimed = [task.job.id for _, decision in decided for task in decision.claims]
        locked = await locked_jobs(connection, claimed)
        self._locked_jobs |= locked
        rest = []
        for rpc, decision in decided:
            if locked.isdisjoint(task.job.id for task in decision.claims):
                rest.append((rpc, decision))
            else:
                self._release(decision)
                (outcomes.for_feeder if rpc.waits < MAX_WAITS else outcomes.blocked).append(rpc)
        if rest:
            async with without_waiting(connection):
                await self._commit(connection, rest, outcomes, is_first=False)

    async def _commit(
        self,
        connection: Connection,
        decided: list[tuple[Rpc, Decision]],
        outcomes: Outcomes,
        is_first: bool = True,
    ) -> None:
        """Raises `Locked` only from a batch's first attempt."""
        try:
            hosts = await commit_decisions(connection, [decision for _, decision in decided], self._settings)
        except Exception as error:
            is_locked = isinstance(error, Locked)
            if not was_rolled_back(error) or (is_locked and is_first):
                raise
            if len(decided) > 1:  # so that one bad request fails alone
                await self._commit(connection, decided[: len(decided) // 2], outcomes, is_first=False)
                await self._commit(connection, decided[len(decided) // 2 :], outcomes, is_first=False)
            elif is_locked:
                self._release(decided[0][1])
                outcomes.blocked.append(decided[0][0])
            else:
                log.error(
                    "cannot store a request of host %d: %s", decided[0][0].host_id, type(error).__name__
                )
                outcomes.replies.append((decided[0][0], _fault()))
            return
        losers = []
        for rpc, decision in decided:
            if decision.host.id in hosts:
                self._conclude(rpc, decision, outcomes)
            else:
                self._release(decision)
                outcomes.replies.append((rpc, host_is_busy()))
                if not (rpc.identified or rpc.earlier):
                    losers.append(decision)
        with suppress(Locked):
            for decision in losers:
                await mark_if_shared(connection, decision.host.id, decision.request.rpc_seqno, decision.now)

    def _release(self, decision: Decision) -> None:
        self._slots.release(decision.handles.values())
        decision.handles.clear()

    def _conclude(self, rpc: Rpc, decision: Decision, outcomes: Outcomes) -> None:
        """The reply holds only what the database granted."""
        reply, handles = decision.reply, decision.handles
        if reply.tasks:
            offered = len(reply.tasks)
            reply.tasks = [task for task in reply.tasks if task.replica >= 0]
            outcomes.refused_claims += offered - len(reply.tasks)
            self._slots.confirm([handles.pop(task.job.id) for task in reply.tasks if task.job.id in handles])
            if decision.claims and not reply.tasks:
                if rpc.waits < MAX_WAITS and not decision.host.trickles:
                    rpc.earlier = rpc.earlier or decision.host
                    self._slots.call_feeder()
                    outcomes.for_feeder.append(rpc)
                    return
                reply.messages.append(_ALL_TAKEN)
        if not reply.next_rpc_delay:
            is_busy = len(decision.host.running) > len(decision.ended) and not asks_for_work(rpc.request)
            reply.next_rpc_delay = self.polling.delay(is_busy)
        outcomes.replies.append((rpc, reply))
