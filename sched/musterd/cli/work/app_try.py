"""musterd app try"""

import shutil
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from musterd.apps import trial
from musterd.apps.catalog import find_app, load_versions
from musterd.cli.common import open_project, printable, with_connection
from musterd.cli.work.app_options import Name
from musterd.db.connections import Connection
from musterd.dispatch.launcher_flags import class_arguments
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.launcher.local import LocalResult, run_task
from musterd.model.apps import App, AppVersion, parse_version
from musterd.model.archives import input_name, names_many
from musterd.model.jobs import InputFile, JobSpec
from musterd.model.launcher import launch_of
from musterd.model.limits import check_spec
from musterd.model.submission import JobEntry, JobMaker, VersionedApp
from musterd.scheduler.catalog_cache import read_plan_classes
from musterd.settings.units import parse_duration, parse_size

_MOST_OUTPUTS, _MOST_LINES, _MOST_BYTES = 20, 10, 2000
_SEVERAL_CORES = 1.5


def try_app(
    name: Name,
    paths: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="The job's inputs.")] = None,
    args: Annotated[str, Option(metavar="TEXT", help="The program's arguments.")] = "",
    output: Annotated[list[str] | None, Option(metavar="FILE", help="In place of the app's.")] = None,
    walltime: Annotated[str, Option(metavar="SECONDS", help="Stop the program after this long.")] = "",
    memory: Annotated[str, Option(metavar="BYTES", help="A container's limit. Default: none.")] = "",
    version: Annotated[str, Option(metavar="V", help="Default: the newest for this machine.")] = "",
    plan_class: Annotated[str | None, Option(metavar="C", help="The version with this class.")] = None,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Save the outputs in this new folder.")] = None,
) -> None:
    """Run one job on this machine, as a host would, and show its outputs, time and memory."""
    project = open_project()
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise MusterdError(f"{keep} exists already: name a new or empty folder")

    async def load(connection: Connection) -> tuple[App, list[AppVersion]]:
        app = await find_app(connection, name)
        return app, [one for one in await load_versions(connection) if one.app_id == app.id]

    app, versions = with_connection(project, load)
    chosen = trial.choose_version(name, versions, parse_version(version) if version else 0, plan_class)
    entry = JobEntry(
        args=args,
        outputs=tuple(output) if output else None,
        walltime=parse_duration(walltime) if walltime else None,
        memory=parse_size(memory) if memory else 0,
    )
    spec, launch = _checked_spec(VersionedApp(app, versions), entry, paths or []), launch_of(chosen)
    usage = trial.local_usage(read_plan_classes(project), chosen.plan_class)
    ncpus, class_args = (max(1, int(usage.ncpus)), usage.cmdline) if usage else (1, "")
    print(f"Running {name} {chosen.label}.", flush=True)
    files = open_files(project)
    with files.scratch_folder() as program_folder, files.scratch_folder() as task_folder:
        result = run_task(
            launch,
            trial.copy_program(files, chosen, Path(program_folder)),
            Path(task_folder),
            inputs={path.name: path for path in paths or []},
            outputs=spec.outputs,
            args=f"{args} {class_args and class_arguments(launch, class_args)}",
            walltime=spec.walltime,
            memory=spec.memory,
            ncpus=ncpus,
        )
        _show_files(result)
        if keep:
            _save(result.outputs, keep)
    print(
        f"Time: {result.elapsed:.1f} s, and {result.cpu_time:.1f} s of CPU. "
        f"Peak memory: {result.peak_memory / 2**20:.0f} MB."
    )
    if result.failure:
        raise MusterdError(f"the job failed: {result.failure}")
    _suggest(result, ncpus)


def _checked_spec(offer: VersionedApp, entry: JobEntry, paths: Sequence[Path]) -> JobSpec:
    """Refuses what `submit` would."""
    inputs = []
    for number, path in enumerate(paths):
        name, nbytes = (
            (input_name(str(path), path.name), 0)
            if names_many(str(path))
            else (path.name, path.stat().st_size)
        )
        inputs.append(InputFile(name=f"input_{number}", open_name=name, nbytes=nbytes, md5="0" * 32))
    spec = JobMaker(offer, "operator", entry, inputs).spec
    check_spec(spec)
    return spec


def _show_files(result: LocalResult) -> None:
    for name, path in islice(result.outputs.items(), _MOST_OUTPUTS):
        print(f"Output {printable(name)}, {(nbytes := path.stat().st_size):,} bytes")
        with path.open("rb") as file:
            start = file.read(_MOST_BYTES)
        if b"\0" not in start:
            lines = start.decode(errors="replace").splitlines()
            is_cut = len(lines) > _MOST_LINES or nbytes > len(start)
            _indent([*lines[:_MOST_LINES], *["..."] * is_cut])
    if (more := len(result.outputs) - _MOST_OUTPUTS) > 0:
        print(f"And {more:,} more: --keep DIR saves them all.")
    if lines := result.stderr.strip().splitlines():
        print("Standard error" + ", its end" * (len(lines) > 2 * _MOST_LINES))
        _indent(lines[-2 * _MOST_LINES :])


def _indent(lines: Sequence[str]) -> None:
    for line in lines:
        print(f"    {printable(line.expandtabs())}")


def _save(outputs: Mapping[str, Path], folder: Path) -> None:
    for name, path in outputs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, folder / name)


def _suggest(result: LocalResult, ncpus: int) -> None:
    fpops = f"{trial.suggested_fpops(result, ncpus):.1e}".replace("e+0", "e").replace("e+", "e")
    print(f"Submit such jobs with: --fpops {fpops} --memory {trial.suggested_memory_mb(result)}MB")
    if ncpus == 1 and result.cpu_time > _SEVERAL_CORES * max(result.elapsed, 1):
        print("It used several cores, and hosts reserve one: add it with --plan-class mt, or docker_mt.")
