"""Queue policies, under the names that PBS gives them."""

from msgspec import Struct


class QueueSettings(Struct, frozen=True, kw_only=True):
    fair_share: bool = False
