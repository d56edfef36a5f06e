from collections.abc import Iterable
from enum import IntEnum

from musterd_ext.edf import Workload

_Terms = tuple[int, float, float, float, float, bool]

class Refusal(IntEnum):
    NONE = 0
    PINNED_VERSION = 1
    HR_CLASS = 2
    KEYWORD = 3
    NOT_RELIABLE = 4
    MEMORY = 5
    DISK = 6
    BANDWIDTH = 7
    DEADLINE = 8
    HAS_REPLICA = 9
    FAILED_HERE = 10
    JOB_RANGE = 11
    THROTTLED = 12
    STORAGE = 13
    TOO_SLOW = 14

class BatchTable:
    least_scale: float
    def __init__(self, batches: Iterable[_Terms], newer: _Terms = ...) -> None: ...

class Candidate:
    app_id: int
    version_id: int
    version_num: int
    hr_class: int
    size_class: int
    pinned_only: bool
    reliable: bool
    memory: float
    seconds_per_fpop: float
    fast: bool
    proven: bool
    reserved_too: bool
    trusted: bool
    throttled: bool
    score: float
    delay: float
    workload: Workload | None
    batches: BatchTable | None
    caution: float
    queue_caution: float
    doubt: float
    even_if_idle: bool
    def __init__(
        self,
        app_id: int,
        version_id: int,
        version_num: int,
        hr_class: int,
        memory: float,
        seconds_per_fpop: float,
        reliable: bool = False,
        pinned_only: bool = False,
        size_class: int = -1,
        job_range: tuple[int, int, int, int] | None = None,
    ) -> None: ...
    def keep_pace(
        self, batches: BatchTable, caution: float, queue_caution: float, doubt: float, even_if_idle: bool
    ) -> None: ...

class Requester:
    host_id: int
    bar: int
    reliable_priority: int
    now: float
    bandwidth: float
    disk: float
    may_upload: bool
    passed_over: set[int]
    def __init__(
        self,
        host_id: int,
        bar: int,
        now: float,
        disk: float,
        bandwidth: float,
        reliable_priority: int = 0,
        keywords_yes: frozenset[int] | None = None,
        keywords_no: frozenset[int] | None = None,
        may_upload: bool = True,
    ) -> None: ...
