"""Keeps a running server's queue policy in step with PBS's files."""

import logging
from contextlib import suppress

from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.project.queue_policy import FILE_NAMES, load_policy
from musterd.queues.policy import Policy

log = logging.getLogger(__name__)


class PolicyWatch:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._stamps = self._read_stamps()
        self._policy = load_policy(project.folder, project.settings.queues)

    def current(self) -> Policy:
        """After a bad edit, the last good policy."""
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._policy = load_policy(self._project.folder, self._project.settings.queues)
                log.info("read the queue policy again")
            except MusterdError as error:
                log.warning("keeping the queue policy as it was: %s", error)
        return self._policy

    def _read_stamps(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for name in FILE_NAMES:
            with suppress(OSError):
                status = (self._project.folder / name).stat()
                stamps[name] = status.st_mtime_ns, status.st_size
        return stamps
