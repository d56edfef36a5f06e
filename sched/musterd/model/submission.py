"""Jobs as people describe them: on the command line, in job lists and through the API."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from musterd.errors import MusterdError
from musterd.model import archives
from musterd.model.apps import App, AppVersion, parse_version, version_text
from musterd.model.arguments import check_windows_args, command_line
from musterd.model.jobs import ARCHIVE_SUFFIX, InputFile, JobSpec, NewJob, OutputFile, Source, Target
from musterd.model.launcher import check_launched_outputs, check_not_the_launchers, is_launched
from musterd.model.limits import MAX_AMOUNT, MAX_TASKS
from musterd.model.small_inputs import small_input

# A job that says nothing of itself fits a small machine, and may run for days.
DEFAULT_FPOPS = 1e12
DEFAULT_FPOPS_BOUND = 1e15
DEFAULT_MEMORY = 250 * 2.0**20
DEFAULT_DISK = 500 * 2.0**20
BOUND_PER_ESTIMATE = 100
MAX_INLINE_BYTES = 2**16

_DISK_PER_INPUT_BYTE = 3
_TARGET = re.compile(r"(host|user|team):([1-9][0-9]{0,17})")


def _about(text: str) -> Meta:
    return Meta(description=text)


class JobOptions(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each is None unless it is given."""

    priority: Annotated[int | None, _about("Higher goes first.")] = None
    queue: str | None = None
    fpops: Annotated[float | None, _about("Estimated floating-point operations.")] = None
    fpops_bound: Annotated[float | None, _about("A task is stopped after this many.")] = None
    memory: Annotated[float | None, _about("Bytes.")] = None
    disk: Annotated[float | None, _about("Bytes.")] = None
    bandwidth: Annotated[float | None, _about("Least download speed, in bytes a second.")] = None
    deadline: Annotated[float | None, _about("Seconds from sending to the report.")] = None
    ncpus: Annotated[int | None, _about("For cluster queues.")] = None
    walltime: Annotated[float | None, _about("Seconds after which a task is stopped.")] = None
    nodes: Annotated[int | None, _about("1 asks a cluster queue for a whole node.")] = None
    node: Annotated[str | None, _about("The only node of a cluster queue that may run it.")] = None
    quorum: Annotated[int | None, _about("Results to compare. By default 1 if it is trusted.")] = None
    replicas: Annotated[int | None, _about("Tasks sent at first.")] = None
    max_errors: int | None = None
    max_tasks: int | None = None
    max_successes: int | None = None
    credit: float | None = None
    version: Annotated[str | None, _about("Run with this app version only, such as 1.02.")] = None
    size_class: int | None = None
    keywords: tuple[int, ...] | None = None
    target: Annotated[str | None, _about("host:ID, user:ID or team:ID.")] = None
    broadcast: Annotated[bool | None, _about("Run once on every host, or on each of the target's.")] = None
    report_immediately: bool | None = None
    outputs: Annotated[tuple[str, ...] | None, _about("File names, in place of the app's.")] = None
    sticky: Annotated[tuple[str, ...] | None, _about("Patterns for the inputs that hosts keep.")] = None


OPTION_NAMES = JobOptions.__struct_fields__
_NO_OPTIONS = astuple(JobOptions())


