"""Names the version that ran a task."""

from collections.abc import Iterable

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.model.apps import version_text

_NAMES = "SELECT id, version_num, platform, plan_class FROM app_version WHERE id = ANY ($1)"


class VersionName(Struct, frozen=True):
    version: str = ""
    platform: str = ""
    plan_class: str = ""


async def load_version_names(connection: Connection, version_ids: Iterable[int]) -> dict[int, VersionName]:
    """A host's own program has no version, and the platform `anonymous`."""
    names = {each: VersionName(platform="anonymous" if each < 0 else "") for each in set(version_ids)}
    if names:
        for version_id, number, platform, plan_class in await connection.fetch(_NAMES, list(names)):
            names[version_id] = VersionName(version_text(number), platform, plan_class)
    return names
