"""Checks a job against its queue at submission, and converts it for the scheduling cycle."""

from collections.abc import Iterable, Mapping

from msgspec import structs

from musterd.errors import MusterdError
from musterd.model.apps import AppVersion
from musterd.model.jobs import JobSpec, OutputFile, Target
from musterd.model.launcher import MIN_CLIENT_LIMIT, STATUS_FILE, cluster_args, is_launched
from musterd.queues.model import Queue, QueuedJob

REFERENCE_FLOPS = 1e9
UNPLACED = 0
"""The host at which a cluster job is targeted until it is placed."""

_STATUS_OUTPUT = OutputFile(open_name=STATUS_FILE, max_nbytes=64, no_validate=True)


def find_queue(queues: Mapping[str, Queue], name: str) -> Queue:
    if name not in queues:
        others = ", ".join(list(queues)[:10])
        raise MusterdError(
            f"there is no queue {name!r}; make it with `musterd queue add`, or use one of: {others}"
        )
    return queues[name]


def admit(queue: Queue, spec: JobSpec, versions: Iterable[AppVersion]) -> JobSpec:
    """The spec as it is to be stored. `versions` are those of its app."""
    given, spec = spec.given, structs.replace(spec, given=())
    _refuse_ignored_options(queue, spec, given)
    if "deadline" not in given:
        spec = structs.replace(spec, deadline=max(spec.deadline, 2 * spec.walltime))
    elif spec.deadline < spec.walltime:
        raise MusterdError("the deadline is shorter than the walltime; raise it, or leave it out")
    if not queue.cluster:
        if "walltime" in given and 0 < spec.walltime < MIN_CLIENT_LIMIT:
            _require_launchers(spec, versions)
        if spec.nodes or spec.node or spec.ncpus > 1:
            raise MusterdError(
                f"ncpus, nodes and node need a cluster queue, and {queue.name!r} is not one; "
                "for volunteers, a plan class sets the CPUs"
            )
        return spec
    if spec.nodes > 1:
        raise MusterdError("a job runs on one node, since clients cannot start together; ask for nodes=1")
    if spec.replicas > 1:
        raise MusterdError(
            f"a job in the cluster queue {queue.name!r} runs once; leave quorum and replicas at 1"
        )
    if spec.target is not None:
        raise MusterdError(f"a job in the cluster queue {queue.name!r} takes no target; name a node instead")
    spec = structs.replace(
        spec,
        target=Target.HOST,
        target_id=UNPLACED,
        report_immediately=True,
        max_errors=0,
    )
    if not all(is_launched(version) for version in versions if not version.deprecated):
        return spec
    # A failed task makes its client back off for minutes, so the exit status is sent as an output file.
    spec = structs.replace(spec, outputs=(*spec.outputs, _STATUS_OUTPUT))
    return structs.replace(spec, args=job_args(spec, spec.args))


def _refuse_ignored_options(queue: Queue, spec: JobSpec, given: Iterable[str]) -> None:
    """Refuses options that would be ignored. `neutral` has the value of each that asks for nothing."""
    neutral: dict[str, object] = {}
    if queue.cluster:
        kind = f"in the cluster queue {queue.name!r}, where a job runs once, on any node with room"
        neutral = {"bandwidth": 0, "keywords": (), "size_class": -1, "max_errors": 0}
    elif spec.broadcast:
        kind = "on a broadcast, which runs once on each host and is never compared"
        neutral = {"quorum": 1, "replicas": 1, "size_class": -1}
        neutral |= dict.fromkeys(("max_errors", "max_tasks", "max_successes"))
    elif spec.target is not None:
        kind, neutral = "on a job with a target", {"size_class": -1}
    for name in given:
        if name in neutral and getattr(spec, name) != neutral[name]:
            raise MusterdError(f"{name} has no effect {kind}; leave it out")


def _require_launchers(spec: JobSpec, versions: Iterable[AppVersion]) -> None:
    usable = [one for one in versions if not one.deprecated and spec.version_num in (0, one.version_num)]
    latest = {(one.platform, one.plan_class): one for one in sorted(usable, key=lambda one: one.version_num)}
    for version in latest.values():
        if not version.launcher_revision:
            remedy = ", or use the version that `musterd app upgrade` adds" * is_launched(version)
            raise MusterdError(
                f"only the client can stop version {version.label}, and not before {MIN_CLIENT_LIMIT:g} s; "
                f"give a longer walltime{remedy}"
            )


def job_args(admitted: JobSpec, args: str) -> str:
    """The arguments to store for a job of this spec."""
    return f"{cluster_args(admitted.walltime)} {args}".rstrip(" ") if keeps_own_time(admitted) else args


def as_submitted(admitted: JobSpec) -> JobSpec:
    """Undoes enough of `admit` that the spec can be admitted again."""
    if (admitted.target, admitted.target_id) != (Target.HOST, UNPLACED):
        return admitted
    outputs = admitted.outputs[:-1] if keeps_own_time(admitted) else admitted.outputs
    return structs.replace(admitted, target=None, outputs=outputs, args=own_args(admitted, admitted.args))


def own_args(admitted: JobSpec, stored: str) -> str:
    """Undoes `job_args`."""
    return stored.removeprefix(job_args(admitted, "")).lstrip(" ")


def keeps_own_time(admitted: JobSpec) -> bool:
    """Whether the launcher enforces its walltime."""
    return admitted.outputs[-1:] == (_STATUS_OUTPUT,)


def requested_cput(spec: JobSpec) -> float:
    return spec.walltime * spec.ncpus or spec.fpops / REFERENCE_FLOPS


def job_of(spec: JobSpec, job_id: int = 0, submitted_at: float = 0.0, priority: int = 0) -> QueuedJob:
    return QueuedJob(
        id=job_id,
        queue=spec.queue,
        owner=spec.owner,
        submitted_at=submitted_at,
        priority=priority,
        cput=requested_cput(spec),
        walltime=spec.walltime,
        ncpus=spec.ncpus,
        mem=spec.memory,
        nodes=spec.nodes,
        host=spec.node,
    )
