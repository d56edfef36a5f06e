"""Runs one job of an app on this machine, and suggests what such jobs should ask for."""

import math
import os
import random
from collections.abc import Sequence
from pathlib import Path

import psutil

from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.boinc.version_folders import this_platform
from musterd.dispatch.plan_classes import PlanClasses
from musterd.dispatch.usage import Usage
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.launcher.local import LocalResult
from musterd.model.apps import AppVersion, version_text
from musterd.model.launcher import is_launched, own_files

USUAL_FLOPS = 4e9
"""About what a client's benchmark gives for one core."""
MEMORY_MARGIN = 1.5
LEAST_MEMORY_MB = 64
"""A short run's peak may fall between two samples, and a container needs some to start."""


def choose_version(
    app_name: str, versions: Sequence[AppVersion], number: int, plan_class: str | None
) -> AppVersion:
    """The newest of the app's `versions` that this machine can run, unless `number` names one."""
    wanted = [
        one
        for one in versions
        if (one.version_num == number if number else not one.deprecated)
        and plan_class in (None, one.plan_class)
    ]
    if not (here := [one for one in wanted if one.platform == this_platform()]):
        kind = f" {version_text(number)}" * bool(number) + f" ({plan_class})" * bool(plan_class)
        raise MusterdError(
            f"{app_name} has no version{kind} for this machine, {this_platform()}: see `musterd app list`"
        )
    if not (launched := [one for one in here if is_launched(one)]):
        raise MusterdError(
            f"{app_name} is built on the BOINC API and has no launcher: run the program itself"
        )
    return max(launched, key=lambda one: (one.version_num, not one.plan_class))


def local_usage(classes: PlanClasses, plan_class: str) -> Usage | None:
    """The threads and arguments that the class gives here. None if it needs more, such as a GPU."""
    cpus = os.cpu_count() or 1
    host = HostInfo(p_ncpus=cpus, m_nbytes=psutil.virtual_memory().total, docker_version="any")
    usage = classes.usage(
        plan_class,
        SchedulerRequest(platform_name=this_platform(), host_info=host),
        speed=USUAL_FLOPS,
        usable_cpus=cpus,
        user_id=0,
        project_prefs="",
        rng=random.Random(0),
    )
    return usage if isinstance(usage, Usage) else None


def copy_program(files: FileStore, version: AppVersion, folder: Path) -> dict[str, Path]:
    """The version's own files, by open name."""
    copies = {}
    for number, file in enumerate(own_files(version)):
        copies[file.open_name] = copy = folder / str(number)
        files.copy(file.name, file.nbytes, copy)
        copy.chmod(0o755 if file.executable else 0o644)
    return copies


def suggested_fpops(result: LocalResult, ncpus: int) -> float:
    """Hosts divide it by their speed to get a duration, so time spent waiting counts too."""
    return _round_up(max(result.cpu_time, result.elapsed * ncpus, 1) * USUAL_FLOPS)


def suggested_memory_mb(result: LocalResult) -> int:
    return int(_round_up(max(result.peak_memory * MEMORY_MARGIN / 2**20, LEAST_MEMORY_MB)))


def _round_up(value: float) -> float:
    """To two digits."""
    unit: float = 10 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit
