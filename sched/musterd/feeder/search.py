"""The queries behind `dispatch.search`, which looks for jobs that one host can run."""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.dispatch.search import INDEXED_BARS, LAST_ID, Criteria, Entry, Order, Search, Start

_SUBQUEUE = ("line_id", "stage", "hr_class", "version_id")
_TARGETED_SUBQUEUE = ("target", "target_id", *_SUBQUEUE)
_TYPES = {"needs": "bytea", "barred": "text", "place": "integer", "stage": "smallint", "hr_class": "integer"}

# Each matches the predicate of one index alone, since statistics cannot be trusted to choose.
_WAITING = {
    Order.IN_TURN: "unsent > 0 AND NOT held AND target IS NULL",
    Order.BY_NEEDS: "unsent <> 0 AND NOT held AND target IS NULL AND needs <> ''",
    Order.BY_BARS: "unsent <> 0 AND NOT held AND target IS NULL AND stage <> 0",
}
_TARGETED = (
    "unsent <> 0 AND NOT held AND target IS NOT NULL AND (target <> 1 OR target_id <> 0) AND needs <> ''"
)

_JOBS_OF_BATCHES = "SELECT min(first_job), max(last_job) FROM batch WHERE id BETWEEN $1 AND $2 AND jobs > 0"
_FIRST_TARGETED = f"""
SELECT {", ".join(_TARGETED_SUBQUEUE)}, id FROM open_job
WHERE {_TARGETED} AND target = $1 AND target_id = $2 AND ({", ".join(_SUBQUEUE)}) > ($3, $4, $5, $6)
ORDER BY {", ".join(_SUBQUEUE)} LIMIT 1
"""


@cache
def _statement(order: Order, scope: tuple[str, ...]) -> str:
    given = (*scope, "min_batch", "max_batch", "most", *order.value)
    arrays = ", ".join(f"${n}::{_TYPES.get(name, 'bigint')}[]" for n, name in enumerate(given, 1))
    key = ", ".join(order.value).replace("barred", f"barred[:{INDEXED_BARS}]")
    start = _given(order.value).replace("barred", "barred::bigint[]")
    waiting = _TARGETED if scope == _TARGETED_SUBQUEUE else _WAITING.get(order, _WAITING[Order.IN_TURN])
    in_scope = f"({', '.join(scope)}) = ({_given(scope)}) AND {waiting}"
    return f"""
    SELECT n, id, place, needs, barred, {in_scope} AND NOT broadcast AND (
        (given_min_batch = 0 AND given_max_batch = {LAST_ID})
        OR (SELECT batch_id BETWEEN given_min_batch AND given_max_batch FROM job WHERE job.id = o.id))
    FROM unnest({arrays}) WITH ORDINALITY s ({_given(given)}, n), LATERAL (
        SELECT * FROM open_job WHERE {"true" if order is Order.BY_ID else in_scope} AND ({key}) >= ({start})
        ORDER BY {key} LIMIT given_most
    ) o
    ORDER BY n, {key}
    """


def _given(columns: Sequence[str]) -> str:
    return ", ".join(f"given_{column}" for column in columns)


async def with_job_range(connection: Connection, criteria: Criteria) -> Criteria:
    """Turns a range of batches into one of jobs, which an index can find."""
    if criteria.min_batch <= 0 and criteria.max_batch >= LAST_ID:
        return criteria
    [(first, last)] = await connection.fetch(_JOBS_OF_BATCHES, criteria.min_batch, criteria.max_batch)
    return replace(
        criteria, min_job=max(criteria.min_job, first or 1), max_job=min(criteria.max_job, last or 0)
    )


async def targeted_scopes(
    connection: Connection, target: int, target_id: int, most: int
) -> dict[int, tuple[int, ...]]:
    """The scopes of a target's waiting jobs, each by the id of one of its jobs."""
    scopes: dict[int, tuple[int, ...]] = {}
    scope: Sequence[int] = (target, target_id, 0, 0, 0, 0)
    while len(scopes) < most and (row := await connection.fetchrow(_FIRST_TARGETED, *scope)):
        scope = scopes[row["id"]] = tuple(row[:-1])
    return scopes


async def take_step(connection: Connection, searches: Sequence[Search]) -> None:
    """Advances each search, with one statement per index. All or none of `searches` are of targeted jobs."""
    for order in Order:
        if active := [search for search in searches if order in search.starts]:
            scope = _SUBQUEUE if len(active[0].scope) == len(_SUBQUEUE) else _TARGETED_SUBQUEUE
            arguments = [
                (
                    *s.scope,
                    s.criteria.min_batch,
                    s.criteria.max_batch,
                    s.size(order),
                    *_plain(s.starts[order]),
                )
                for s in active
            ]
            entries: list[list[Entry]] = [[] for _ in active]
            for n, *entry in await connection.fetch(_statement(order, scope), *zip(*arguments, strict=True)):
                entries[n - 1].append(Entry(*entry))
            for search, read in zip(active, entries, strict=True):
                search.advance(order, read)


def _plain(start: Start) -> list[object]:
    """Lists of different lengths cannot be the items of an array, so they go as text."""
    return [f"{{{','.join(map(str, value))}}}" if isinstance(value, tuple) else value for value in start]
