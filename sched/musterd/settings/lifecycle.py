"""Retries, project code and retention."""

from typing import Annotated

from msgspec import Meta, Struct

from musterd.settings.kinds import Amount, Fraction

_Boost = Annotated[int, Meta(ge=0, le=1_000_000)]


class LifecycleSettings(Struct, frozen=True, kw_only=True):
    reliable_priority_on_over: _Boost = 0
    reliable_priority_on_over_except_error: _Boost = 0
    hr_class_static: bool = False
    retry_elsewhere_seconds: Amount = 86400.0
    second_opinion_seconds: Amount = 21600.0
    batch_accel_fraction: Fraction = 0.9

    project_code_processes: Annotated[int, Meta(ge=1, le=256)] = 4
    validator_attempts: Annotated[int, Meta(ge=0, le=1_000_000)] = 100

    delete_delay_hours: Amount = 0.0
    purge_after_days: Amount = 30.0
    purge_unfetched: bool = False
    overdue_grace_days: Amount = 14.0
