"""What a client keeps about one project, and when it may call there."""

from enum import Enum
from math import inf
from random import Random

from msgspec import Struct

from musterd.boinc.request import HeldTask, Report, Trickle
from musterd.clock import DAY, HOUR
from musterd.synthetic.offers import KnownVersions, VersionKey

CPU, GPU = 0, 1
"""A host has at most one type of GPU, so these index every list that is kept by resource."""


class Reason(Enum):
    """Why a client calls."""

    ATTACH = "attach"
    USER = "user"
    ACCOUNT_MANAGER = "account manager"
    PROJECT = "project"
    TRICKLE = "trickle"
    REPORT = "report"
    WORK = "work"


BY_HAND = Reason.USER, Reason.ACCOUNT_MANAGER
"""Such calls wait for no delay."""
_PROJECT, _REPORT = Reason.PROJECT, Reason.REPORT  # reading an enum's member costs as much as a call


class Finished(Struct, gc=False):
    report: Report
    key: VersionKey
    due: float


def retry_delay(failures: int, random: Random) -> float:
    """The wait after so many failures in a row."""
    return min(60.0 * 2.0 ** min(failures - 1, 10), 4 * HOUR) * random.uniform(0.5, 1)


class Attachment(Struct, eq=False):
    url: str
    authenticator: str
    known_versions: KnownVersions
    share: float = 100.0
    stand_in: bool = False
    """Another project, played by the client itself: it always has CPU work."""
    copy_of: "Attachment | None" = None
    """A clone starts with the state that this one has at the clone's first call."""

    hostid: int = 0
    rpc_seqno: int = 0
    code_sign_key: str = ""
    email_hash: str = ""
    user_cpid: str = ""
    user_created: float = 0.0
    wants_workload: bool = False
    time_log_since: float = 0.0
    job_log_since: float = 0.0

    finished: list[Finished] = []
    hoarded: tuple[HeldTask, ...] = ()
    """Tasks that the host says it holds, and will never run or give back."""
    trickles: tuple[Trickle, ...] = ()
    job_log: tuple[str, ...] = ()
    sticky: dict[str, float] = {}

    requested: Reason | None = Reason.ATTACH
    quiet_until: float = 0.0
    poll_at: float = inf
    report_at: float = inf
    failures: int = 0
    failed_tasks: int = 0

    debt: list[float] = []
    used: list[float] = []
    """Instance-seconds since the debts were last settled."""
    dry_interval: list[float] = []
    back_off_until: list[float] = []
    """The resource is not asked for before then; never, if the project has no app for it."""

    def __post_init__(self) -> None:
        self.debt, self.used = [0.0, 0.0], [0.0, 0.0]
        self.dry_interval, self.back_off_until = [0.0, 0.0], [0.0, 0.0]

    def next_required_call(self, now: float) -> tuple[float, Reason]:
        """When the project must next be called even if no work is needed, and why."""
        if self.requested or self.trickles:
            reason = self.requested or Reason.TRICKLE
            return now if reason in BY_HAND else self.quiet_until, reason
        time, reason = (
            (self.poll_at, _PROJECT) if self.poll_at < self.report_at else (self.report_at, _REPORT)
        )
        return time if time > self.quiet_until else self.quiet_until, reason

    def copy_state(self, original: "Attachment") -> None:
        self.hostid, self.rpc_seqno, self.copy_of = original.hostid, original.rpc_seqno, None
        self.code_sign_key = original.code_sign_key

    def hold_off(self, until: float) -> None:
        self.quiet_until = max(self.quiet_until, until)

    def got_no_work(self, resource: int, now: float, random: Random) -> None:
        self.dry_interval[resource] = min(max(600.0, 2 * self.dry_interval[resource]), DAY)
        self.back_off_until[resource] = now + self.dry_interval[resource] * random.uniform(0.5, 1.5)

    def clear_back_off(self, resource: int) -> None:
        self.dry_interval[resource] = self.back_off_until[resource] = 0.0
