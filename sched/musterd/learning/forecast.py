"""When a batch will end."""

from musterd.learning.model import BatchView, Pace, Plan


def forecast(batch: BatchView, plan: Plan, app: Pace, now: float) -> tuple[float, float] | None:
    return None
