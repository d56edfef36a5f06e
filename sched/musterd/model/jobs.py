"""What a job is. These structs are stored as JSON, so a field may be added but never renamed."""

from enum import IntEnum

import msgspec
from msgspec import Struct

from musterd.clock import DAY

ARCHIVE_SUFFIX = ".musterd.tar"
"""Ends the name of a file that stands for those in it. See `archives`."""


class InputFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file that hosts download: a job's input or a part of an app version."""

    name: str
    """Its permanent name on hosts and in storage. One name never stands for two contents."""
    open_name: str = ""
    nbytes: int
    md5: str
    copy: bool = True
    sticky: bool = False
    executable: bool = False
    main_program: bool = False
    signature: str = ""
    """Every file of an app version has one."""
    urls: tuple[str, ...] = ()
    """Empty: served by this project."""


class OutputFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    open_name: str
    max_nbytes: int = 2**30
    copy: bool = True
    optional: bool = False
    gzip_when_done: bool = False
    no_validate: bool = False
    archive: bool = False
    """Its name is a folder's or a pattern, and the launcher packs the files that match."""
    name_ending: str = ""
    """How BOINC would end its upload's name, where that is not just its number. Scripts may rely on it."""


class Target(IntEnum):
    """Who alone may run a job."""

    EVERYONE = 0  # only for a broadcast
    HOST = 1
    USER = 2
    TEAM = 3


class JobSpec(Struct, frozen=True, kw_only=True):
    """What the jobs of one submission share."""

    app_id: int
    queue: str = "default"
    owner: str = "operator"
    args: str = ""
    inputs: tuple[InputFile, ...] = ()
    outputs: tuple[OutputFile, ...] = ()
    report_immediately: bool = False

    fpops: float = 3.6e12
    fpops_bound: float = 8.64e13
    memory: float = 5e8
    disk: float = 1e9
    default_disk: bool = False
    """The submitter set no `disk`, so it grows with inputs that come from other jobs."""
    bandwidth: float = 0.0
    deadline: float = 7 * DAY
    """Seconds from sending."""
    ncpus: int = 1
    """For cluster queues."""
    walltime: float = 0.0
    """0: no limit."""
    nodes: int = 0
    """1: a whole node."""
    node: str = ""
    """The name of the only node that may run it."""

    quorum: int = 1
    default_quorum: bool = False
    """The submitter set no quorum, so a result from an untrusted host must be confirmed by another."""
    replicas: int = 1
    max_errors: int = 3
    max_tasks: int = 10
    max_successes: int = 6
    credit: float = 0.0
    """0: by the app's scheme."""

    version_num: int = 0
    """0: any current version."""
    size_class: int = -1
    keywords: tuple[int, ...] = ()
    target: Target | None = None
    target_id: int = 0
    broadcast: bool = False
    """Sent once to every host of the target. Such a job ends only when it is cancelled."""

    batch_number: int = -1
    """The batch as BOINC's scripts know it. -1: by its id."""
    hr_class: int = 0
    """0: that of its first host."""
    sub_appname: str = ""
    """Clients show it in place of the app's title."""

    given: tuple[str, ...] = ()
    """Until it is admitted: the options that the submitter set, each of which must have an effect."""


class Source(Struct, frozen=True, gc=False):
    """An earlier job whose outputs become inputs."""

    job: int | str
    """Its id or name."""
    output: str | None = None
    open_name: str | None = None
    """Both None: every output, under its own name."""


class NewJob(Struct, frozen=True, kw_only=True, gc=False):
    """What sets one job apart from the rest of its submission."""

    name: str = ""
    """Empty: the batch's name and a number."""
    args: str | None = None
    """None: the spec's."""
    inputs: tuple[InputFile, ...] = ()
    """They follow the spec's."""
    sources: tuple[Source, ...] = ()
    priority: int | None = None
    spec: JobSpec | None = None
    """Takes the place of the submission's. It has the same app and owner."""
    origin: str = ""
    """Where it was written, for error messages."""


decode_spec = msgspec.json.Decoder(JobSpec).decode
decode_inputs = msgspec.json.Decoder(tuple[InputFile, ...]).decode


def task_name(workunit: str, replica: int) -> str:
    return f"{workunit}_{replica}"


def upload_name(task: str, job_id: int, index: int) -> str:
    """The name under which a host uploads output number `index`."""
    return f"{task}_{job_id}_{index}"


def boinc_output_name(job_name: str, job_id: int, replica: int, number: int, output: OutputFile) -> str:
    """In the form that BOINC gives its uploads, with the job's id in place of a random number."""
    return f"{task_name(job_name, replica)}_r{job_id}_{output.name_ending or number}"
