"""The function behind each of `model.routes`. An entry here is served over HTTP too."""

from collections.abc import Awaitable, Callable
from typing import Any

from musterd.model import routes
from musterd.steering import changes, reads
from musterd.steering.caller import Caller

HANDLERS: dict[routes.Route[Any, Any], Callable[[Caller, Any], Awaitable[Any]]] = {
    routes.STATUS: reads.get_status,
    routes.COUNTS: reads.get_counts,
    routes.BATCH: reads.find_batch,
    routes.JOBS: reads.search_jobs,
    routes.JOB: reads.find_job,
    routes.FETCH_PLAN: reads.plan_fetch,
    routes.CANCEL: changes.cancel,
    routes.HOLD: changes.hold,
    routes.RELEASE: changes.release,
    routes.RETRY: changes.retry,
    routes.PRIORITY: changes.change_priority,
    routes.DELETE: changes.delete,
}
