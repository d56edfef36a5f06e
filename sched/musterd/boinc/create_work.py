"""The flags of BOINC's create_work, which are also the words of its `--stdin` lines."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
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
from musterd.model.apps import App
from musterd.model.arguments import split_args
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.limits import MAX_AMOUNT, MAX_TASKS, check_job, check_spec
from musterd.model.submission import JobOptions, VersionedApp, join_args, make_spec
from musterd.settings.units import parse_number

_TEXTS = ("appname", "wu_name", "wu_template", "result_template", "sub_appname", "config_dir", "owner", "d")
_NUMBERS = ("batch", "hr_class")
_SWITCHES = ("stdin", "continue_on_error", "verbose", "help", "h")
_WHOLE_RUN = ("appname", "batch", "config_dir", "owner", *_SWITCHES)
_TARGETS = ("target_host", "target_user", "target_team", "broadcast_user", "broadcast_team")
# BOINC's scripts give these to every job, whether or not they apply to it.
_ONLY_LIMITS = ("max_errors", "max_tasks", "max_successes", "size_class")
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
    """Paths, and files that are stored or on other servers."""

    @property
    def batch_name(self) -> str:
        return f"batch_{self.flags['batch']}" if "batch" in self.flags else ""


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
                _read_flag(work, flag, rest, command.args if command else "")
            except StopIteration:
                raise MusterdError(f"{word} lacks a value") from None
            except MusterdError as error:
                raise MusterdError(f"{word}: {error}") from None
    return work


def read_number(text: str) -> float:
    """As C reads it, so 1.250 is not ambiguous."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    if not math.isfinite(number := parse_number(text)):
        raise MusterdError(f"{text!r} is too large")
    return number


def _whole(text: str) -> int:
    return int(read_number(text))


def _read_flag(work: Work, flag: str, rest: Iterator[str], shared_args: str) -> None:
    if flag in _TEXTS:
        work.flags[flag] = next(rest)
    elif flag in _NUMBERS:
        work.flags[flag] = str(_whole(next(rest)))
    elif flag in _SWITCHES:
        work.flags[flag] = ""
    elif flag == "command_line":
        work.args = join_args(shared_args, next(rest)) or shared_args
    elif flag == "remote_file":
        work.files.append(remote_file((next(rest),), _whole(next(rest)), next(rest).lower()))
    else:
        work.options |= _read_option(flag, rest)


def _read_option(flag: str, rest: Iterator[str]) -> dict[str, Any]:
    if flag in AMOUNTS:
        return {AMOUNTS[flag]: read_number(next(rest))}
    if flag in COUNTS:
        return {COUNTS[flag]: _whole(next(rest))}
    if flag in _TARGETS:
        how, _, kind = flag.partition("_")
        return {"target": f"{kind}:{next(rest)}", "broadcast": how == "broadcast"}
    if flag == "broadcast":
        return {"target": None, "broadcast": True}
    if flag == "app_version_num":
        return {"version": str(_whole(next(rest))).lstrip("0") or None}
    if flag == "keywords":
        return {"keywords": tuple(map(_whole, next(rest).split()))}
    if flag == "queue":
        return {"queue": next(rest)}
    if flag == "wu_id":
        raise MusterdError("not supported: a job is made in one step, so none exists before its work")
    raise MusterdError("there is no such flag; `musterd create-work --help` lists them")


def remote_file(urls: tuple[str, ...], nbytes: int, md5: str) -> InputFile:
    return InputFile(name=f"jf_{md5}", open_name=f"jf_{md5}", nbytes=nbytes, md5=md5, urls=urls)


def named_by_size(file: InputFile) -> InputFile:
    """For an owner's file on another server. Hosts would keep a false size, and fail others' jobs too."""
    return replace(file, name=f"{file.name}_{file.nbytes}") if file.urls else file


def template_name(app_name: str, given: str | None, suffix: str) -> str:
    return given or f"templates/{app_name}_{suffix}"


class Templates:
    """Finds an app's templates in `texts` or the first of `folders` that has them, and reads each once."""

    def __init__(self, app: App, *folders: Path, texts: Mapping[str, str] = {}) -> None:
        self._app, self._folders, self._texts = app, folders, texts
        self.input = lru_cache(maxsize=100)(self._read_input)
        self.output = lru_cache(maxsize=100)(self._read_output)
        self.notes: list[str] = []
        """What was repaired or ignored in them."""

    def _read_input(self, name: str | None) -> InputTemplate | None:
        if not (found := self._find(name, "in")):
            return None
        template = read_input_template(*found)
        self.notes += template.notes
        return template

    def _read_output(self, name: str | None) -> OutputTemplate:
        found = self._find(name, "out")
        template = read_output_template(*found) if found else OutputTemplate(self._app.outputs)
        self.notes += template.notes
        return template

    def _find(self, given: str | None, suffix: str) -> tuple[Path, str | None] | None:
        if (name := template_name(self._app.name, given, suffix)) in self._texts:
            return Path(name), self._texts[name]
        for folder in self._folders:
            if (folder / name).is_file():
                return folder / name, None
        if given:
            places = " or ".join(map(str, self._folders)) or "your folder or the project's"
            raise MusterdError(f"there is no template {name} in {places}")
        return None


