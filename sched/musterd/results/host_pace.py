"""Teaches hosts' track records what their successful tasks show of their pace."""

from collections.abc import Sequence

from musterd.db.connections import Connection
from musterd.jobs.plans import load_paces, load_plans
from musterd.learning.app_pace import Usual, usual_ratios
from musterd.learning.hosts import note_success
from musterd.learning.model import Pace
from musterd.lifecycle.host_records import HostRecords
from musterd.lifecycle.model import Task
from musterd.results.repository import StoredJob

Successes = Sequence[tuple[StoredJob, Task, float]]
"""Each comes with how long it was expected to queue."""

_PLAN_CLASSES = "SELECT id, plan_class FROM app_version WHERE id = ANY ($1)"
_UNKNOWN = Usual()


async def learn_pace(connection: Connection, hosts: HostRecords, successes: Successes) -> None:
    if not successes:
        return
    usuals = await _load_usuals(connection, successes)
    for job, task, wait in successes:
        record, usual = hosts.of(task), usuals.get((job.batch_id, task.version_id), _UNKNOWN)
        work = job.spec.fpops / task.peak_flops if task.peak_flops else 0.0
        note_success(record, task.sent_at, task.ended_at, task.elapsed, wait, work, usual)


async def _load_usuals(connection: Connection, successes: Successes) -> dict[tuple[int, int], Usual]:
    """By batch and version."""
    kinds = {(job.batch_id, job.spec.app_id, task.version_id) for job, task, _ in successes}
    batch_ids, app_ids, version_ids = map(set, zip(*kinds, strict=True))
    apps, plans = await load_paces(connection, app_ids), await load_plans(connection, batch_ids)
    if not (apps or any(plan.as_declared for plan in plans.values())):
        return {}
    classes = dict(map(tuple, await connection.fetch(_PLAN_CLASSES, list(version_ids))))
    return {
        (batch_id, version_id): usual_ratios(
            plans.get(batch_id), apps.get(app_id, Pace()), classes.get(version_id)
        )
        for batch_id, app_id, version_id in kinds
    }
