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
_TRAFFIC = f"""
SELECT coalesce(sum(nbytes), 0)::float8 FROM host_transfer
WHERE purpose IN ('{Purpose.REPAIR}', '{Purpose.AUDIT}') AND created_at > $1
"""
_WORKSPACE = f"""
SELECT coalesce(sum(chunk_bytes * chunks), 0)::float8, coalesce(bool_or(s.id = $1), false)
FROM archive_stripe s JOIN archive_file f ON f.id = file_id
WHERE s.id IN (
    SELECT stripe_id FROM host_transfer WHERE stripe_id IS NOT NULL AND purpose = '{Purpose.REPAIR}'
)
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
        for count in range(STRIPES_A_STEP):
            now = self.backend.clock()
            async with self.backend.connection() as connection:
                if (stripe_id := await connection.fetchval(_TAKE, now)) is None:
                    if count:
                        await self._start_audits(connection, now)
                    return 1.0
            stripe = None
            try:
                stripe = await self._tend(stripe_id, now)
            finally:
                await self._give_back(stripe_id, stripe, now)
        return 0.0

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
        await audits.start_audits(
            connection, days, await self._budget(connection, now), now, self.backend.random
        )

    async def _budget(self, connection: Connection, now: float) -> float:
        used: float = await connection.fetchval(_TRAFFIC, now - DAY)
        return self.settings.archive.archive_gb_per_day * GB - used

    async def _may_transfer(self, connection: Connection, stripe: StoredStripe, now: float) -> bool:
        """Either limit lets one stripe through, however large."""
        ((used, is_under_way),) = await connection.fetch(_WORKSPACE, stripe.id)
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
        await record_chunks(connection, stripe.id, made, on_server=False)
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
