"""Runs one task on this machine, doing for the launcher what a client does."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from musterd.boinc.version_folders import this_platform
from musterd.errors import MusterdError
from musterd.launcher.build import container_platform, launcher_path
from musterd.model import archives
from musterd.model.apps import Launch
from musterd.model.arguments import split_args
from musterd.model.jobs import OutputFile
from musterd.model.launcher import (
    CLIENT_FOLDER,
    OUTPUT_PREFIX,
    SETTINGS_NAME,
    SUPERVISOR_NAME,
    job_flags,
    read_failure,
    settings_file,
    walltime_args,
)

SHARED_MEMORY_BYTES = 8192


class LocalResult(Struct, frozen=True, kw_only=True):
    exit_status: int
    failure: str
    """Empty if it has succeeded."""
    stderr: str
    outputs: dict[str, Path]
    elapsed: float
    cpu_time: float
    peak_memory: int


def fill_slot(slot: Path, launch: Launch, files: Mapping[str, Path], inputs: Mapping[str, Path]) -> None:
    """What a client does before each start, but for init_data.xml."""
    (slot / CLIENT_FOLDER).mkdir(parents=True, exist_ok=True)
    (slot / SETTINGS_NAME).write_bytes(settings_file(launch, SUPERVISOR_NAME))
    for name, path in files.items():
        (slot / name).parent.mkdir(parents=True, exist_ok=True)
        if name == launch.image:
            _link(slot / name, path)
        else:
            shutil.copy(path, slot / name)
    if launch.image:
        _link(slot / SUPERVISOR_NAME, launcher_path(container_platform(this_platform()), for_container=True))
    for name, path in inputs.items():
        is_packed = archives.names_many(str(path))
        copy = slot / CLIENT_FOLDER / (archives.input_name(str(path), name) if is_packed else name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if is_packed:
            with copy.open("wb") as archive:
                archives.pack(str(path), archive)
        else:
            shutil.copyfile(path, copy)


def _link(link: Path, path: Path) -> None:
    link.write_text(f"<soft_link>{path.absolute()}</soft_link>\n")


def take_outputs(slot: Path, outputs: Sequence[OutputFile], folder: Path) -> dict[str, Path]:
    """Puts them in `folder` as `musterd fetch` would."""
    taken: dict[str, Path] = {}
    for number, output in enumerate(outputs):
        if not (path := slot / CLIENT_FOLDER / f"{OUTPUT_PREFIX}{number}").exists():
            continue
        if output.archive:
            try:
                with path.open("rb") as archive:
                    unpacked = archives.unpack(archive, str(folder))
            except archives.BadArchive as error:
                raise MusterdError(f"the job failed: its output {output.open_name} {error}") from None
            taken |= {name: Path(each) for name, each in unpacked.items()}
        else:
            (folder / output.open_name).parent.mkdir(parents=True, exist_ok=True)
            taken[output.open_name] = shutil.copyfile(path, folder / output.open_name)
    return taken


def run_task(
    launch: Launch,
    files: Mapping[str, Path],
    folder: Path,
    *,
    inputs: Mapping[str, Path] = {},
    outputs: Sequence[OutputFile] = (),
    args: str = "",
    walltime: float = 0,
    memory: float = 0,
    ncpus: int = 1,
) -> LocalResult:
    """`files` are the version's own, and both they and `inputs` go by open name. `folder` is empty."""
    slot, outputs = folder / "slot", [archives.as_output(output) for output in outputs]
    fill_slot(slot, launch, files, inputs)
    (slot / "boinc_mmap_file").write_bytes(bytes(SHARED_MEMORY_BYTES))
    (slot / "init_data.xml").write_text(
        f"<client_pid>{os.getpid()}</client_pid>\n<rsc_memory_bound>{memory:.0f}</rsc_memory_bound>\n"
    )
    flags = [*job_flags(outputs, ncpus).split(), walltime_args(walltime)]
    command, start = [str(launcher_path(this_platform())), *flags, *split_args(args)], time.monotonic()
    with subprocess.Popen(command, cwd=slot, stdin=subprocess.DEVNULL) as launcher:
        try:
            status = launcher.wait()
        finally:  # after Ctrl-C, it still has to end the program and remove any container
            launcher.terminate()
            launcher.wait()
    elapsed = time.monotonic() - start
    stderr = (slot / "stderr.txt").read_text(errors="replace")
    if failure := read_failure(stderr):
        status, reason, stderr = *failure, stderr.rstrip("\n").rpartition("\n")[0]
    elif status:
        reason = stderr.rstrip("\n").rpartition("\n")[2].removeprefix("musterd: ") or "the launcher failed"
    else:
        reason = "" if (slot / "boinc_finish_called").exists() else "it was interrupted"
    usage = slot / "musterd_shared" / "usage"
    _, _, cpu_time, _, peak_memory = map(float, usage.read_text().split()) if usage.exists() else [0.0] * 5
    return LocalResult(
        exit_status=status,
        failure=reason,
        stderr=stderr,
        outputs=take_outputs(slot, outputs, folder / "outputs"),
        elapsed=elapsed,
        cpu_time=cpu_time,
        peak_memory=int(peak_memory),
    )
