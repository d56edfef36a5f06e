"""The flags of BOINC's create_work, which are also the words of its `--stdin` lines."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.templates import (
    AMOUNTS,
    COUNTS,
    InputSlot,
    InputTemplate,
    OutputTemplate,
    read_input_template,
    read_output_template,
)
from musterd.errors import MusterdError
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.submission import JobOptions, VersionedApp, join_args, make_spec
from musterd.settings.units import parse_number, parse_whole_number

_TEXTS = ("appname", "wu_name", "wu_template", "result_template", "batch", "config_dir", "owner", "d")
_SWITCHES = ("stdin", "continue_on_error", "verbose")
_WHOLE_RUN = ("appname", "batch", "config_dir", "owner", *_SWITCHES)
_TARGETS = ("target_host", "target_user", "target_team", "broadcast_user", "broadcast_team")
_UNSUPPORTED = {
    "hr_class": "a job takes the class of its first host",
    "sub_appname": "give the app a title instead",
    "wu_id": "jobs are made in one step",
}
_BOINC_NEEDS = {
    field: getattr(JobSpec(app_id=0), field) for field in ("fpops", "fpops_bound", "memory", "disk")
}


class Work(Struct, kw_only=True):
    """What the words of a command or a line ask for."""

    flags: dict[str, str] = {}
    options: dict[str, Any] = {}
    """Fields of JobOptions."""
    args: str = ""
    files: list[str | InputFile] = []
    """Paths, and files on other servers."""


def parse_work(words: Iterable[str], command: Work | None = None) -> Work:
    """A line of standard input adds to its `command`."""
    work = Work()
    if command:
        flags = {flag: value for flag, value in command.flags.items() if flag != "wu_name"}
        work = Work(flags=flags, options=dict(command.options), args=command.args, files=list(command.files))
    rest = iter(words)
    for word in rest:
        flag = word.lstrip("-").replace("-", "_")
        if not word.startswith("-"):
            work.files.append(word)
        elif command and flag in _WHOLE_RUN:
            raise MusterdError(f"{word} belongs on the command line")
        else:
            try:
                _read_flag(work, flag, rest)
            except StopIteration:
                raise MusterdError(f"{word} lacks a value") from None
            except MusterdError as error:
                raise MusterdError(f"{word}: {error}") from None
    return work


def _read_flag(work: Work, flag: str, rest: Iterator[str]) -> None:
    if flag in _TEXTS:
        work.flags[flag] = next(rest)
    elif flag in _SWITCHES:
        work.flags[flag] = ""
    elif flag == "command_line":
        work.args = join_args(work.args, next(rest)) or work.args
    elif flag == "remote_file":
        work.files.append(_remote_file((next(rest),), parse_whole_number(next(rest)), next(rest).lower()))
    else:
        work.options |= _read_option(flag, rest)


def _read_option(flag: str, rest: Iterator[str]) -> dict[str, Any]:
    if flag in AMOUNTS:
        return {AMOUNTS[flag]: parse_number(next(rest))}
    if flag in COUNTS:
        return {COUNTS[flag]: parse_whole_number(next(rest))}
    if flag in _TARGETS:
        how, _, kind = flag.partition("_")
        return {"target": f"{kind}:{next(rest)}", "broadcast": how == "broadcast"}
    if flag == "broadcast":
        return {"target": None, "broadcast": True}
    if flag == "app_version_num":
        return {"version": str(parse_whole_number(next(rest))).lstrip("0") or None}
    if flag == "keywords":
        return {"keywords": tuple(map(parse_whole_number, next(rest).split()))}
    if flag == "queue":
        return {"queue": next(rest)}
    if flag in _UNSUPPORTED:
        raise MusterdError(f"not supported: {_UNSUPPORTED[flag]}")
    raise MusterdError("there is no such flag; `musterd create-work --help` lists them")


def _remote_file(urls: tuple[str, ...], nbytes: int, md5: str) -> InputFile:
    return InputFile(name=f"jf_{md5}", open_name=f"jf_{md5}", nbytes=nbytes, md5=md5, urls=urls)


class WorkMaker:
    """Applies templates. They are looked for in the current folder, then in the project's `folder`."""

    def __init__(
        self, offer: VersionedApp, owner: str, folder: Path, add_input: Callable[[str], InputFile]
    ) -> None:
        self._offer, self._owner, self._folder, self._add_input = offer, owner, folder, add_input
        self._always_copy = offer.ordinary  # such a program cannot follow the client's link files
        self._input_template = lru_cache(maxsize=100)(self._read_input_template)
        self._output_template = lru_cache(maxsize=100)(self._read_output_template)
        self._spec = lru_cache(maxsize=1000)(self._make_spec)

    def job(self, work: Work, name: str, origin: str = "") -> NewJob:
        template = self._input_template(work.flags.get("wu_template"))
        if template and template.args and work.args:
            raise MusterdError(f"{template.path} has a command line, so --command_line cannot give one")
        options = work.options | template.options if template else dict(work.options)
        priority = options.pop("priority", None)
        inputs = self._inputs(work.files, template)
        args = work.args or (template.args if template else "")
        self._offer.check_inputs(inputs)
        self._offer.check_args(args)
        return NewJob(
            name=name,
            args=args,
            inputs=inputs,
            priority=priority,
            spec=self._spec(tuple(options.items()), tuple(work.options), work.flags.get("result_template")),
            origin=origin,
        )

    def _find(self, name: str | None, suffix: str) -> Path | None:
        relative = Path(name or f"templates/{self._offer.app.name}_{suffix}")
        found = next((path for path in (relative, self._folder / relative) if path.is_file()), None)
        if name and not found:
            raise MusterdError(f"there is no template {name}, here or in {self._folder}")
        return found

    def _read_input_template(self, name: str | None) -> InputTemplate | None:
        path = self._find(name, "in")
        return read_input_template(path) if path else None

    def _read_output_template(self, name: str | None) -> OutputTemplate:
        path = self._find(name, "out")
        return read_output_template(path) if path else OutputTemplate(self._offer.app.outputs)

    def _make_spec(
        self, given: tuple[tuple[str, Any], ...], flags: tuple[str, ...], result_template: str | None
    ) -> JobSpec:
        """One template serves jobs of every kind, so only the `flags` must have an effect."""
        options = _BOINC_NEEDS | dict(given)
        if "fpops_bound" not in dict(given):
            options["fpops_bound"] *= max(1, options["fpops"] / _BOINC_NEEDS["fpops"])
        options["fpops"] = min(options["fpops"], options["fpops_bound"])
        options["replicas"] = max(options.get("replicas", 1), options.get("quorum", 1))
        for limit in options.keys() & {"max_tasks", "max_successes"}:
            options[limit] = max(options[limit], options["replicas"])
        template = self._output_template(result_template)
        return replace(
            make_spec(self._offer, self._owner, JobOptions(**options)),
            outputs=tuple(replace(one, copy=one.copy or self._always_copy) for one in template.outputs),
            report_immediately=template.report_immediately,
            given=flags,
        )

    def _inputs(self, files: list[str | InputFile], template: InputTemplate | None) -> tuple[InputFile, ...]:
        if template is None:
            return tuple(self._input(file, InputSlot()) for file in files)
        wanted = sum(not slot.physical_name for slot in template.slots)
        if wanted != len(files):
            raise MusterdError(f"{template.path} takes {wanted} input files, not {len(files)}")
        given = iter(files)
        return tuple(self._input(slot.physical_name or next(given), slot) for slot in template.slots)

    def _input(self, source: str | InputFile, slot: InputSlot) -> InputFile:
        if isinstance(source, InputFile):
            file = source
        elif slot.urls:
            file = _remote_file(tuple(url + source for url in slot.urls), slot.nbytes, slot.md5)
            file = replace(file, open_name=source)
        else:
            file = self._add_input(source)
        return replace(
            file,
            open_name=slot.open_name or file.open_name,
            copy=slot.copy or self._always_copy,
            sticky=slot.sticky,
            executable=slot.executable,
        )
