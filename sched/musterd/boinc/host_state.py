"""What the server remembers of a host and its user."""

import hashlib
import zlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.request import SchedulerRequest, TimeStats
from musterd.boinc.workunits import DispatchJob
from musterd.model.tasks import TrackRecord

_encode = msgspec.msgpack.Encoder().encode


class Account(Struct, gc=False):
    id: int
    authenticator: str = ""
    password_hash: str = ""
    email: str = ""
    name: str = ""
    cross_project_id: str = ""
    global_prefs: str = ""
    project_prefs: str = ""
    created_at: float = 0.0
    total_credit: float = 0.0
    expavg_credit: float = 0.0
    team_id: int | None = None
    team_name: str | None = None
    vouched: bool = False
    """The operator trusts its results."""


class RunningTask(Struct, gc=False):
    name: str
    job_id: int
    replica: int
    version_id: int
    sent_at: float
    deadline: float
    abort: int = 0
    overdue: bool = False
    extension: float = 0.0
    """Seconds by which resending has extended its deadline."""


class HostState(Struct, gc=False):
    id: int
    account: Account
    running: dict[str, RunningTask] = {}
    records: dict[int, TrackRecord] = {}
    """By version id."""
    sent_today: dict[int, int] = {}
    """By version id, in the quota day of `rpc_at`."""
    revision: int = 0
    rpc_seqno: int = 0
    """The lowest number that its next request may have."""
    rpc_at: float = 0.0
    fingerprint: int = 0
    venue: str = ""
    banned: bool = False
    node: bool = False
    merged_into: int | None = None
    created_at: float = 0.0
    total_credit: float = 0.0
    expavg_credit: float = 0.0
    shared_until: float = 0.0
    """Until then, another machine may have its id and hold some of its tasks."""

    # The rest is read only for the requests that need it.
    trickles: tuple[tuple[int, str, float, str], ...] = ()
    """Id, task, time and body of each message that waits for the host."""
    foreign_tasks: tuple[RunningTask, ...] = ()
    """Tasks that it reports, but that went to another host of its user."""
    inherited: tuple[RunningTask, ...] = ()
    """Tasks that it got under an earlier id. They are in `running` too."""
    lost_jobs: tuple[DispatchJob, ...] = ()
    targeted_jobs: tuple[DispatchJob, ...] = ()
    local_jobs: tuple[DispatchJob, ...] = ()
    """Waiting jobs that need a sticky file which it has."""


def md5_hex(text: str) -> str:
    return hashlib.md5(text.encode()).hexdigest()


def description(request: SchedulerRequest) -> SchedulerRequest:
    """The part of a request that describes the host, and seldom changes."""
    return SchedulerRequest(
        major_version=request.major_version,
        minor_version=request.minor_version,
        release=request.release,
        platform_name=request.platform_name,
        alt_platforms=request.alt_platforms,
        client_cap_plan_class=request.client_cap_plan_class,
        dont_use_docker=request.dont_use_docker,
        dont_use_wsl=request.dont_use_wsl,
        working_preferences=request.working_preferences,
        host_info=replace(request.host_info, d_free=0.0),
        coprocs=tuple(
            replace(coproc, req_secs=0.0, req_instances=0.0, estimated_delay=0.0)
            for coproc in request.coprocs
        ),
        app_versions=request.app_versions if request.platform_name == "anonymous" else (),
        keywords_yes=request.keywords_yes,
        keywords_no=request.keywords_no,
    )


def fingerprint(request: SchedulerRequest) -> int:
    return zlib.crc32(_encode(description(request)))


def availability(stats: TimeStats, on_gpu: bool = False) -> float:
    """The share of time in which the host computes. Clients read a fraction of 0 as 1, and so do we."""
    active = (on_gpu and stats.gpu_active_frac) or stats.active_frac
    share = (stats.on_frac or 1.0) * (active or 1.0)
    return 0.1 if share < 0.1 else 1.0 if share > 1.0 else share
