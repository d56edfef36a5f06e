"""Teaches hosts' track records what their successful tasks show of their pace."""

from collections.abc import Sequence

from musterd.db.connections import Connection
from musterd.jobs.plans import load_plans
from musterd.learning.hosts import note_report
from musterd.lifecycle.host_records import HostRecords
from musterd.lifecycle.model import Task
from musterd.results.repository import StoredJob

_PLAN_CLASSES = "SELECT id, plan_class FROM app_version WHERE id = ANY ($1)"


async def learn_pace(
    connection: Connection, hosts: HostRecords, successes: Sequence[tuple[StoredJob, Task, float]]
) -> None:
    """Each comes with how long it was expected to queue."""
    if not successes:
        return
    ratios: dict[tuple[int, int], tuple[float, float]] = {}
    plans = await load_plans(connection, {job.batch_id for job, _, _ in successes})
    if any(plan.pace.ratios for plan in plans.values()):
        versions = await connection.fetch(_PLAN_CLASSES, list({task.version_id for _, task, _ in successes}))
        ratios = {
            (batch_id, version_id): (plan.pace.ratios.get(plan_class, 0.0), plan.spread)
            for batch_id, plan in plans.items()
            for version_id, plan_class in versions
        }
    for job, task, wait in successes:
        ratio, spread = ratios.get((job.batch_id, task.version_id), (0.0, 1.0))
        usual = job.spec.fpops * ratio / task.peak_flops if task.peak_flops else 0.0
        note_report(hosts.of(task), task.ended_at - task.sent_at, task.elapsed, wait, usual, spread)
