"""The reads of a search for jobs that one host can run."""

from collections.abc import Sequence

from msgspec.structs import replace

from musterd.dispatch.search import INDEXED_BARS, LAST_ID, Criteria, Entry, Order, Search, Start
from musterd.store.database import Connection

_TYPES = {"needs": "bytea", "barred": "text", "place": "integer", "id": "bigint"}
_SHELF = "(line_id, stage, hr_class, version_id) = (s.line, s.shelf_stage, s.class, s.version)"
_WAITING = "NOT held AND target IS NULL"
# Each matches the predicate of one index alone, since statistics cannot be trusted to choose.
_CONDITIONS = {
    Order.IN_TURN: f"{_SHELF} AND unsent > 0 AND {_WAITING}",
    Order.BY_NEEDS: f"{_SHELF} AND unsent <> 0 AND {_WAITING} AND needs <> ''",
    Order.BY_BARS: f"{_SHELF} AND unsent <> 0 AND {_WAITING} AND stage <> 0",
    Order.BY_ID: "true",
}
_JOBS_OF_BATCHES = "SELECT min(first_job), max(last_job) FROM batch WHERE id BETWEEN $1 AND $2 AND jobs > 0"


def _statement(order: Order) -> str:
    key = ", ".join(order.value).replace("barred", f"barred[:{INDEXED_BARS}]")
    names = ", ".join(f"at_{column}" for column in order.value)
    arrays = ", ".join(f"${n}::{_TYPES[column]}[]" for n, column in enumerate(order.value, 8))
    return f"""
    SELECT n, o.id, place, needs, barred,
        {_CONDITIONS[Order.IN_TURN]} AND (
            (min_batch = 0 AND max_batch = {LAST_ID})
            OR (SELECT batch_id BETWEEN min_batch AND max_batch FROM job WHERE job.id = o.id))
    FROM unnest($1::bigint[], $2::smallint[], $3::integer[], $4::bigint[], $5::bigint[], $6::bigint[],
                $7::integer[], {arrays})
        WITH ORDINALITY s (line, shelf_stage, class, version, min_batch, max_batch, most, {names}, n),
    LATERAL (
        SELECT * FROM open_job
        WHERE {_CONDITIONS[order]} AND ({key}) >= ({names.replace("at_barred", "at_barred::bigint[]")})
        ORDER BY {key} LIMIT most
    ) o
    ORDER BY n, {key}
    """


_STATEMENTS = {order: _statement(order) for order in Order}


async def with_job_range(connection: Connection, criteria: Criteria) -> Criteria:
    """Turns a range of batches into one of jobs, which an index can find."""
    if not criteria.limits_batches:
        return criteria
    [(first, last)] = await connection.fetch(_JOBS_OF_BATCHES, criteria.min_batch, criteria.max_batch)
    return replace(
        criteria, min_job=max(criteria.min_job, first or 1), max_job=min(criteria.max_job, last or 0)
    )


async def take_step(connection: Connection, searches: Sequence[Search]) -> None:
    """Reads on in every order, with one statement for each."""
    for order, statement in _STATEMENTS.items():
        if going := [search for search in searches if order in search.starts]:
            arguments = [
                (
                    *s.scope,
                    s.criteria.min_batch,
                    s.criteria.max_batch,
                    s.size(order),
                    *_plain(s.starts[order]),
                )
                for s in going
            ]
            entries: list[list[Entry]] = [[] for _ in going]
            for n, *entry in await connection.fetch(statement, *zip(*arguments, strict=True)):
                entries[n - 1].append(Entry(*entry))
            for search, read in zip(going, entries, strict=True):
                search.advance(order, read)


def _plain(start: Start) -> list[object]:
    """Lists of different lengths cannot be the items of an array, so they go as text."""
    return [f"{{{','.join(map(str, value))}}}" if isinstance(value, tuple) else value for value in start]
