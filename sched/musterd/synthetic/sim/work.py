"""The jobs that a simulated project is given, as a work file describes them."""

from pathlib import Path
from random import Random
from typing import Annotated

from msgspec import Meta, Struct, field

from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.model.apps import App, AppVersion
from musterd.model.jobs import JobSpec
from musterd.model.submission import JobOptions, VersionedApp, make_spec
from musterd.queues.model import Queue
from musterd.synthetic.descriptions import read_description
from musterd.synthetic.fleet import Size
from musterd.synthetic.hardware import GB, SYSTEMS

DEFAULT_WORK = Path(__file__).with_name("mixed_work.toml")
REFERENCE_FLOPS = 4e9
"""The core on which a job takes its `hours`."""
MAX_JOBS = 5_000_000
_DISK = 1e9
_GPU_CLASSES = ("cuda", "opencl_ati", "opencl_intel_gpu", "opencl_apple_gpu")

Name = Annotated[str, Meta(pattern=r"^[\w.+-]{1,100}$")]
Amount = Annotated[float, Meta(ge=0, le=1e7)]
Priority = Annotated[int, Meta(ge=-(10**6), le=10**6)]


class NamedQueue(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    priority: Priority = 0


class Stream(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One batch, or the same batch again and again."""

    app: Name
    owner: Name = "operator"
    queue: Name = "default"
    jobs: Annotated[int, Meta(ge=0, le=MAX_JOBS)] = 0
    jobs_per_host: Amount = 0.0
    start_hours: Amount = 0.0
    every_hours: Amount = 0.0
    hours: Size = 1.0
    fpops_factor: Annotated[float, Meta(ge=1e-4, le=1e4)] = 1.0
    """Its jobs declare this many times their true mean."""
    spread: Annotated[float, Meta(ge=0, le=3)] = 0.0
    """The standard deviation of the logarithm of their run times."""
    gpu: bool = False
    deadline_days: Size = 7.0
    quorum: Annotated[int, Meta(ge=1, le=5)] | None = None
    memory_gb: Size = 0.5
    priority: Priority = 0

    def __post_init__(self) -> None:
        if not (self.jobs or self.jobs_per_host):
            raise ValueError("give jobs or jobs_per_host")
        if 0 < self.every_hours < 0.1:
            raise ValueError("every_hours must be 0, or at least 0.1")

    def size(self, hosts: int) -> int:
        return max(1, self.jobs + round(self.jobs_per_host * hosts))

    def times(self, seconds: float) -> range:
        """When its batches are submitted, in seconds from the start."""
        return range(round(self.start_hours * HOUR), round(seconds), round(self.every_hours * HOUR) or 2**62)

    @property
    def mean_fpops(self) -> float:
        return self.hours * HOUR * REFERENCE_FLOPS

    def true_fpops(self, random: Random) -> float:
        return self.mean_fpops * random.lognormvariate(-(self.spread**2) / 2, self.spread)

    def spec(self, app: App) -> JobSpec:
        """As `musterd submit` makes it."""
        fpops = self.mean_fpops * self.fpops_factor
        options = JobOptions(
            queue=self.queue,
            outputs=("out",),
            fpops=fpops,
            fpops_bound=24 * fpops,
            memory=self.memory_gb * GB,
            disk=_DISK,
            deadline=self.deadline_days * DAY,
            quorum=self.quorum,
        )
        return make_spec(VersionedApp(app, ()), self.owner, options)


class Work(Struct, frozen=True, forbid_unknown_fields=True):
    streams: Annotated[tuple[Stream, ...], Meta(min_length=1, max_length=1000)] = field(name="batch")
    named_queues: Annotated[tuple[NamedQueue, ...], Meta(max_length=1000)] = field(name="queue", default=())

    def __post_init__(self) -> None:
        on_gpu: dict[str, bool] = {}
        known = {queue.name for queue in self.queues()}
        for stream in self.streams:
            if stream.queue not in known:
                raise ValueError(f"there is no queue {stream.queue!r}: add a [[queue]] with that name")
            if on_gpu.setdefault(stream.app, stream.gpu) != stream.gpu:
                raise ValueError(f"gpu must be the same in every batch of the app {stream.app}")

    def queues(self) -> list[Queue]:
        priorities = {"default": 0} | {queue.name: queue.priority for queue in self.named_queues}
        return [Queue(name=name, priority=priority) for name, priority in priorities.items()]

    def check_size(self, hosts: int, seconds: float) -> None:
        jobs = sum(stream.size(hosts) * len(stream.times(seconds)) for stream in self.streams)
        if jobs > MAX_JOBS:
            raise MusterdError(
                f"that makes {jobs:,} jobs, and the limit is {MAX_JOBS:,}: use fewer hosts or days"
            )

    def catalog(self) -> tuple[list[App], list[AppVersion]]:
        """Each app has a version for every system, and a GPU app for every make of card."""
        apps: list[App] = []
        versions: list[AppVersion] = []
        for name, gpu in {stream.app: stream.gpu for stream in self.streams}.items():
            apps.append(App(id=len(apps) + 1, name=name))
            for system in SYSTEMS.values():
                for plan_class in _GPU_CLASSES if gpu else ("",):
                    versions.append(
                        AppVersion(
                            id=len(versions) + 1,
                            app_id=len(apps),
                            platform=system.platforms[0],
                            version_num=100,
                            plan_class=plan_class,
                            files=(),
                        )
                    )
        return apps, versions


def one_batch(jobs: int) -> Work:
    return Work((Stream(app="batch", jobs=jobs),))


def load_work(path: Path | None) -> Work:
    return read_description(path or DEFAULT_WORK, Work)
