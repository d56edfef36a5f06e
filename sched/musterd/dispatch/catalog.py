"""The project's apps and versions, arranged for dispatch, and what is known of its hosts as a whole."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from msgspec import Struct

from musterd.boinc.reply import VersionText, render_version
from musterd.dispatch.pacing import AppPacing
from musterd.dispatch.plan_classes import PlanClasses
from musterd.model.apps import App, AppVersion
from musterd.model.tasks import VersionRecord

ANONYMOUS = "anonymous"
USUAL_PLATFORMS = (
    "windows_intelx86",
    "windows_x86_64",
    "windows_arm64",
    "i686-pc-linux-gnu",
    "x86_64-pc-linux-gnu",
    "aarch64-unknown-linux-gnu",
    "arm-unknown-linux-gnueabihf",
    "x86_64-apple-darwin",
    "arm64-apple-darwin",
    *(f"{cpu}-android-linux-gnu" for cpu in ("arm", "aarch64", "x86", "x86_64")),
)

_FEW_HOSTS = 10
_USUAL_SPEED = 3.3e9
_GB = 2.0**30


class Version(Struct, frozen=True, gc=False):
    definition: AppVersion
    text: VersionText
    outdated: bool
    """A newer one exists, so this one is only for the jobs that are pinned to it."""
    on_gpu: bool
    addressable: float
    """The most memory that a job can use on its platform."""
    job_range: tuple[int, int, int, int] | None


class HostStats(Struct, frozen=True):
    median_speed: float = _USUAL_SPEED
    top_speed: float = 1.1 * _USUAL_SPEED
    """The cap on the speed that a host may claim."""
    size_bounds: tuple[float, ...] = ()
    version_records: dict[int, VersionRecord] = {}

    def size_class(self, speed: float) -> int:
        return bisect_right(self.size_bounds, speed) if self.size_bounds else -1


def summarise_hosts(
    hosts: Sequence[tuple[float, float]], size_classes: int, version_records: dict[int, VersionRecord]
) -> HostStats:
    """`hosts` is a sample of (FLOPS, availability)."""
    hosts = [host for host in hosts if host[0] >= 1]
    usable = sorted(speed * share for speed, share in hosts)
    bounds = tuple(usable[len(usable) * n // size_classes] for n in range(1, size_classes)) if hosts else ()
    if len(hosts) < _FEW_HOSTS:
        return HostStats(size_bounds=bounds, version_records=version_records)
    speeds = sorted(speed for speed, _ in hosts)
    # The floor keeps a crowd of new hosts that claim to be slow from slowing everybody's estimates.
    top = max(speeds[(len(speeds) - 1) * 95 // 100], _USUAL_SPEED)
    return HostStats(speeds[len(speeds) // 2], 1.1 * top, bounds, version_records)


def _addressable(platform: str) -> float:
    if "64" in platform:
        return float("inf")
    return _GB * (3 if "linux" in platform else 4 if "darwin" in platform or "solaris" in platform else 2)


class Catalog:
    def __init__(
        self,
        apps: Iterable[App],
        versions: Iterable[AppVersion],
        plan_classes: PlanClasses,
        host_stats: HostStats = HostStats(),  # noqa: B008 (frozen)
    ) -> None:
        self.apps = {app.id: app for app in apps}
        self.plan_classes = plan_classes
        self.host_stats = host_stats
        self.pacing: dict[int, AppPacing] = {}
        """By app id. An app that has none is dispatched by BOINC's rules."""
        self.only_slots_until = 0.0
        """Until this time, an empty slot array means that no job waits for any host."""
        self.takes_uploads = True
        """False while some machine cannot store uploads."""
        self.closed_queues: set[str] = set()
        """No job of these may start now."""
        self.queues_in_turn: set[str] = set()
        """Queues whose jobs, unless targeted, are sent only from the slots, to keep the policy's order."""
        self.versions: dict[int, Version] = {}
        self.offered: dict[tuple[int, str], list[Version]] = {}
        """By app id and platform, newest first."""
        self.platforms = {ANONYMOUS, *USUAL_PLATFORMS}
        self.plan_classes_in_use: set[str] = set()
        self.has_non_cpu_intensive = any(a.non_cpu_intensive and not a.deprecated for a in self.apps.values())
        current: set[tuple[int, str, str]] = set()
        for definition in sorted(versions, key=lambda version: -version.version_num):
            app = self.apps[definition.app_id]
            family = (app.id, definition.platform, definition.plan_class)
            version = self.versions[definition.id] = Version(
                definition,
                render_version(app, definition),
                outdated=family in current or definition.pinned_only,
                on_gpu=bool(plan_classes.resource(definition.plan_class)),
                addressable=_addressable(definition.platform),
                job_range=plan_classes.job_range(definition.plan_class),
            )
            self.platforms.add(definition.platform)
            if app.deprecated or definition.deprecated or definition.version_num < app.min_version:
                continue
            self.offered.setdefault((app.id, definition.platform), []).append(version)
            self.plan_classes_in_use.add(definition.plan_class)
            # Hosts that refuse test versions still need the one before.
            if not (definition.beta or definition.pinned_only):
                current.add(family)

    def kind_of(self, version_id: int) -> tuple[int, bool]:
        """The app of a task's version, and whether it runs on a GPU."""
        if version_id < 0:
            app_id, resource = divmod(-version_id, 16)  # as anonymous_version_id
            return app_id, resource > 0
        version = self.versions.get(version_id)
        return (version.definition.app_id, version.on_gpu) if version else (0, False)
