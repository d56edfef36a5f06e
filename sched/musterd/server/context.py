"""What the supervisor gives each of its processes."""

import socket
from dataclasses import dataclass, field

from musterd.clock import Clock
from musterd.project.folder import Project
from musterd.scheduler.meter import new_counters
from musterd_ext.counters import Counters


@dataclass(frozen=True)
class ProcessContext:
    project: Project
    clock: Clock
    slots_path: str
    listener: socket.socket
    """Bound, listening and non-blocking. All workers accept from it."""
    counters: Counters = field(default_factory=new_counters)
