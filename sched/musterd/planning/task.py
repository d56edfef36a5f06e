"""Plans the batches that are due. Any number of machines may run it, and one at a time plans."""

import logging
import time
from collections.abc import Container

import msgspec

from musterd.background import BackgroundTask
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.dispatch.polls import longest_absence
from musterd.jobs.plans import count_active_hosts, load_paces, load_plans
from musterd.learning.app_pace import follow, nudge
from musterd.learning.forecast import forecast
from musterd.learning.model import MOST_HOSTS, Pace, Plan
from musterd.learning.planning import LEAST_PERIOD, LONGEST_PERIOD, plan_batch
from musterd.planning.copies import offer_copies
from musterd.planning.views import read_results, read_view

_BATCHES_PER_STEP = 20
_REST_FACTOR, _LONGEST_REST = 50, 30.0  # it rests for this multiple of the time that a step took

_BATCHES = f"""
WITH open AS (
    SELECT id, app_id FROM batch LEFT JOIN batch_progress ON batch_id = id
    WHERE jobs > coalesce(done + failed + cancelled, 0) AND $2
)
SELECT ARRAY(SELECT id FROM open),
    ARRAY(SELECT (id, open.app_id) FROM open LEFT JOIN batch_plan ON batch_id = id
          WHERE (due_at > $1) IS NOT TRUE ORDER BY coalesce(due_at, $1), id LIMIT {_BATCHES_PER_STEP}),
    ARRAY(SELECT id FROM open WHERE NOT EXISTS (SELECT FROM batch_plan WHERE batch_id = id)),
    ARRAY(SELECT (batch_id, app_id) FROM batch_plan WHERE NOT EXISTS (SELECT FROM open WHERE id = batch_id))
"""
_TAKE_TURN = "SELECT pg_try_advisory_xact_lock('batch_plan'::regclass::oid::integer, 0)"
_SAVE_PLAN = """
INSERT INTO batch_plan VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (batch_id) DO UPDATE SET (due_at, ends_after, ends_by, waits, plan) = ($3, $4, $5, $6, $7)
"""
_SAVE_PACE = "INSERT INTO app_pace VALUES ($1, $2) ON CONFLICT (app_id) DO UPDATE SET pace = $2"
_DELETE_PLANS = """
WITH paces AS (DELETE FROM app_pace WHERE app_id NOT IN (SELECT id FROM app))
DELETE FROM batch_plan WHERE batch_id = ANY ($1)
"""

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class PlanningTask(BackgroundTask):
    async def step(self) -> float:
        began = time.monotonic()
        async with self.backend.connection() as connection:
            arguments = self.backend.clock(), self.settings.dispatch.learn
            [(open_ids, due, new_ids, closed)] = await connection.fetch(_BATCHES, *arguments)
            if closed:
                await self._close(connection, closed)
            open_batches, unplanned = set(open_ids), set(new_ids)
            hosts = await count_active_hosts(connection, self.backend.clock(), MOST_HOSTS) if due else 0
            for batch_id, app_id in due:
                unplanned.discard(batch_id)
                try:
                    async with keyed_transaction(connection):
                        if await connection.fetchval(_TAKE_TURN):
                            await self._plan(
                                connection, batch_id, app_id, open_batches, hosts, bool(unplanned)
                            )
                except Exception:  # it would stay first in line, and no other batch would be planned
                    await _postpone(connection, batch_id, app_id, self.backend.clock())
                    log.exception("batch %d could not be planned, so it goes by BOINC's rules", batch_id)
        return min(max(LEAST_PERIOD, _REST_FACTOR * (time.monotonic() - began)), _LONGEST_REST)

    async def _plan(
        self,
        connection: Connection,
        batch_id: int,
        app_id: int,
        open_batches: Container[int],
        hosts: int,
        others_are_new: bool,
    ) -> None:
        now, earlier = self.backend.clock(), (await load_plans(connection, [batch_id])).get(batch_id)
        if (earlier and earlier.due_at > now) or (
            batch := await read_view(connection, batch_id, hosts)
        ) is None:
            return
        batch.others_wait |= others_are_new
        if hosts < MOST_HOSTS:
            batch.absence = longest_absence(self.settings.dispatch, hosts)
        before = await _load_pace(connection, app_id)
        plan = plan_batch(batch, earlier, before, now)
        if (app := follow(before, plan.pace, open_batches)) != before:
            await connection.execute(_SAVE_PACE, app_id, _encode(app))
        await offer_copies(connection, batch, plan, app, self.backend.random, now)
        await _save_plan(connection, app_id, plan, forecast(batch, plan, app, now))

    async def _close(self, connection: Connection, closed: list[tuple[int, int]]) -> None:
        async with keyed_transaction(connection):
            if not await connection.fetchval(_TAKE_TURN):
                return
            latest = dict(sorted(closed)[-_BATCHES_PER_STEP:])
            for batch_id, plan in (await load_plans(connection, latest)).items():
                if not plan.pace.ratios and (results := await read_results(connection, batch_id)):
                    app = nudge(await _load_pace(connection, latest[batch_id]), results)
                    await connection.execute(_SAVE_PACE, latest[batch_id], _encode(app))
            await connection.execute(_DELETE_PLANS, [batch_id for batch_id, _ in closed])


async def _save_plan(
    connection: Connection, app_id: int, plan: Plan, ends: tuple[float, float] | None
) -> None:
    row = plan.pace.batch_id, app_id, plan.due_at, *(ends or (None, None)), plan.competes, _encode(plan)
    await connection.execute(_SAVE_PLAN, *row)


async def _postpone(connection: Connection, batch_id: int, app_id: int, now: float) -> None:
    empty = Plan(made_at=now, due_at=now + LONGEST_PERIOD, pace=Pace(batch_id=batch_id), moved_at=now)
    await _save_plan(connection, app_id, empty, None)


async def _load_pace(connection: Connection, app_id: int) -> Pace:
    return (await load_paces(connection, [app_id])).get(app_id, Pace())
