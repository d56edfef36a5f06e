"""The backend: everything that happens to a job between its tasks' reports and its purge.

Its background tasks are independent of each other, and any number of machines may run them at once.
"""

import asyncio
from collections.abc import Sequence
from random import Random

from musterd.archive.upkeep import ArchiveTask
from musterd.background import BackendContext, BackgroundTask, run_forever
from musterd.cluster.cycle_task import ClusterTask
from musterd.community.leaders import LeaderBoardTask
from musterd.db.connections import open_pool
from musterd.files.open import open_files
from musterd.graphs.collect import CollectTask
from musterd.graphs.follow import GraphTask
from musterd.host_files.clean_up import TransferTask
from musterd.jobs.priority import PriorityTask
from musterd.monitoring.statistics_export import StatisticsTask
from musterd.planning.task import PlanningTask
from musterd.results.acceleration import AccelerationTask
from musterd.results.deadlines import DeadlineTask
from musterd.retention.abandoned import CleanUpTask
from musterd.retention.file_deletion import FileDeletionTask
from musterd.retention.purge import PurgeTask
from musterd.server.context import ProcessContext
from musterd.server.waker import wake_tasks
from musterd.validation.report_task import ReportTask
from musterd.validation.work_item_task import WorkItemTask

BACKGROUND_TASKS: tuple[type[BackgroundTask], ...] = (
    DeadlineTask,
    ReportTask,
    WorkItemTask,
    GraphTask,
    CollectTask,
    PriorityTask,
    ClusterTask,
    PlanningTask,
    AccelerationTask,
    FileDeletionTask,
    PurgeTask,
    CleanUpTask,
    StatisticsTask,
    LeaderBoardTask,
    TransferTask,
    ArchiveTask,
)
EXTRA_TASKS: tuple[type[BackgroundTask], ...] = (ReportTask, FileDeletionTask)
"""For a machine's further backends. The others take little time, or run a set number of processes."""
_CONNECTIONS = 7


async def run(
    context: ProcessContext, task_classes: Sequence[type[BackgroundTask]] = BACKGROUND_TASKS
) -> None:
    project = context.project
    async with open_pool(project, _CONNECTIONS) as pool, asyncio.TaskGroup() as group:
        backend = BackendContext(project, pool, open_files(project), context.clock, Random())
        tasks = [task_class(backend) for task_class in task_classes]
        group.create_task(wake_tasks(backend, tasks))
        for task in tasks:
            group.create_task(run_forever(task))
