"""What the supervisor gives each of its processes."""

import socket
from dataclasses import dataclass

from musterd.clock import Clock
from musterd.store.project import Project


@dataclass(frozen=True)
class ProcessContext:
    project: Project
    clock: Clock
    slots_path: str
    listener: socket.socket
    """Bound, listening and non-blocking. All workers accept from it."""
