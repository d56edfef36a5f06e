"""Makes the row of `open_job` with which a job starts."""

from collections.abc import Sequence

from musterd.model.jobs import InputFile, JobSpec
from musterd.model.tasks import Stage

OPEN_COLUMNS = (
    "id",
    "line_id",
    "needs",
    "place",
    "stage",
    "unsent",
    "broadcast",
    "target",
    "target_id",
    "sticky",
    "hr_class",
)

_BLOCKED = int(Stage.BLOCKED)


def open_job_row(
    job_id: int,
    class_id: int,
    needs: bytes,
    place: int,
    spec: JobSpec,
    inputs: Sequence[InputFile],
    blocked: bool,
) -> tuple[object, ...]:
    """`inputs` are all of the job's, with its spec's."""
    return (
        job_id,
        class_id,
        needs,
        place,
        _BLOCKED if blocked else 0,
        0 if blocked else spec.replicas,
        spec.broadcast,
        spec.target,
        None if spec.target is None else spec.target_id,
        ([file.name for file in inputs if file.sticky] or None) if inputs else None,
        spec.hr_class,
    )
