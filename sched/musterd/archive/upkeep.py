"""The backend's task that places, audits, repairs and gathers stripes. Any number of machines may run it."""

import asyncio
import logging
from collections.abc import Collection, Sequence

from musterd.archive import audits
from musterd.archive.coding import Coder, DamagedStripe, digest_of, find_damaged, stored_name
from musterd.archive.fleet import GB, load_candidates
from musterd.archive.planning import Candidate, Plan, plan_stripe
from musterd.archive.stripes import StoredStripe, load_stripes, lock_stripe, mark_on_server, record_chunks
from musterd.background import BackgroundTask
from musterd.clock import DAY, HOUR
from musterd.db.connections import Connection
from musterd.host_files.transfers import NewTransfer, add_transfers, end_transfers
from musterd.model.jobs import InputFile
from musterd.model.transfers import CHUNK_PREFIX, Kind, Purpose, State

REVIEW = HOUR
REVIEW_WHILE_SHORT = 60.0
"""For a stripe that waits for hosts, or for its turn."""
LEASE = 600.0
STRIPES_A_STEP = 50

_WITH_NEWS = "SELECT stripe_id FROM host_transfer WHERE stripe_id IS NOT NULL AND ended_at IS NOT NULL"
_NEXT_DUE = f"""
SELECT least(
    (SELECT min(greatest(due_at, leased_until))
     FROM (SELECT * FROM archive_stripe ORDER BY due_at LIMIT 9) soonest),
    (SELECT min(leased_until) FROM archive_stripe WHERE id IN ({_WITH_NEWS}))
)
"""
_TAKE = f"""
UPDATE archive_stripe SET leased_until = $1::float8 + {LEASE}, due_at = $1::float8 + {REVIEW} WHERE id = (
    SELECT id FROM archive_stripe WHERE (due_at <= $1 OR id IN ({_WITH_NEWS})) AND leased_until <= $1
    ORDER BY margin, id LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
) RETURNING id
"""
_GIVE_BACK = """
UPDATE archive_stripe SET leased_until = 0, due_at = least(due_at, $2), margin = coalesce($3, margin)
WHERE id = $1
"""
# What is asked of silent hosts counts for neither limit, or a lost file would hold up all repairs.
_OF_LIVE_HOSTS = "host_transfer t JOIN host_state h ON h.host_id = t.host_id AND rpc_at > $2"
_TRAFFIC = f"""
SELECT coalesce(sum(nbytes), 0)::float8 FROM {_OF_LIVE_HOSTS}
WHERE purpose IN ('{Purpose.REPAIR}', '{Purpose.AUDIT}') AND created_at > $1
"""
# A stripe that is being gathered may come to have all its chunks here. One that is being sent has only those
# that are left, so a few slow hosts do not hold up the next.
_WORKSPACE = f"""
SELECT coalesce(sum(chunk_bytes * CASE WHEN has_gets THEN chunks ELSE least(chunks, transfers + (
    SELECT count(*) FROM archive_chunk c WHERE c.stripe_id = s.id AND on_server AND NOT server_copy
)) END), 0)::float8, coalesce(bool_or(s.id = $1), false)
FROM archive_stripe s JOIN archive_file f ON f.id = file_id JOIN (
    SELECT stripe_id, count(*) AS transfers, bool_or(kind = '{Kind.GET}') AS has_gets FROM {_OF_LIVE_HOSTS}
    WHERE stripe_id IS NOT NULL AND purpose = '{Purpose.REPAIR}' GROUP BY stripe_id
) under_way ON under_way.stripe_id = s.id
"""
_MAY_DROP = """
SELECT ARRAY(SELECT id FROM archive_stripe WHERE file_id = $1) FROM archive_file
WHERE id = $1 AND drop_asked AND server_copy
  AND NOT EXISTS (SELECT FROM archive_stripe WHERE file_id = $1 AND needed + margin <= repair_at)
"""

log = logging.getLogger(__name__)


