"""The backend: everything that happens to a job between its tasks' reports and its purge.

Its duties are independent of each other, and any number of machines may run them at once.
"""

import asyncio
from random import Random

from musterd.background import Duty, Workplace, keep_doing
from musterd.cluster.cycle_task import ClusterDuty
from musterd.db.connections import open_pool
from musterd.files.open import open_files
from musterd.monitoring.statistics_export import StatisticsDuty
from musterd.results.acceleration import AccelerationDuty
from musterd.results.deadlines import DeadlineDuty
from musterd.retention.abandoned import SweepDuty
from musterd.retention.file_deletion import TidyDuty
from musterd.retention.purge import PurgeDuty
from musterd.server.context import ProcessContext
from musterd.validation.report_task import InboxDuty
from musterd.validation.work_item_task import ChoreDuty

DUTIES: tuple[type[Duty], ...] = (
    DeadlineDuty,
    InboxDuty,
    ChoreDuty,
    ClusterDuty,
    AccelerationDuty,
    TidyDuty,
    PurgeDuty,
    SweepDuty,
    StatisticsDuty,
)
_CONNECTIONS = 6


async def run(context: ProcessContext) -> None:
    project = context.project
    async with open_pool(project, _CONNECTIONS) as pool, asyncio.TaskGroup() as group:
        workplace = Workplace(project, pool, open_files(project), context.clock, Random())
        for duty in DUTIES:
            group.create_task(keep_doing(duty(workplace)))
