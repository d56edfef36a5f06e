"""Gives ordinary programs the current launcher.

Hosts keep a version's first files, and the launcher is signed, so this takes a new version and the key.
"""

import asyncio
import logging
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from musterd.apps.catalog import add_version, load_apps, load_versions, lock_catalog
from musterd.apps.programs import ProgramStore, with_launcher
from musterd.db.connections import Connection, connect_to
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.open import open_files
from musterd.launcher import build
from musterd.model.apps import App, AppVersion
from musterd.model.launcher import LAUNCHER_REVISION, is_launched, launch_of, own_files
from musterd.project.folder import Project
from musterd.project.keys import Keys

log = logging.getLogger(__name__)


def _outdated(app: App, versions: Iterable[AppVersion]) -> list[AppVersion]:
    """The versions that are still sent to hosts and have an old launcher, oldest first.

    One keeps its shell script if no launcher can be built for its platform.
    """
    own = sorted((one for one in versions if one.app_id == app.id), key=attrgetter("version_num"))
    renewed = {
        (one.platform, one.plan_class, own_files(one))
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
        and build.has_launcher(one.platform)
        and (one.platform, one.plan_class, own_files(one)) not in renewed
    ]


class Upgrade(NamedTuple):
    added: list[str]
    """The name and label of each new version."""
    problems: list[str]
    """Which versions keep their launchers, and why."""


async def upgrade_launchers(connection: Connection, project: Project, now: float) -> Upgrade:
    upgrade = Upgrade([], [])
    programs = ProgramStore(open_files(project), Keys.load(project.keys_folder))
    built = set()
    for platform, names in (await _outdated_apps(connection)).items():  # a build is too slow for the lock
        try:
            build.launcher_binary(platform)
            built.add(platform)
        except MusterdError as error:
            upgrade.problems.append(f"cannot upgrade {', '.join(names)}: {error}")
    async with connection.transaction():
        await lock_catalog(connection)
        versions = await load_versions(connection)
        for app in await load_apps(connection):
            number = max((one.version_num for one in versions if one.app_id == app.id), default=0)
            outdated = [one for one in _outdated(app, versions) if one.platform in built]
            for _, alike in groupby(outdated, attrgetter("version_num")):
                number += 1
                for old in alike:
                    bare, launch = (
                        replace(old, id=0, version_num=number, files=own_files(old)),
                        launch_of(old),
                    )
                    new = with_launcher(bare, launch, programs.add_launcher(old.platform, launch))
                    await add_version(connection, new)
                    await hold_inputs(connection, {file.name: 1 for file in new.files}, now)
                    upgrade.added.append(f"{app.name} {new.label}")
    return upgrade


def upgrade_at_start(project: Project, dsn: str) -> None:
    """Upgrades in a child process, since a bucket's threads would break this process's later forks."""

    async def outdated() -> dict[str, list[str]]:
        async with connect_to(dsn) as connection:
            return await _outdated_apps(connection)

    if not (names := sorted({name for apps in asyncio.run(outdated()).values() for name in apps})):
        return
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            upgrade = child.submit(_upgrade, project, dsn).result()
    except (MusterdError, OSError) as error:
        upgrade = Upgrade([], [f"cannot upgrade {', '.join(names)}: {error}"])
    for label in upgrade.added:
        log.info("added %s, with the current launcher", label)
    for problem in upgrade.problems:
        log.warning("%s; the earlier launcher stays until you run `musterd app upgrade`", problem)


async def _outdated_apps(connection: Connection) -> dict[str, list[str]]:
    """Their names, by platform."""
    versions, names = await load_versions(connection), defaultdict(list)
    for app in await load_apps(connection):
        for platform in {one.platform for one in _outdated(app, versions)}:
            names[platform].append(app.name)
    return names


def _upgrade(project: Project, dsn: str) -> Upgrade:
    async def connected() -> Upgrade:
        async with connect_to(dsn) as connection:
            return await upgrade_launchers(connection, project, time.time())

    return asyncio.run(connected())
