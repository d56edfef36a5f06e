"""Gives ordinary programs the current launcher.

Hosts keep a version's first files, and the launcher is signed, so this takes a new version and the key.
"""

import asyncio
import logging
import multiprocessing
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from musterd.apps.catalog import add_version, load_apps, load_versions, lock_catalog
from musterd.apps.programs import ProgramStore
from musterd.db.connections import Connection, connect_to
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.open import open_files
from musterd.model.apps import App, AppVersion
from musterd.model.launcher import LAUNCHER_REVISION, is_launched
from musterd.project.folder import Project
from musterd.project.keys import Keys

log = logging.getLogger(__name__)


def _outdated(app: App, versions: Iterable[AppVersion]) -> list[AppVersion]:
    """The versions that are still sent to hosts and have an old launcher, oldest first."""
    own = sorted((one for one in versions if one.app_id == app.id), key=attrgetter("version_num"))
    renewed = {
        (one.platform, one.plan_class, one.files[1:])
        for one in own
        if one.launcher_revision == LAUNCHER_REVISION
    }
    sent: dict[tuple[str, str, bool], AppVersion] = {}
    for one in own:
        if not one.deprecated and one.version_num >= app.min_version:
            sent.pop((one.platform, one.plan_class, True), None)  # a later version supersedes a beta
            sent[one.platform, one.plan_class, one.beta] = one
    return [
        one
        for one in own
        if one in sent.values()
        and is_launched(one)
        and (one.platform, one.plan_class, one.files[1:]) not in renewed
    ]


async def upgrade_launchers(connection: Connection, project: Project, now: float) -> list[str]:
    """Returns the name and label of each version that it has added."""
    added = []
    programs = ProgramStore(open_files(project), Keys.load(project.keys_folder))
    async with connection.transaction():
        await lock_catalog(connection)
        versions = await load_versions(connection)
        for app in await load_apps(connection):
            number = max((one.version_num for one in versions if one.app_id == app.id), default=0)
            for _, alike in groupby(_outdated(app, versions), attrgetter("version_num")):
                number += 1
                for old in alike:
                    files = (programs.add_launcher(old.files[1].open_name, old.checkpoint), *old.files[1:])
                    new = replace(old, id=0, version_num=number, files=files)
                    await add_version(connection, replace(new, launcher_revision=LAUNCHER_REVISION))
                    await hold_inputs(connection, {file.name: 1 for file in files}, now)
                    added.append(f"{app.name} {new.label}")
    return added


def upgrade_at_start(project: Project, dsn: str) -> None:
    """Upgrades in a child process, since a bucket's threads would break this process's later forks."""
    if not (names := asyncio.run(_outdated_apps(dsn))):
        return
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            for label in child.submit(_upgrade, project, dsn).result():
                log.info("added %s, with the current launcher", label)
    except (MusterdError, OSError) as error:
        log.warning(
            "interrupted tasks of %s do not start in a clean folder until you run `musterd app upgrade`: %s",
            ", ".join(names),
            error,
        )


async def _outdated_apps(dsn: str) -> list[str]:
    async with connect_to(dsn) as connection:
        versions = await load_versions(connection)
        return [app.name for app in await load_apps(connection) if _outdated(app, versions)]


def _upgrade(project: Project, dsn: str) -> list[str]:
    async def connected() -> list[str]:
        async with connect_to(dsn) as connection:
            return await upgrade_launchers(connection, project, time.time())

    return asyncio.run(connected())
