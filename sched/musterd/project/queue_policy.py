"""Loads the queue policy from the PBS-style files in the project folder."""

from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path

import msgspec

from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.project.served import read_copy
from musterd.queues import files
from musterd.queues.calendar import Calendar
from musterd.queues.policy import Policy, make_policy
from musterd.settings.queues import QueueSettings
from musterd.text_files import read_text

FILE_NAMES = ("sched_config", "resource_group", "holidays", "dedicated_time")
MAX_FILE_BYTES = 16 * 2**20
LAST_GOOD = "policy"
"""The name of the server's copy of the files."""


def load_policy(folder: Path, settings: QueueSettings, zone: tzinfo | None = None) -> Policy:
    """Each of the files is optional. Raises MusterdError, naming the file and line of a mistake."""
    return parse_policy(read_policy_files(folder), folder, settings, zone)


def policy_in_force(project: Project) -> tuple[Policy, str]:
    """After a bad edit a running server keeps its last good policy. Then this gives that, and the mistake."""
    try:
        return load_policy(project.folder, project.settings.queues), ""
    except MusterdError as error:
        if (copy := read_copy(project, LAST_GOOD)) is None:
            raise
        texts = msgspec.json.decode(copy, type=dict[str, str])
        return parse_policy(texts, project.folder, project.settings.queues), str(error)


def read_policy_files(folder: Path) -> dict[str, str]:
    texts = {}
    for name in FILE_NAMES:
        try:
            texts[name] = read_text(folder / name, MAX_FILE_BYTES)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise MusterdError(f"cannot read {folder / name}: {error.strerror}") from None
    return texts


def parse_policy(
    texts: Mapping[str, str], folder: Path, settings: QueueSettings, zone: tzinfo | None = None
) -> Policy:
    config, groups, holidays, dedicated = ((texts.get(name, ""), str(folder / name)) for name in FILE_NAMES)
    return make_policy(
        settings,
        files.parse_sched_config(*config) if "sched_config" in texts else None,
        files.parse_resource_group(*groups),
        Calendar(
            holidays=files.parse_holidays(*holidays),
            windows=files.parse_dedicated_time(*dedicated, zone),
            zone=zone,
        ),
    )