class WorkMaker:
    """Makes jobs from flags and templates. Where both give an option, the template's counts."""

    def __init__(
        self, offer: VersionedApp, owner: str, add_input: Callable[[str], InputFile], hr_type: int
    ) -> None:
        """`hr_type` is the project's homogeneous redundancy. Without any, a job's class means nothing."""
        self._has_hr = bool(hr_type or offer.app.hr_type)
        self._offer, self._owner, self._add_input = offer, owner, add_input
        self._always_copy = offer.ordinary  # such a program cannot follow the client's link files
        self._spec = lru_cache(maxsize=1000)(self._make_spec)

    def job(
        self, work: Work, template: InputTemplate | None, outputs: OutputTemplate, name: str, origin: str = ""
    ) -> NewJob:
        options, args = dict(work.options), work.args
        fields: dict[str, object] = {
            "batch_number": int(work.flags.get("batch", -1)),
            "hr_class": int(work.flags.get("hr_class", 0)) * self._has_hr,
            "sub_appname": work.flags.get("sub_appname", ""),
        }
        if template:
            if template.args and args:
                raise MusterdError(f"{template.path} has a command line, so --command_line cannot give one")
            options, args = options | template.options, args or template.args
            fields["sub_appname"] = fields["sub_appname"] or template.sub_appname
            if template.batch is not None:
                fields["batch_number"] = template.batch
            if template.plan_class:
                fields["version_num"] = self._offer.version_for_class(template.plan_class)
        priority = options.pop("priority", None)
        inputs = self._inputs(work.files, template)
        self._offer.check_inputs(inputs)
        self._offer.check_args(args)
        spec = self._spec(tuple(options.items()), tuple(work.options), outputs, tuple(fields.items()))
        return NewJob(name=name, args=args, inputs=inputs, priority=priority, spec=spec, origin=origin)

    def _make_spec(
        self,
        given: tuple[tuple[str, Any], ...],
        flags: tuple[str, ...],
        template: OutputTemplate,
        fields: tuple[tuple[str, Any], ...],
    ) -> JobSpec:
        """One template serves jobs of every kind, so only the `flags` must have an effect."""
        options = _BOINC_NEEDS | dict(given)
        if "fpops_bound" not in dict(given):
            options["fpops_bound"] *= max(1, options["fpops"] / _BOINC_NEEDS["fpops"])
        for bound in ("fpops_bound", "disk"):  # scripts write 1e99 for no bound
            options[bound] = min(options[bound], MAX_AMOUNT)
        options["fpops"] = min(options["fpops"], options["fpops_bound"])
        options["replicas"] = max(options.get("replicas", 1), options.get("quorum", 1))
        for limit in options.keys() & {"max_tasks", "max_successes"}:
            options[limit] = max(options[limit], options["replicas"])
        for limit in options.keys() & {"max_errors", "max_tasks", "max_successes"}:
            options[limit] = min(options[limit], MAX_TASKS)
        if "queue" not in flags:
            flags = tuple(flag for flag in flags if flag not in _ONLY_LIMITS)
        return replace(
            make_spec(self._offer, self._owner, JobOptions(**options)),
            outputs=tuple(replace(one, copy=one.copy or self._always_copy) for one in template.outputs),
            report_immediately=template.report_immediately,
            given=flags,
            **dict(fields),
        )

    def _inputs(self, files: list[str | InputFile], template: InputTemplate | None) -> tuple[InputFile, ...]:
        if template is None:
            return tuple(self._input(file, InputSlot()) for file in files)
        if template.files_wanted != len(files):
            raise MusterdError(f"{template.path} takes {template.files_wanted} input files, not {len(files)}")
        given = iter(files)
        return tuple(self._input(slot.physical_name or next(given), slot) for slot in template.slots)

    def _input(self, source: str | InputFile, slot: InputSlot) -> InputFile:
        if isinstance(source, InputFile):
            file = source
        elif slot.urls:
            file = remote_file(tuple(url + source for url in slot.urls), slot.nbytes, slot.md5)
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


def make_jobs(
    work: Work, lines: Iterable[str], templates: Templates, maker: WorkMaker, note: Callable[[str], object]
) -> Iterator[NewJob]:
    """The command's job, or with `--stdin` one for each of the `lines`, made before the next is read."""

    def make(one: Work, name: str, origin: str = "") -> NewJob:
        inputs = templates.input(one.flags.get("wu_template"))
        job = maker.job(one, inputs, templates.output(one.flags.get("result_template")), name, origin)
        while templates.notes:
            note(templates.notes.pop(0))
        return job

    base = work.flags.get("wu_name", "")
    if "stdin" not in work.flags:
        yield make(work, base)
        return
    template = templates.input(work.flags.get("wu_template"))
    needs_files = not template or template.files_wanted != len(work.files)
    for index, line in enumerate(lines):
        if needs_files and not line.strip():  # otherwise an empty line is a job, as in BOINC
            continue
        origin = f"standard input, line {index + 1}"
        try:
            own = parse_work(split_args(line), work)
            job = make(own, own.flags.get("wu_name", f"{base}_{index}" if base else ""), origin)
            if job.spec and "continue_on_error" in work.flags:
                check_spec(job.spec)
                check_job(job, job.spec)
        except MusterdError as error:
            if "continue_on_error" not in work.flags:
                raise MusterdError(f"{origin}: {error}") from None
            note(f"skipped {origin}: {error}")
        else:
            yield job