class InlineInput(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """A small input that comes with its job."""

    content: Annotated[bytes, _about(f"At most {MAX_INLINE_BYTES} bytes.")] = field(name="base64")


class JobOutput(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """An output of a job in an earlier batch. A job that has it as an input waits until that job is done."""

    job: Annotated[Annotated[int, Meta(ge=1, le=2**62)] | str, _about("Its id or name.")]
    output: str


class JobEntry(JobOptions, frozen=True, kw_only=True):
    """One job, or what the jobs of a batch share. A job's arguments and inputs follow the shared ones."""

    name: str = ""
    args: Annotated[str | list[str], _about("A command line, or its words.")] = ""
    inputs: Annotated[
        dict[str, str | InlineInput],
        _about("The name that the program opens, and an upload's id or the content."),
    ] = {}
    inputs_from: Annotated[
        dict[str, JobOutput], _about("The name that the program opens, and the output that it gets.")
    ] = {}


def _sources(entry: JobEntry) -> tuple[Source, ...]:
    return tuple(Source(source.job, source.output, name) for name, source in entry.inputs_from.items())


def entry_inputs(entry: JobEntry, find_input: Callable[[str], InputFile]) -> list[InputFile]:
    inputs = []
    for name, source in entry.inputs.items():
        if isinstance(source, str):
            file = find_input(source)
            if file.open_name.endswith(ARCHIVE_SUFFIX) and not name.endswith(ARCHIVE_SUFFIX):
                name = file.open_name if archives.is_own_name(name, source) else archives.renamed(name)
            inputs.append(replace(file, open_name=name))
        elif len(source.content) <= MAX_INLINE_BYTES:
            inputs.append(small_input(source.content, name))
        else:
            raise MusterdError(
                f"the input {name[:200]!r} has {len(source.content)} bytes, and one in base64 may have "
                f"{MAX_INLINE_BYTES}; give it as a file"
            )
    return inputs


class VersionedApp:
    """An app with its versions: what jobs are submitted to."""

    def __init__(self, app: App, versions: Iterable[AppVersion]) -> None:
        self.app = app
        own = [version for version in versions if version.app_id == app.id]
        self._on_windows = any(  # the launcher splits arguments there as clients do elsewhere
            "windows" in one.platform.lower() and not (one.deprecated or one.launch) for one in own
        )
        self._own = own
        self._numbers = {version.version_num for version in own}
        latest = {(one.platform, one.plan_class): one for one in sorted(own, key=lambda one: one.version_num)}
        self._program_files = {file.open_name for version in latest.values() for file in version.files}
        self.ordinary = any(map(is_launched, latest.values()))
        """Whether a launcher runs it."""
        usable = sorted((one for one in own if not one.deprecated), key=lambda one: one.version_num)
        current = {(one.platform, one.plan_class): one for one in usable}.values()
        self._without_archives = next((one for one in current if not one.launch), None)
        self.unpacks_archives = self._without_archives is None
        """Whether its jobs may have folders and patterns as inputs and outputs."""

    def require_archives(self, what: str) -> None:
        if version := self._without_archives:
            remedy = "run `musterd app upgrade`" if is_launched(version) else "name single files"
            raise MusterdError(
                f"{what} stands for several files, which version {version.label} cannot take; {remedy}"
            )

    def version_number(self, text: str) -> int:
        number = parse_version(text)
        if number not in self._numbers:
            known = ", ".join(map(version_text, sorted(self._numbers)))
            raise MusterdError(f"{self.app.name} has no version {version_text(number)}; it has {known}")
        if all(one.deprecated for one in self._own if one.version_num == number):
            raise MusterdError(
                f"{self.app.name} {version_text(number)} is deprecated, so its jobs would never start; "
                "name another version, or undo that with `musterd app set-version`"
            )
        if number < self.app.min_version:
            raise MusterdError(
                f"{self.app.name} {version_text(number)} is below the app's --min-version, so its jobs would "
                f"never start; name {version_text(self.app.min_version)} or later"
            )
        return number

    def version_for_class(self, plan_class: str) -> int:
        """The newest version number under which every version has this plan class."""
        current = [one for one in self._own if not one.deprecated]
        others = {one.version_num for one in current if plan_class not in one.plan_class.split("+")}
        if numbers := {one.version_num for one in current} - others:
            return max(numbers)
        raise MusterdError(
            f"no version of {self.app.name} runs only as {plan_class[:70]}, and only a version can have a"
            f" plan class; add an app with --plan-class {plan_class[:70]}"
        )

    def check_args(self, args: str) -> None:
        """What holds for every app is checked with the rest of a job."""
        if self._on_windows:
            check_windows_args(args)

    def sent_outputs(self, outputs: Iterable[OutputFile]) -> tuple[OutputFile, ...]:
        """Checks a job's outputs, and marks the folders and patterns among them."""
        marked = tuple(map(archives.as_output, outputs))
        for output in marked:
            check_not_the_launchers(output.open_name)
            if output.archive:
                self.require_archives(f"the output {output.open_name}")
        if self.ordinary:
            check_launched_outputs(marked)
        return marked

    def check_inputs(self, inputs: Iterable[InputFile]) -> None:
        for file in inputs:
            check_not_the_launchers(file.open_name)
            if self._without_archives and file.open_name.endswith(ARCHIVE_SUFFIX):
                self.require_archives(f"the input {file.open_name}")
            if file.open_name in self._program_files:
                raise MusterdError(
                    f"{file.open_name} is a file of the app itself; leave it out, or rename it"
                )


def given_options(options: JobOptions) -> dict[str, Any]:
    return {name: value for name in OPTION_NAMES if (value := getattr(options, name)) is not None}


def make_spec(offer: VersionedApp, owner: str, options: JobOptions, input_bytes: int = 0) -> JobSpec:
    """Fills in what was left out to suit what was given. The result has no arguments or inputs yet."""
    given = given_options(options)
    quorum = given.get("quorum", 1)
    replicas = given.get("replicas", quorum)
    max_tasks = given.get("max_tasks", min(replicas + 9, MAX_TASKS))
    fields: dict[str, Any] = {
        "fpops": DEFAULT_FPOPS,
        "fpops_bound": DEFAULT_FPOPS_BOUND,
        "memory": DEFAULT_MEMORY,
        "disk": default_disk(input_bytes),
        "default_disk": options.disk is None,
        "default_quorum": options.quorum is None,
        "replicas": replicas,
        "max_tasks": max_tasks,
        "max_successes": min(replicas + 5, max_tasks),
    }
    if options.fpops is not None:
        fields["fpops_bound"] = min(options.fpops * BOUND_PER_ESTIMATE, MAX_AMOUNT)
    fields |= {name: value for name, value in given.items() if name in JobSpec.__struct_fields__}
    if options.fpops is None:
        fields["fpops"] = min(DEFAULT_FPOPS, fields["fpops_bound"])
    elif 0 < fields["fpops_bound"] < options.fpops <= MAX_AMOUNT:
        raise MusterdError("fpops_bound is below fpops, so every task would be stopped early; raise it")
    fields["outputs"] = offer.sent_outputs(_outputs(offer.app, options.outputs))
    fields["given"] = tuple(given)
    fields["target"], fields["target_id"] = _target(options)
    if options.version is not None:
        fields["version_num"] = offer.version_number(options.version)
    return JobSpec(app_id=offer.app.id, owner=owner, **fields)


def default_disk(input_bytes: int) -> float:
    """Leaves room for the inputs, their copies and as much output. It takes few values, to keep specs few."""
    return math.ldexp(
        DEFAULT_DISK, math.ceil(math.log2(max(1, _DISK_PER_INPUT_BYTE * input_bytes / DEFAULT_DISK)))
    )


def _outputs(app: App, names: Iterable[str] | None) -> tuple[OutputFile, ...]:
    if names is None:
        return app.outputs
    declared = {output.open_name: output for output in app.outputs}
    return tuple(
        declared.get(name) or OutputFile(open_name=name, max_nbytes=app.max_output) for name in names
    )


def _target(options: JobOptions) -> tuple[Target | None, int]:
    if options.target is None:
        return Target.EVERYONE if options.broadcast else None, 0
    match = _TARGET.fullmatch(options.target.lower())
    if not match:
        raise MusterdError(f"the target {options.target!r} is not host:ID, user:ID or team:ID")
    return Target[match[1].upper()], int(match[2])


def join_args(shared: str, own: str) -> str | None:
    """None if the job has no arguments of its own."""
    if not own:
        return None
    return f"{shared} {own}" if shared else own


def _unmatched(patterns: Iterable[str], inputs: Sequence[InputFile]) -> list[str]:
    return [one for one in patterns if not any(fnmatchcase(file.open_name, one) for file in inputs)]


def _refuse_unmatched(patterns: Sequence[str], whose: str) -> None:
    if patterns:
        raise MusterdError(
            f"sticky {patterns[0][:200]} matches no input {whose}: give a file's name, without its folder"
        )


class JobMaker:
    """Turns the entries of one batch into jobs."""

    def __init__(
        self, offer: VersionedApp, owner: str, shared: JobEntry, inputs: Iterable[InputFile], name: str = ""
    ) -> None:
        self.offer, self._owner, self._shared = offer, owner, shared
        self.sources = _sources(shared)
        self._prefix = f"{name}_" if name else ""
        self._inputs = self._mark_sticky(inputs, shared.sticky)
        offer.check_inputs(self._inputs)
        self._args = command_line(shared.args)
        offer.check_args(self._args)
        self._unmatched = _unmatched(shared.sticky or (), self._inputs)
        self._input_bytes = sum(file.nbytes for file in self._inputs)
        self._bytes_for_shared_disk = default_disk(self._input_bytes) / _DISK_PER_INPUT_BYTE
        self._spec_for = lru_cache(maxsize=1000)(self._make_spec)
        self.priority = shared.priority or 0
        self.spec = self._spec_for(_NO_OPTIONS, self._input_bytes)

    def job(self, entry: JobEntry, origin: str, find_input: Callable[[str], InputFile]) -> NewJob:
        try:
            inputs = self._mark_sticky(
                entry_inputs(entry, find_input),
                self._shared.sticky if entry.sticky is None else entry.sticky,
            )
            self.offer.check_inputs(inputs)
            args = command_line(entry.args)
            self.offer.check_args(args)
            if entry.sticky is not None:
                _refuse_unmatched(_unmatched(entry.sticky, inputs), "of this job's own")
            if self._unmatched:
                self._unmatched = _unmatched(self._unmatched, inputs)
            options = (None, *astuple(entry)[1 : len(OPTION_NAMES)])  # the priority is not part of a spec
            input_bytes = self._input_bytes + sum(file.nbytes for file in inputs)
            if input_bytes <= self._bytes_for_shared_disk:
                input_bytes = self._input_bytes
            spec = self._spec_for(options, input_bytes)
        except MusterdError as error:
            raise MusterdError(f"{origin}: {error}") from None
        return NewJob(
            name=entry.name and self._prefix + entry.name,
            args=join_args(self._args, args),
            inputs=inputs,
            sources=_sources(entry) if entry.inputs_from else (),
            priority=entry.priority,
            spec=None if spec is self.spec else spec,
            origin=origin,
        )

    def checked(self, jobs: Iterable[NewJob]) -> Iterator[NewJob]:
        """Passes on all the batch's jobs, and then checks what no single one shows."""
        yield from jobs
        _refuse_unmatched(self._unmatched, "of the batch")

    def _make_spec(self, options: tuple[Any, ...], input_bytes: int) -> JobSpec:
        own = {name: value for name, value in zip(OPTION_NAMES, options, strict=True) if value is not None}
        spec = make_spec(self.offer, self._owner, replace(self._shared, **own), input_bytes)
        return replace(spec, args=self._args, inputs=self._inputs)

    @staticmethod
    def _mark_sticky(inputs: Iterable[InputFile], patterns: Iterable[str] | None) -> tuple[InputFile, ...]:
        if not patterns:
            return tuple(inputs)
        return tuple(
            replace(file, sticky=any(fnmatchcase(file.open_name, pattern) for pattern in patterns))
            for file in inputs
        )
