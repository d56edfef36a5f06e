"""The archive on volunteers' disks."""

from typing import Annotated

from msgspec import Meta, Struct

from musterd.settings.kinds import Amount

Days = Annotated[float, Meta(ge=0.001, le=3650)]


class ArchiveSettings(Struct, frozen=True, kw_only=True):
    archive_host_gb: Amount = 10.0  # The most that one host is asked to keep.
    archive_silent_days: Days = 7.0  # The chunks of a host that has not called for so long count as lost.
    archive_audit_days: Days = 30.0  # The mean time between two audits of a host.
    archive_workspace_gb: Amount = 20.0  # The server's disk space for stripes that are placed or repaired.
    archive_gb_per_day: Amount = 200.0  # The traffic of placing, repairs and audits. 0 stops them.
