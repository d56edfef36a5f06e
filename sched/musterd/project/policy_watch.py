"""Keeps a running server's queue policy in step with PBS's files."""

import logging
from contextlib import suppress

from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.project.queue_policy import (
    FILE_NAMES,
    LAST_GOOD,
    parse_policy,
    policy_in_force,
    read_policy_files,
)
from musterd.project.served import save_copy
from musterd.queues.policy import Policy

log = logging.getLogger(__name__)


class PolicyWatch:
    def __init__(self, project: Project, *, saves: bool = False) -> None:
        """The one that `saves` leaves a copy of the last good files, for commands and restarted processes."""
        self._project, self._saves = project, saves
        self._stamps = self._read_stamps()
        try:
            self._policy = self._load()
        except MusterdError:
            self._policy, _ = policy_in_force(project)

    def current(self) -> Policy:
        """After a bad edit, the last good policy."""
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._policy = self._load()
                log.info("read the queue policy again")
            except MusterdError as error:
                log.warning("keeping the queue policy as it was: %s", error)
        return self._policy

    def _load(self) -> Policy:
        project = self._project
        texts = read_policy_files(project.folder)
        policy = parse_policy(texts, project.folder, project.settings.queues)
        if self._saves:
            save_copy(project, LAST_GOOD, texts)
        return policy

    def _read_stamps(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for name in FILE_NAMES:
            with suppress(OSError):
                status = (self._project.folder / name).stat()
                stamps[name] = status.st_mtime_ns, status.st_size
        return stamps
