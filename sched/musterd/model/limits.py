"""Refuses apps and jobs that a client could not take, before they are stored."""

import re
from collections.abc import Sequence
from functools import lru_cache

from musterd.clock import DAY
from musterd.errors import MusterdError
from musterd.model.apps import App, AppVersion
from musterd.model.archives import check_archive_names
from musterd.model.arguments import check_args
from musterd.model.jobs import InputFile, JobSpec, NewJob, OutputFile, Target
from musterd.model.launcher import CLIENT_FILES
from musterd.model.task_names import MAX_NAME_ON_HOSTS

MAX_JOB_NAME = 191  # as in BOINC
MAX_BATCH_NAME = 100
MAX_FILE_NAME = 170
MAX_DESCRIPTION = 200_000
MAX_TASKS = 1000
MAX_PRIORITY = 10**9
MAX_DEADLINE = 3650 * DAY
MAX_AMOUNT = 1e30  # slots hold amounts in single precision

_FILE_MARKUP = 400  # bytes of tags, checksum and URL around one file's names
_INT32 = 2**31 - 1
_NAME = re.compile(r"[A-Za-z0-9_](?!.*\.\.)[A-Za-z0-9_.+=@,-]*(?<!\.)")
_JOB_NAME = re.compile(r"[\w(\[](?!.*\.\.)[\w.+=@,()\[\]~-]*(?<!\.)", re.ASCII)
_UNSAFE_IN_PATH = re.compile(r"""\.\.|[%<>&"\\\x00-\x1f\x7f\ud800-\udfff]""")
_URL = re.compile(r"""https?://(?!.*file_upload_handler)[^\s<>"\x00-\x1f]+""")
_MD5 = re.compile(r"[0-9a-f]{32}")
_CLIENT_FILES = {*CLIENT_FILES, "boinc_finish_called", "boinc_temporary_exit"}


def check_name(kind: str, name: str, limit: int = MAX_BATCH_NAME) -> None:
    """Such a name is safe in a reply, in a URL and as a folder's name."""
    if len(name) > limit:
        raise MusterdError(f"the {kind} {name[:40]!r}... has {len(name)} characters; the limit is {limit}")
    if not _NAME.fullmatch(name):
        raise MusterdError(
            f"the {kind} {name!r} cannot be used: start with a letter or digit, "
            "and go on with letters, digits, single dots and _ - + = @ ,"
        )


def is_job_name(name: str) -> bool:
    return len(name) <= MAX_JOB_NAME and bool(_JOB_NAME.fullmatch(name))


def is_file_name(name: str) -> bool:
    return len(name) <= MAX_FILE_NAME and bool(_NAME.fullmatch(name))


def check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise MusterdError(f"{what} must be between {low:,.10g} and {high:,.10g}, not {value}")


@lru_cache(maxsize=1000)  # the jobs of a batch mostly open their files by the same names
def _check_open_name(name: str) -> None:
    if _UNSAFE_IN_PATH.search(name) or not {"", "."}.isdisjoint(name.strip().split("/")):
        raise MusterdError(
            f'a client cannot open a file as {name!r}: use a relative path without .. % < > & " or \\'
        )
    if name != name.strip() or len(name.encode()) > 200:
        raise MusterdError(f"the file name {name!r} must be at most 200 bytes, with no outer spaces")
    if name in _CLIENT_FILES:
        raise MusterdError(f"the client uses the file name {name!r} itself; choose another")


def check_open_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        _check_open_name(name)
        if name in seen:
            raise MusterdError(f"two files are named {name!r}; give each a name of its own")
        seen.add(name)


def check_inputs(files: Sequence[InputFile]) -> None:
    check_open_names([file.open_name or file.name for file in files])
    for file in files:
        check_name("file name", file.name, MAX_FILE_NAME)
        check_range(f"the size of {file.name}", file.nbytes, 0, 2**53)
        if not _MD5.fullmatch(file.md5):
            raise MusterdError(f"{file.md5!r} is not an MD5 sum of 32 lower-case hex digits")
        for url in file.urls:
            if not _URL.fullmatch(url) or len(url.replace("&", "&amp;").encode()) > 1000:
                raise MusterdError(f"{url[:80]!r} is not an http(s) download URL of at most 1000 bytes")


def _check_outputs(outputs: Sequence[OutputFile]) -> None:
    check_open_names([output.open_name.removesuffix("/") for output in outputs])
    check_archive_names(outputs)
    for output in outputs:
        check_range(f"the size limit of {output.open_name}", output.max_nbytes, 1, 2**53)


