"""The queue of work on jobs that happens outside a transaction. A chore is leased, so it outlives a crash."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec import Struct

from musterd.protocol.tasks import Chore
from musterd.store.database import Connection
from musterd.store.ledger import Ledger, StoredJob, ledger_transaction
from musterd.store.planning import execute_each, keyed_transaction

LEASE_SECONDS = 20.0
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 3600.0

_DUE = """
SELECT kind, id FROM app, unnest($1::smallint[]) AS k (kind),
LATERAL (SELECT FROM chore WHERE kind = k.kind AND app_id = app.id AND due_at <= $2 ORDER BY due_at LIMIT 1) c
"""
_LEASE = """
UPDATE chore SET due_at = $5 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM chore WHERE kind = $1 AND app_id = $2 AND due_at <= $3
    ORDER BY due_at LIMIT $4 FOR UPDATE SKIP LOCKED
))
RETURNING job_id, attempts
"""
# The lock order of one statement is not the ledger's, so a busy row waits for the next renewal.
_RENEW = """
UPDATE chore SET due_at = $3 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM chore WHERE job_id = ANY ($1) AND kind = $2 FOR UPDATE SKIP LOCKED
))
"""
_FAIL = f"""
UPDATE chore SET attempts = attempts + 1, error = $3,
    due_at = $4::float8 + least({FIRST_PAUSE} * 2 ^ least(attempts, 20), {LONGEST_PAUSE})
WHERE job_id = $1 AND kind = $2
"""
_DETAILS = "SELECT id, name, args FROM job WHERE id = ANY ($1)"
_REPORTED = "SELECT job_id, replica, outputs FROM task WHERE job_id = ANY ($1) AND outputs IS NOT NULL"

decode_outputs = msgspec.msgpack.Decoder(list[tuple[str, float, str]]).decode


class Case(Struct):
    """A job, with all that a validator or an assimilator is told of it."""

    job: StoredJob
    name: str
    args: str
    reported: dict[int, list[tuple[str, float, str]]] = {}
    """By replica: the upload name, size and MD5 of each output, as its host reported them."""
    stored: dict[int, list[tuple[str, float, str]]] = {}
    """The same, as a validator found them."""
    failed_attempts: int = 0


async def due_chores(connection: Connection, kinds: Collection[Chore], now: float) -> list[tuple[Chore, int]]:
    """The kinds and apps that have work to do."""
    async with keyed_transaction(connection):
        return [(Chore(kind), app_id) for kind, app_id in await connection.fetch(_DUE, kinds, now)]


async def lease_chores(
    connection: Connection, kind: Chore, app_id: int, now: float, limit: int
) -> list[Case]:
    async with keyed_transaction(connection):
        leased = await connection.fetch(_LEASE, kind, app_id, now, limit, now + LEASE_SECONDS)
        attempts = {row[0]: row[1] for row in leased}
        ids = list(attempts)
        if not ids:
            return []
        ledger = Ledger(connection)
        await ledger.load(ids, lock=False)
        await ledger.load_tasks(ledger.jobs.values())
        cases = {}
        for job_id, name, args in await connection.fetch(_DETAILS, ids):
            job = ledger.jobs[job_id]
            cases[job_id] = Case(
                job, name, job.spec.args if args is None else args, failed_attempts=attempts[job_id]
            )
        if kind is Chore.VALIDATE:
            for job_id, replica, outputs in await connection.fetch(_REPORTED, ids):
                cases[job_id].reported[replica] = decode_outputs(outputs)
    return list(cases.values())


async def correct_outputs(connection: Connection, cases: Iterable[Case]) -> None:
    """Whoever lists a task's outputs later need not trust its host."""
    corrections = [
        (case.job.id, replica, msgspec.msgpack.encode(stored))
        for case in cases
        for replica, stored in case.stored.items()
        if sorted(stored) != sorted(case.reported.get(replica, ()))
    ]
    if corrections:
        async with ledger_transaction(connection):
            correct = "UPDATE task SET outputs = $3 WHERE job_id = $1 AND replica = $2"
            await execute_each(connection, correct, corrections)


async def set_leases(connection: Connection, kind: Chore, job_ids: Collection[int], until: float) -> None:
    async with keyed_transaction(connection):
        await connection.execute(_RENEW, list(job_ids), kind, until)


async def finish_chores(connection: Connection, kind: Chore, job_ids: Collection[int]) -> None:
    async with keyed_transaction(connection):
        await connection.execute(
            "DELETE FROM chore WHERE job_id = ANY ($1) AND kind = $2", list(job_ids), kind
        )


async def keep_for_fetching(connection: Connection, job_ids: Collection[int]) -> None:
    """For jobs whose app gave up its assimilator before they were passed to it."""
    async with keyed_transaction(connection):
        await connection.execute("UPDATE ended_job SET kept = true WHERE job_id = ANY ($1)", list(job_ids))


async def fail_chores(connection: Connection, kind: Chore, errors: Mapping[int, str], now: float) -> None:
    """Each is tried again later, after twice the pause before."""
    async with keyed_transaction(connection):
        await execute_each(
            connection, _FAIL, [(job_id, kind, errors[job_id], now) for job_id in sorted(errors)]
        )


async def retry_failed_chores(connection: Connection, app_id: int, now: float) -> None:
    await connection.execute(
        "UPDATE chore SET due_at = least(due_at, $2), attempts = 0 WHERE app_id = $1 AND error IS NOT NULL",
        app_id,
        now,
    )
