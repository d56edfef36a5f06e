"""Fair-share usage. It is written with each batch of reports, so a restart loses none."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from musterd.db.connections import Connection
from musterd.project.folder import Project
from musterd.project.queue_policy import policy_in_force
from musterd.project.served import as_served
from musterd.queues.admission import REFERENCE_FLOPS
from musterd.queues.shares import UNKNOWN, Usage
from musterd.queues.turns import Record

_LEAST_CHARGE = 1.0  # clients report 0 for short tasks

_CHARGE = f"""
INSERT INTO owner_usage
SELECT owner, sum(used.seconds), sum(fpops * used.tasks) / {REFERENCE_FLOPS}, sum(used.tasks)
FROM unnest($1::bigint[], $2::float8[], $3::bigint[]) used (line_id, seconds, tasks)
JOIN line ON line.id = line_id
GROUP BY owner ORDER BY owner
ON CONFLICT (owner) DO UPDATE
SET seconds = owner_usage.seconds + excluded.seconds, declared = owner_usage.declared + excluded.declared,
    tasks = owner_usage.tasks + excluded.tasks
"""
_DECAYED_AT = "SELECT coalesce(decayed_at, $1) FROM usage_decay"
_DECAY = """
UPDATE owner_usage SET seconds = new.seconds, declared = declared * new.seconds / owner_usage.seconds
FROM unnest($1::text[], $2::float8[]) new (owner, seconds) WHERE owner_usage.owner = new.owner
"""


async def charge(connection: Connection, tasks: Iterable[tuple[int, float]]) -> None:
    """Takes the job class id and the CPU seconds of each task that has ended."""
    by_class = defaultdict(list)
    for class_id, seconds in tasks:
        by_class[class_id].append(seconds if seconds > _LEAST_CHARGE else _LEAST_CHARGE)
    if totals := [(class_id, sum(charges), len(charges)) for class_id, charges in by_class.items()]:
        await connection.execute(_CHARGE, *zip(*totals, strict=True))


async def load_usage(connection: Connection) -> dict[str, float]:
    return {row["owner"]: row["seconds"] for row in await connection.fetch("SELECT * FROM owner_usage")}


async def load_records(connection: Connection) -> dict[str, Record]:
    rows = await connection.fetch("SELECT owner, seconds, declared, tasks FROM owner_usage")
    return {owner: Record(*amounts) for owner, *amounts in rows}


async def decay_usage(connection: Connection, now: float, half_life: float) -> None:
    if await connection.fetchval("SELECT decayed_at + $1 > $2 FROM usage_decay", half_life, now):
        return
    async with connection.transaction():
        await connection.execute("LOCK owner_usage IN EXCLUSIVE MODE")
        decayed_at = await connection.fetchval(_DECAYED_AT, now)
        usage = Usage(decayed_at, await load_usage(connection))
        if usage.decay(now, half_life):
            await connection.execute(_DECAY, list(usage.seconds), list(usage.seconds.values()))
        await connection.execute("UPDATE usage_decay SET decayed_at = $1", usage.decayed_at)


async def list_shares(connection: Connection, project: Project, now: float) -> list[dict[str, Any]]:
    """Everybody who has submitted a job or has a share. Shares and usage are in percent."""
    policy, _ = policy_in_force(as_served(project))
    usage = Usage(await connection.fetchval(_DECAYED_AT, now), await load_usage(connection))
    usage.decay(now, policy.half_life)
    owners = [row["owner"] for row in await connection.fetch("SELECT DISTINCT owner FROM line")]
    used, tree = dict.fromkeys(owners, 0.0) | usage.seconds, policy.tree
    shares = tree.shares(used)
    groups = {tree.group_of(name) for name in shares}
    total = sum(used.values()) or 1
    return [
        {
            "owner": owner,
            "group": tree.group_of(owner),
            "share": round(100 * shares[owner], 3),
            "usage": round(100 * used.get(owner, 0) / total, 3),
            "cpu_seconds": round(used.get(owner, 0)),
        }
        for owner in sorted(used.keys() | (tree.entries.keys() - groups - {UNKNOWN}))
    ]