def _check_size(what: str, args: str, inputs: Sequence[InputFile], outputs: Sequence[OutputFile]) -> None:
    size = len(args.encode()) + 4 * sum(map(args.count, "&>\"'"))
    for file in inputs:
        size += _FILE_MARKUP + 3 * len(file.name) + len(file.open_name.encode()) + len(file.signature)
        size += sum(len(url) + 30 for url in file.urls)
    size += sum(_FILE_MARKUP + 2 * MAX_NAME_ON_HOSTS + len(output.open_name.encode()) for output in outputs)
    if size > MAX_DESCRIPTION:
        raise MusterdError(
            f"the description of this {what} takes about {size} bytes, and the limit is {MAX_DESCRIPTION}; "
            "pack its files into an archive"
        )


def _check_contents(args: str, inputs: Sequence[InputFile], outputs: Sequence[OutputFile]) -> None:
    check_args(args)
    check_inputs(inputs)
    _check_size("job", args, inputs, outputs)


def _check_replication(spec: JobSpec) -> None:
    check_range("quorum", spec.quorum, 1, MAX_TASKS)
    check_range("replicas", spec.replicas, spec.quorum, MAX_TASKS)
    check_range("max_tasks", spec.max_tasks, spec.replicas, MAX_TASKS)
    check_range("max_successes", spec.max_successes, spec.quorum, MAX_TASKS)
    check_range("max_errors", spec.max_errors, 0, MAX_TASKS)
    if spec.target is None and spec.broadcast:
        raise MusterdError("a broadcast needs a target")
    if spec.target is Target.EVERYONE and not spec.broadcast:
        raise MusterdError("only a broadcast can go to everyone")
    if spec.target in (Target.HOST, Target.USER) and spec.replicas > 1:
        raise MusterdError(
            "replicas go to different users, so a job for one host or user needs quorum and replicas of 1"
        )


def check_spec(spec: JobSpec) -> None:
    check_name("queue", spec.queue)
    check_name("owner", spec.owner)
    for field in ("fpops", "fpops_bound", "disk"):
        check_range(field, getattr(spec, field), 1, MAX_AMOUNT)
    for field in ("memory", "bandwidth", "credit"):
        check_range(field, getattr(spec, field), 0, MAX_AMOUNT)
    check_range("deadline", spec.deadline, 0.001, MAX_DEADLINE)
    check_range("walltime", spec.walltime, 0, MAX_DEADLINE)
    check_range("ncpus", spec.ncpus, 1, 65_536)
    check_range("nodes", spec.nodes, 0, _INT32)
    if spec.node:
        check_name("node", spec.node)
    check_range("version", spec.version_num, 0, _INT32)
    check_range("the batch number", spec.batch_number, -1, _INT32)
    check_range("hr_class", spec.hr_class, 0, 1023)
    if not spec.sub_appname.isprintable() or len(spec.sub_appname.encode()) > 200:
        raise MusterdError("sub_appname is one line of at most 200 bytes")
    check_range("size_class", spec.size_class, -1, 9)
    check_range("the target's id", spec.target_id, 0, 2**63 - 1)
    check_range("the number of keywords", len(spec.keywords), 0, 20)
    for keyword in spec.keywords:
        check_range("a keyword", keyword, 0, _INT32)
    _check_replication(spec)
    _check_outputs(spec.outputs)
    _check_contents(spec.args, spec.inputs, spec.outputs)


def check_job(job: NewJob, spec: JobSpec) -> None:
    """Checks what the job adds to a spec that has been checked."""
    if job.name and not is_job_name(job.name):
        check_name("job name", job.name, MAX_JOB_NAME)
    if job.priority is not None:
        check_range("priority", job.priority, -MAX_PRIORITY, MAX_PRIORITY)
    if job.args is not None or job.inputs:
        _check_contents(spec.args if job.args is None else job.args, spec.inputs + job.inputs, spec.outputs)


def check_app(app: App) -> None:
    check_name("app name", app.name, 64)
    if not app.title.isprintable() or len(app.title.encode()) + 5 * sum(map(app.title.count, "<>&\"'")) > 200:
        raise MusterdError("an app's title is one line of at most 200 bytes")
    check_range("min_version", app.min_version, 0, _INT32)
    _check_outputs(app.outputs)
    _check_size("app", "", (), app.outputs)


def check_version(version: AppVersion) -> None:
    check_name("platform", version.platform)
    check_range("the version number", version.version_num, 1, _INT32)
    if version.plan_class:
        check_name("plan class", version.plan_class, 63)
    if version.api_version:
        check_name("API version", version.api_version, 15)
    if version.file_prefix:
        check_open_names([version.file_prefix])
    if version.checkpoint:
        check_open_names([version.checkpoint])
    check_inputs(version.files)
    _check_size("version", "", version.files, ())
