"""How long a task may run: the bound that its client enforces, and the walltime that its launcher does."""

from msgspec.structs import replace

from musterd.boinc.workunits import DispatchJob, render_bounds
from musterd.dispatch.catalog import Version
from musterd.dispatch.launcher_flags import COMMAND_LINE, with_first_argument
from musterd.dispatch.versions import Choice
from musterd.model.launcher import CLUSTER_FLAG, MIN_CLIENT_LIMIT, walltime_args

_OF_A_CLUSTER_JOB = COMMAND_LINE + CLUSTER_FLAG.encode()


def with_time_limits(choice: Choice, job: DispatchJob) -> DispatchJob:
    """The job as this host gets it with this version.

    The client kills a task after its bound over its FLOPS. Reports may lengthen that, never shorten it.
    """
    speed_up = choice.flops / choice.usage.flops
    if isinstance(choice.source, Version):
        flops, fpops, bound = choice.flops, job.fpops, job.fpops_bound * max(speed_up, 1.0)
    else:  # the host goes by its own figure, so the job is scaled instead
        flops, fpops, bound = choice.usage.flops, job.fpops / speed_up, job.fpops_bound / min(speed_up, 1.0)
    description = job.description
    if job.walltime and _OF_A_CLUSTER_JOB not in description:
        if isinstance(choice.source, Version) and choice.source.definition.launcher_revision:
            description = with_first_argument(description, walltime_args(job.walltime).encode())
        else:
            bound = min(bound, job.walltime * flops)
    bound = max(bound, MIN_CLIENT_LIMIT * flops)
    bounds = render_bounds(fpops, bound, choice.usage.memory or job.memory, job.disk)
    return replace(job, description=description, bounds=bounds)
