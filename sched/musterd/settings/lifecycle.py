"""Retries, project code and retention."""

from typing import Annotated

from msgspec import Meta, Struct

from musterd.settings.kinds import Amount, Fraction

_Boost = Annotated[int, Meta(ge=0, le=1_000_000)]


class LifecycleSettings(Struct, frozen=True, kw_only=True):
    reliable_priority_on_over: _Boost = 0  # Added to a job's priority at its first retry.
    reliable_priority_on_over_except_error: _Boost = 0  # Used if that is 0 and no task of the job failed.
    hr_class_static: bool = False  # Keep a job's HR class and version even if all its tasks came to nothing.
    retry_elsewhere_seconds: Amount = 86400.0  # How long a retry is kept for hosts that did not fail the job.
    second_opinion_seconds: Amount = 21600.0  # The longest that a second opinion waits for a trusted host.
    batch_accel_fraction: Fraction = 0.9  # The share of a batch that must end before `--accelerate` acts.

    project_code_processes: Annotated[int, Meta(ge=1, le=256)] = 4
    """Parallel calls of each app's validator, and of its assimilator."""
    validator_attempts: Annotated[int, Meta(ge=0, le=1_000_000)] = 100  # Tries for a job. 0: without end.

    delete_delay_hours: Amount = 0.0  # How long inputs and surplus outputs outlive their job.
    purge_after_days: Amount = 30.0  # How long a delivered job is kept after it ended.
    purge_unfetched: bool = False  # Purge jobs that were never fetched, too.
    overdue_grace_days: Amount = 14.0  # How long past its deadline an ended job's task may be reported.
