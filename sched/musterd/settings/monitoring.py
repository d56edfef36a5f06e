"""What the server says about itself."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Topic = Literal["requests", "send", "reports", "batches"]


class MonitoringSettings(Struct, frozen=True, kw_only=True):
    log_format: Literal["text", "json"] = "text"  # `json` writes one object a line.
    debug: tuple[Topic, ...] = ()  # The topics to log.
    debug_hosts: tuple[Annotated[int, Meta(ge=1, le=2**63 - 1)], ...] = ()  # Hosts for which all is logged.
    stats_export_hours: Annotated[float, Meta(ge=0, le=8760)] = 1.0  # Between exports. 0 publishes nothing.
