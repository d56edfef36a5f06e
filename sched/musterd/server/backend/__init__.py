"""The backend: everything that happens to a job between its tasks' reports and its purge.

Its duties are independent of each other, and any number of machines may run them at once.
"""

import asyncio
from random import Random

from musterd.server.backend.acceleration import AccelerationDuty
from musterd.server.backend.chores import ChoreDuty
from musterd.server.backend.cluster import ClusterDuty
from musterd.server.backend.deadlines import DeadlineDuty
from musterd.server.backend.duty import Duty, Workplace, keep_doing
from musterd.server.backend.inbox import InboxDuty
from musterd.server.backend.purge import PurgeDuty
from musterd.server.backend.statistics import StatisticsDuty
from musterd.server.backend.sweep import SweepDuty
from musterd.server.backend.tidy import TidyDuty
from musterd.server.context import ProcessContext
from musterd.store.database import open_pool
from musterd.store.storage import open_files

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
