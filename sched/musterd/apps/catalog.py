"""The catalog: apps and their versions."""

import msgspec
from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.apps import App, AppVersion, version_text
from musterd.model.limits import check_app, check_version
from musterd.model.submission import VersionedApp

_ADD_APP = """
INSERT INTO app (name, definition) VALUES ($1, $2)
ON CONFLICT (name) DO UPDATE SET definition = excluded.definition RETURNING id
"""
_ADD_VERSION = """
INSERT INTO app_version (app_id, platform, version_num, plan_class, definition) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT DO NOTHING RETURNING id
"""


def _json(definition: App | AppVersion) -> str:
    return msgspec.json.encode(definition).decode()


async def add_app(connection: Connection, app: App) -> App:
    """Stores the app, in place of any of the same name, and returns it with its id."""
    check_app(app)
    return replace(app, id=await connection.fetchval(_ADD_APP, app.name, _json(app)))


async def last_deleted_version(connection: Connection, app_id: int) -> int:
    """The highest version number of a deleted app that had this one's name, or 0."""
    query = "SELECT last_version FROM deleted_app JOIN app USING (name) WHERE id = $1"
    return await connection.fetchval(query, app_id) or 0


async def add_version(connection: Connection, version: AppVersion) -> AppVersion:
    """Returns it with its id. A version is never replaced, since hosts keep its first files."""
    check_version(version)
    if version.version_num <= (last := await last_deleted_version(connection, version.app_id)):
        raise MusterdError(
            f"hosts may still have a deleted app of this name, up to version {version_text(last)}; "
            "give a higher version number"
        )
    key = (version.app_id, version.platform, version.version_num, version.plan_class)
    version_id = await connection.fetchval(_ADD_VERSION, *key, _json(version))
    if version_id is None:
        raise MusterdError(f"version {version.label} exists already; give a higher version number")
    return replace(version, id=version_id)


async def change_version(connection: Connection, version: AppVersion) -> None:
    """For the attributes that only the server reads, such as `beta` and `deprecated`."""
    await connection.execute(
        "UPDATE app_version SET definition = $2 WHERE id = $1", version.id, _json(version)
    )


async def load_apps(connection: Connection) -> list[App]:
    rows = await connection.fetch("SELECT id, definition FROM app ORDER BY id")
    return [replace(msgspec.json.decode(row["definition"], type=App), id=row["id"]) for row in rows]


async def load_versions(connection: Connection) -> list[AppVersion]:
    rows = await connection.fetch("SELECT id, definition FROM app_version ORDER BY id")
    return [replace(msgspec.json.decode(row["definition"], type=AppVersion), id=row["id"]) for row in rows]


async def find_app(connection: Connection, name: str) -> App:
    apps = {app.name: app for app in await load_apps(connection)}
    if name not in apps:
        known = f"the apps are {', '.join(apps)}" if apps else "add one with `musterd app add`"
        raise MusterdError(f"there is no app {name!r}; {known}")
    return apps[name]


async def find_offer(connection: Connection, name: str) -> VersionedApp:
    app = await find_app(connection, name)
    if app.deprecated:
        raise MusterdError(f"{name} is deprecated; undo that with `musterd app set {name} --no-deprecated`")
    return VersionedApp(app, await load_versions(connection))


async def lock_catalog(connection: Connection) -> None:
    """Holds until the transaction ends, so that nobody else changes an app between a read and a write."""
    await connection.execute("SELECT FROM catalog FOR UPDATE")
