"""Loads the queue policy from the PBS-style files in the project folder."""

from datetime import tzinfo
from pathlib import Path

from musterd.errors import MusterdError
from musterd.queues import files
from musterd.queues.calendar import Calendar
from musterd.queues.policy import Policy, make_policy
from musterd.settings.queues import QueueSettings
from musterd.text_files import read_text

FILE_NAMES = ("sched_config", "resource_group", "holidays", "dedicated_time")
MAX_FILE_BYTES = 16 * 2**20


def load_policy(folder: Path, settings: QueueSettings, zone: tzinfo | None = None) -> Policy:
    """Each of the files is optional. Raises MusterdError, naming the file and line of a mistake."""
    config, groups, holidays, dedicated = (folder / name for name in FILE_NAMES)
    return make_policy(
        settings,
        files.parse_sched_config(_read(config), str(config)) if config.exists() else None,
        files.parse_resource_group(_read(groups), str(groups)),
        Calendar(
            holidays=files.parse_holidays(_read(holidays), str(holidays)),
            windows=files.parse_dedicated_time(_read(dedicated), str(dedicated), zone),
            zone=zone,
        ),
    )


def _read(path: Path) -> str:
    try:
        return read_text(path, MAX_FILE_BYTES)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise MusterdError(f"cannot read {path}: {error.strerror}") from None
