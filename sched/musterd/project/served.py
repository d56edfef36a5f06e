"""What a running server goes by, which may differ from the folder's files: `--set` flags, or an edit since.

The server leaves copies in the run folder, so that commands can say what it will really do.
"""

import re
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from musterd.file_locks import try_lock
from musterd.fsync import replace_file
from musterd.project.folder import Project
from musterd.settings.dispatch import DispatchSettings
from musterd.settings.loader import SETTINGS, plain_name
from musterd.settings.queues import QueueSettings


class _Served(Struct):
    """The settings that decide who gets which job. None of them is a secret."""

    maintenance: bool
    dispatch: DispatchSettings
    queues: QueueSettings


def run_file(project: Project, suffix: str) -> Path:
    """Other machines may serve the same folder."""
    return project.run_folder / f"{socket.gethostname()}.{suffix}"


def save_copy(project: Project, name: str, value: object) -> None:
    path = run_file(project, f"{name}.json")
    try:
        replace_file(path, msgspec.json.encode(value).decode())
    except OSError:  # a full disk must not stop the server, nor leave an outdated copy
        path.unlink(missing_ok=True)


def read_copy(project: Project, name: str) -> bytes | None:
    """None unless this machine is serving the project."""
    with suppress(OSError):
        content = run_file(project, f"{name}.json").read_bytes()
        if (lock := try_lock(run_file(project, "pid"), shared=True)) is None:
            return content
        lock.close()
    return None


def save_settings(project: Project) -> None:
    settings = project.settings
    save_copy(project, "settings", _Served(settings.server.maintenance, settings.dispatch, settings.queues))


def as_served(project: Project, overrides: Collection[str] = ()) -> Project:
    """With the running server's settings for dispatch, queues and maintenance, except `overrides`."""
    if (content := read_copy(project, "settings")) is None:
        return project
    served, own = msgspec.json.decode(content, type=_Served), project.settings
    server = structs.replace(own.server, maintenance=served.maintenance)
    settings = structs.replace(own, server=server, dispatch=served.dispatch, queues=served.queues)
    for override in overrides:
        name = plain_name(re.split("[=.]", override)[0])
        group = SETTINGS[name].group
        kept = structs.replace(getattr(settings, group), **{name: getattr(getattr(own, group), name)})
        settings = structs.replace(settings, **{group: kept})
    return replace(project, settings=settings)