class ArchiveTask(BackgroundTask):
    def next_due(self) -> str:
        return _NEXT_DUE

    async def step(self) -> float:
        self._candidates: list[Candidate] | None = None
        count = 0
        while count < STRIPES_A_STEP:
            now = self.backend.clock()
            async with self.backend.connection() as connection:
                if (stripe_id := await connection.fetchval(_TAKE, now)) is None:
                    break
            stripe, count = None, count + 1
            try:
                stripe = await self._tend(stripe_id, now)
            finally:
                await self._give_back(stripe_id, stripe, now)
        if count:
            async with self.backend.connection() as connection:
                await self._start_audits(connection, self.backend.clock())
        return 0.0 if count == STRIPES_A_STEP else 1.0

    async def _give_back(self, stripe_id: int, stripe: StoredStripe | None, now: float) -> None:
        is_settled = stripe and stripe.state.is_durable and not stripe.state.is_wanted
        async with self.backend.connection() as connection:
            margin = stripe and stripe.state.sound - stripe.state.code.needed
            await connection.execute(
                _GIVE_BACK, stripe_id, now + (REVIEW if is_settled else REVIEW_WHILE_SHORT), margin
            )
            if stripe and stripe.state.is_kept:
                await self._drop_if_durable(connection, stripe.file_id, now)

    async def _start_audits(self, connection: Connection, now: float) -> None:
        days = self.settings.archive.archive_audit_days
        count, rng = audits.BATCH, self.backend.random
        while count == audits.BATCH:
            count = await audits.start_audits(connection, days, await self._budget(connection, now), now, rng)

    def _silent_before(self, now: float) -> float:
        return now - self.settings.archive.archive_silent_days * DAY

    async def _budget(self, connection: Connection, now: float) -> float:
        used: float = await connection.fetchval(_TRAFFIC, now - DAY, self._silent_before(now))
        return self.settings.archive.archive_gb_per_day * GB - used

    async def _may_transfer(self, connection: Connection, stripe: StoredStripe, now: float) -> bool:
        """Either limit lets one stripe through, however large."""
        ((used, is_under_way),) = await connection.fetch(_WORKSPACE, stripe.id, self._silent_before(now))
        more = stripe.state.chunk_bytes * stripe.state.code.chunks
        has_room = is_under_way or not used or used + more <= self.settings.archive.archive_workspace_gb * GB
        return has_room and await self._budget(connection, now) > 0

    async def _tend(self, stripe_id: int, now: float) -> StoredStripe | None:
        await audits.judge_transfers(self.backend, stripe_id, now)
        async with self.backend.connection() as connection:
            if not (found := await load_stripes(connection, [stripe_id], self.settings.archive, now)):
                return None
            stripe, state = found[0], found[0].state
            may_transfer = await self._may_transfer(connection, stripe, now)
            if may_transfer and state.is_whole_on_server and state.missing and self._candidates is None:
                self._candidates = await load_candidates(connection, self.settings, now)
        plan = plan_stripe(state, self._candidates or (), now, self.backend.random, may_transfer=may_transfer)
        try:
            made = await asyncio.to_thread(self._make_chunks, stripe, [number for number, _ in plan.place])
        except DamagedStripe:
            damaged = await asyncio.to_thread(
                find_damaged, self.backend.files, stripe.on_server, state.chunk_bytes
            )
            if not damaged:
                raise
            log.warning("%d chunks of archive stripe %d are damaged on the server", len(damaged), stripe.id)
            plan, made = Plan(discard=damaged), {}
        async with self.backend.connection() as connection, connection.transaction():
            if await lock_stripe(connection, stripe.id):
                await self._carry_out(connection, stripe, plan, made, now)
        return stripe

    def _make_chunks(self, stripe: StoredStripe, numbers: Collection[int]) -> dict[int, InputFile]:
        """Those that the server lacks. Its own are checked too, since a host would fail on a damaged one."""
        if not numbers:
            return {}
        state = stripe.state
        coder = Coder(self.backend.files, state.code, stripe.key)
        segments = coder.decode(stripe.position, stripe.on_server, state.chunk_bytes)
        return coder.encode(stripe.position, segments, set(numbers) - state.on_server)

    async def _carry_out(
        self, connection: Connection, stripe: StoredStripe, plan: Plan, made: dict[int, InputFile], now: float
    ) -> None:
        state, nbytes = stripe.state, stripe.state.chunk_bytes
        await record_chunks(connection, stripe.id, made)
        digests = stripe.digests | {number: digest_of(file) for number, file in made.items()}
        md5s = stripe.md5s | {number: file.md5 for number, file in made.items()}
        names = {number: CHUNK_PREFIX + digest for number, digest in digests.items()}
        why = Purpose.RETRIEVAL if state.is_wanted else Purpose.REPAIR
        transfers = [
            *(
                NewTransfer(
                    to.host,
                    Kind.PUT,
                    names[n],
                    nbytes,
                    md5s[n],
                    stored_name(digests[n]),
                    Purpose.REPAIR,
                    stripe.id,
                )
                for n, to in plan.place
            ),
            *(
                NewTransfer(c.host, Kind.GET, names[c.number], nbytes, "", "", why, stripe.id)
                for c in plan.fetch
            ),
            *(NewTransfer(c.host, Kind.DELETE, names[c.number], purpose=Purpose.REPAIR) for c in plan.delete),
        ]
        await add_transfers(connection, transfers, now)
        await mark_on_server(connection, stripe.id, plan.discard, now, is_there=False)
        if stripe.gets and not state.is_gathering:
            await end_transfers(connection, stripe.gets, State.CANCELLED, now)

    async def _drop_if_durable(self, connection: Connection, file_id: int, now: float) -> None:
        ids: Sequence[int] = await connection.fetchval(_MAY_DROP, file_id) or ()
        stripes = await load_stripes(connection, ids, self.settings.archive, now) if ids else []
        if stripes and all(stripe.state.is_durable for stripe in stripes):
            async with connection.transaction():
                await connection.execute("UPDATE archive_file SET server_copy = false WHERE id = $1", file_id)
                await connection.execute("UPDATE archive_stripe SET due_at = 0 WHERE file_id = $1", file_id)
