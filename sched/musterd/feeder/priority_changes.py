"""The changes of priority that are under way. `jobs.priority` makes them."""

from musterd.boinc.workunits import DispatchJob
from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import Subqueue

_CHANGES = (
    "SELECT revision, batch_id, priority, last_job FROM priority_revision LEFT JOIN priority_change ON true"
)


class PriorityChanges:
    def __init__(self) -> None:
        self._revision: int | None = None
        self._priorities: dict[int, int] = {}
        self._last_jobs: dict[int, int] = {}

    async def refresh(self, connection: Connection) -> bool:
        """Returns whether jobs that were read before may have another priority now."""
        rows = await connection.fetch(_CHANGES)
        self._priorities = {row[1]: row[2] for row in rows if row[1] is not None}
        self._last_jobs = {row[1]: row[3] for row in rows}
        previous, self._revision = self._revision, rows[0][0]
        return previous not in (None, self._revision)

    def _is_outdated(self, job: DispatchJob) -> bool:
        return self._priorities.get(job.batch_id, job.priority) != job.priority

    def without_outdated(self, found: dict[Subqueue, list[DispatchJob]]) -> dict[Subqueue, list[DispatchJob]]:
        if not self._priorities:
            return found
        return {sub: [job for job in jobs if not self._is_outdated(job)] for sub, jobs in found.items()}

    def skip_outdated(self, subqueue: Subqueue, jobs: list[DispatchJob]) -> None:
        """If a read from the cursor ended in a batch that is changing, moves the cursor past that batch."""
        if jobs and self._is_outdated(last := jobs[-1]):
            subqueue.cursor = (-last.priority, self._last_jobs[last.batch_id])
