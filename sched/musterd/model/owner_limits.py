"""What the operator lets an owner's token ask for. It is stored as JSON, so a field is never renamed."""

from msgspec import Struct

from musterd.errors import Forbidden
from musterd.model.jobs import JobSpec, Target
from musterd.model.submission import BOUND_PER_ESTIMATE, DEFAULT_FPOPS_BOUND


class OwnerLimits(Struct, frozen=True, kw_only=True):
    queues: tuple[str, ...] = ("default",)
    max_priority: int = 0
    max_fpops: float = 1e15
    """Credit follows a job's fpops. This is about 2,300 credits, or some days of one core."""
    max_credit: float = 0.0
    max_replicas: int = 3
    max_tasks: int = 20
    targets: bool = False
    """Whether a job may name its host, user, team or node."""
    broadcast: bool = False

    def check_priority(self, owner: str, priority: int) -> None:
        if priority > self.max_priority:
            raise Forbidden(
                _problem(f"may set priority to at most {self.max_priority}", "max-priority", owner)
            )

    def excess(self, spec: JobSpec, priority: int) -> str | None:
        """What a job asks for beyond these limits, and the flag of `owner set` that would allow it."""
        if spec.queue not in self.queues:
            allowed = ", ".join(self.queues) or "none"
            return _problem(f"may not use the queue {spec.queue!r} (allowed: {allowed})", "queue", spec.owner)
        if spec.broadcast and not self.broadcast:
            return _problem("may not broadcast", "broadcast", spec.owner)
        if (spec.target not in (None, Target.EVERYONE) or spec.node) and not self.targets:
            return _problem("may not choose a target or a node", "targets", spec.owner)
        longest = max(self.max_fpops * BOUND_PER_ESTIMATE, DEFAULT_FPOPS_BOUND)
        for option, value, ceiling, flag in (
            ("priority", priority, self.max_priority, "max-priority"),
            ("fpops", spec.fpops, self.max_fpops, "max-fpops"),
            ("fpops_bound", spec.fpops_bound, longest, "max-fpops"),
            ("credit", spec.credit, self.max_credit, "max-credit"),
            ("quorum", spec.quorum, self.max_replicas, "max-replicas"),
            ("replicas", spec.replicas, self.max_replicas, "max-replicas"),
            ("max_tasks", spec.max_tasks, self.max_tasks, "max-tasks"),
        ):
            if value > ceiling:
                return _problem(f"may set {option} to at most {ceiling:.10g}", flag, spec.owner)
        return None


def _problem(text: str, flag: str, owner: str) -> str:
    return f"{owner} {text}; the operator can change that with `musterd owner set {owner} --{flag}`"
