"""Retries, credit and retention."""

from msgspec import Struct


class LifecycleSettings(Struct, frozen=True, kw_only=True):
    reliable_priority_on_over: int = 0
    reliable_priority_on_over_except_error: int = 0
    hr_class_static: bool = False
