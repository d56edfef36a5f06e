"""Who asks, and what a call can reach."""

from collections.abc import Callable
from dataclasses import dataclass

from musterd.clock import Clock
from musterd.db.connections import Connection
from musterd.errors import Forbidden
from musterd.files.store import FileStore
from musterd.model.routes import Request
from musterd.project.folder import Project


@dataclass(frozen=True)
class Caller:
    connection: Connection
    project: Project
    files: Callable[[], FileStore]
    """A function, since most commands need no storage."""
    clock: Clock
    owner: str | None = None
    """None for the operator."""

    def scope(self, request: Request) -> str | None:
        """The owner to whose jobs the request is confined."""
        if self.owner is not None and request.owner not in (None, self.owner):
            raise Forbidden(f"this token reaches only the jobs of {self.owner}")
        return self.owner or request.owner
