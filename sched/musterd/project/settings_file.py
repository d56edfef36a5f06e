"""Changes musterd.toml for a command, keeping the operator's comments and order."""

import tomlkit

from musterd.fsync import replace_file
from musterd.project.folder import SETTINGS_FILE, Project
from musterd.settings.loader import plain_name
from musterd.text_files import read_text


def save_settings(project: Project, values: dict[str, str]) -> None:
    path = (project.folder / SETTINGS_FILE).resolve()
    document = tomlkit.parse(read_text(path))
    spellings = {plain_name(key): key for key in document}
    for name, value in values.items():
        document[spellings.get(name, name)] = value
    replace_file(path, tomlkit.dumps(document), path.stat().st_mode & 0o770)  # it may hold a password
