"""Which versions of an app a host can run, how fast, and why not the others."""

import random
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.host_state import HostState
from musterd.boinc.preferences import ProjectPreferences
from musterd.boinc.reply import Program, VersionText, version_label
from musterd.boinc.request import HostVersion, SchedulerRequest
from musterd.dispatch.capacity import CPU, Capacity, Demand
from musterd.dispatch.catalog import ANONYMOUS, Catalog, Version
from musterd.dispatch.hr import hr_class
from musterd.dispatch.image_room import image_shortage
from musterd.dispatch.launcher_flags import class_arguments
from musterd.dispatch.limits import daily_limit
from musterd.dispatch.pacing import AppPacing
from musterd.dispatch.usage import Usage, resource_of
from musterd.learning.hosts import MEMORY, caution, doubt, is_dependable, is_proven, stretch
from musterd.learning.run_times import MOST_SPEED_UP
from musterd.lifecycle.reputation import (
    CONFIRMED_FOR_TRUST,
    STRIKES_TO_THROTTLE,
    UNPROVEN_PER_PROCESSOR,
    UNPROVEN_TASKS,
)
from musterd.model.apps import App, anonymous_version_id, version_text
from musterd.model.messages import Cause
from musterd.model.tasks import Resource, TrackRecord
from musterd.model.version_numbers import dotted
from musterd.settings.dispatch import DispatchSettings
from musterd_ext.checks import Candidate

RELIABLE_STREAK = 10

_QUEUE_SLACK = 1.5  # a client runs an urgent task ahead of its queue, which makes up for some slowness
_ENOUGH_HOST_SAMPLES = 10
_ENOUGH_VERSION_SAMPLES = 100
_MAX_FLOPS = 1e15
_NO_RECORD = TrackRecord()
_INFINITY = float("inf")


class Choice(Struct, gc=False):
    """A version that the host can run."""

    app: App
    source: Version | HostVersion
    version_id: int
    usage: Usage
    demand: Demand
    candidate: Candidate
    program: Program
    record: TrackRecord
    flops: float
    daily_limit: int
    """0: none."""
    launched: bool = False
    """Its version has the current kind of launcher."""
    uneven: AppPacing | None = None
    """Its app's, if some jobs take longer or shorter than `flops` says."""


class Rejection(Struct, gc=False):
    """Why a version, or with no `source` a whole app, is not for this host."""

    app: App
    source: Version | HostVersion | None
    reason: str
    """It follows the name of the version or app."""
    cause: Cause
    notice: bool = False


def source_label(source: Version | HostVersion | None) -> str:
    if isinstance(source, HostVersion):
        plan_class = f" ({source.plan_class})" if source.plan_class else ""
        return f"{version_text(source.version_num)}{plan_class} in app_info.xml"
    return source.definition.label if source else ""


class VersionChooser(Struct, gc=False):
    request: SchedulerRequest
    host: HostState
    capacity: Capacity
    preferences: ProjectPreferences
    catalog: Catalog
    settings: DispatchSettings
    rng: random.Random
    now: float
    rejections: list[Rejection] = []
    usages: dict[str, Usage | str] = {}
    """By plan class, which many apps share."""
    hr_classes: dict[int, int] = {}
    """By HR type."""
    trial_room: float | None = None
    """For a host that has yet to return a task: how many more it may have."""

    def choose(self, app: App) -> list[Choice]:
        """The best first."""
        is_anonymous = self.request.platform_name == ANONYMOUS
        choices = self._anonymous_versions(app) if is_anonymous else self._project_versions(app)
        if len(choices) > 1:
            choices.sort(key=attrgetter("flops") if is_anonymous else self._noisy_speed, reverse=True)
        return choices

    def _project_versions(self, app: App) -> list[Choice]:
        choices: list[Choice] = []
        request, found = self.request, False
        platforms = (request.platform_name, *request.alt_platforms)
        for platform in dict.fromkeys(platforms) if request.alt_platforms else platforms:
            for version in self.catalog.offered.get((app.id, platform), ()):
                if platform != request.platform_name and _is_emulated_image(version, request.platform_name):
                    continue
                found = True
                if self.preferences.allow_beta_work and any(_supersedes(c.source, version) for c in choices):
                    version = replace(version, outdated=True)
                if choice := self._try_version(app, version):
                    choices.append(choice)
            if self.settings.prefer_primary_platform and any(not c.candidate.pinned_only for c in choices):
                break
        if not found:
            reason = "is retired" if app.deprecated else f"has no version for {request.platform_name:.80}"
            self.rejections.append(Rejection(app, None, reason, Cause.PLATFORM))
        return choices

    def _try_version(self, app: App, version: Version) -> Choice | None:
        definition, request = version.definition, self.request
        usage: Usage | str
        if definition.beta and not self.preferences.allow_beta_work:
            reason = "is a test version, which you have not allowed"
            self.rejections.append(Rejection(app, version, reason, Cause.PREFERENCES))
            return None
        if definition.min_client_version and request.client_version < definition.min_client_version:
            usage = f"needs BOINC {dotted(definition.min_client_version)} or later"
        elif 0 < definition.max_client_version < request.client_version:
            usage = f"needs BOINC {dotted(definition.max_client_version)} or earlier"
        else:
            usage = self.usages.get(definition.plan_class) or self._plan_usage(definition.plan_class)
            self.usages[definition.plan_class] = usage
        if isinstance(usage, str):
            self.rejections.append(Rejection(app, version, usage, Cause.PLAN_CLASS, notice=True))
            return None
        launch = definition.launch
        if (
            launch
            and launch.image
            and (shortage := image_shortage(app, definition, request, self.host, self.capacity.disk))
        ):
            self.rejections.append(Rejection(app, version, shortage, Cause.DISK, notice=True))
            return None
        return self._choice(app, version, definition.id, definition.version_num, usage, version.text)

    def _plan_usage(self, plan_class: str) -> Usage | str:
        speed = self.capacity.speed
        if not plan_class:
            return Usage(resource=Resource.CPU, coproc=CPU, ncpus=1, ngpus=0, flops=speed, peak_flops=speed)
        usage = self.catalog.plan_classes.usage(
            plan_class,
            self.request,
            speed=speed,
            usable_cpus=self.capacity.cpus,
            user_id=self.host.account.id,
            project_prefs=self.host.account.project_prefs,
            rng=self.rng,
            venue=self.host.venue,
            usable_ram=self.capacity.memory,
        )
        is_plain = isinstance(usage, str) or (usage.ncpus == 1 and not usage.coproc)
        return usage if is_plain or self.request.client_cap_plan_class else "needs a newer BOINC client"

    def _anonymous_versions(self, app: App) -> list[Choice]:
        listed = [version for version in self.request.app_versions if version.app_name == app.name]
        reason = ""
        if app.deprecated:
            reason = "is retired"
        elif app.homogeneous_app_version:
            reason = "runs only with this project's own programs, not with app_info.xml"
        elif not listed:
            reason = "is not in this computer's app_info.xml"
        if reason:
            self.rejections.append(Rejection(app, None, reason, Cause.VERSION, notice=not app.deprecated))
            return []
        return [choice for version in listed if (choice := self._try_anonymous(app, version))]

    def _try_anonymous(self, app: App, version: HostVersion) -> Choice | None:
        if version.version_num < app.min_version:
            reason = f"is older than {version_text(app.min_version)}, the oldest that is accepted"
            self.rejections.append(Rejection(app, version, reason, Cause.VERSION, notice=True))
            return None
        coproc = version.coproc_type if version.coproc_count > 0 else CPU
        coproc = "NVIDIA" if coproc == "CUDA" else coproc
        ncpus = version.avg_ncpus if version.avg_ncpus > 0 else 1.0
        ngpus = version.coproc_count if coproc else 0.0
        gpu_peak = next((gpu.peak_flops for gpu in self.request.coprocs if gpu.type == coproc), 0.0)
        usage = Usage(
            resource=resource_of(coproc),
            coproc=coproc,
            ncpus=ncpus,
            ngpus=ngpus,
            flops=min(version.flops, _MAX_FLOPS) if version.flops >= 1 else self.capacity.speed,
            peak_flops=min(ncpus * self.capacity.speed + ngpus * gpu_peak, _MAX_FLOPS),
        )
        text = VersionText(version_label(version.platform, version.version_num, version.plan_class))
        version_id = anonymous_version_id(app.id, usage.resource)
        return self._choice(app, version, version_id, version.version_num, usage, text)

    def _choice(
        self,
        app: App,
        source: Version | HostVersion,
        version_id: int,
        number: int,
        usage: Usage,
        text: VersionText,
    ) -> Choice | None:
        capacity, settings = self.capacity, self.settings
        demand = capacity.demands.get(usage.coproc)
        if demand is None or usage.resource in self.preferences.refused:
            why = "this computer does not have" if demand is None else "your preferences exclude"
            reason = f"runs on {usage.coproc or 'CPU':.40}, which {why}"
            cause = Cause.PLAN_CLASS if demand is None else Cause.PREFERENCES
            self.rejections.append(Rejection(app, source, reason, cause))
            return None
        record = self.host.records.get(version_id, _NO_RECORD)
        pacing = self.catalog.pacing.get(app.id)
        if (
            pacing
            and isinstance(source, Version)
            and (ratio := pacing.pace.ratios.get(source.definition.plan_class))
        ):
            if self.now - record.succeeded_at <= MEMORY:
                ratio *= record.slowness
            flops = min(usage.peak_flops / ratio, MOST_SPEED_UP * usage.flops)
        elif pacing and pacing.as_declared and not record.speed_samples:
            flops = usage.flops  # the version's mean can only be that of hosts which answer too soon
        else:
            flops = self._projected_flops(version_id, usage, record)
        hr_type = app.hr_type or settings.homogeneous_redundancy
        if hr_type and hr_type not in self.hr_classes:
            self.hr_classes[hr_type] = hr_class(hr_type, self.request.host_info)
        memory = _INFINITY if 0 < usage.memory <= capacity.memory else capacity.memory
        candidate = Candidate(
            app.id,
            version_id,
            number,
            self.hr_classes.get(hr_type, 0),
            min(memory, source.addressable) if isinstance(source, Version) else memory,
            1 / (flops * demand.availability),
            record.streak >= RELIABLE_STREAK and self._is_reliable(record),
            isinstance(source, Version) and source.outdated,
            self._size_class(demand) if settings.size_classes else -1,
            source.job_range if isinstance(source, Version) else None,
        )
        candidate.reserved_too = candidate.reliable or app.beta
        if pacing and not app.non_cpu_intensive:
            self._keep_pace(candidate, pacing, record, demand.availability)
        else:
            candidate.fast = candidate.reliable and capacity.speed >= self.catalog.host_stats.median_speed
        candidate.trusted = self.host.account.vouched or record.confirmed >= CONFIRMED_FOR_TRUST
        if record.strikes >= STRIKES_TO_THROTTLE:
            candidate.throttled |= self.now < record.resume_at or any(
                task.version_id == version_id and not task.overdue for task in self.host.running.values()
            )
        elif not record.streak and record.confirmed <= 0 and len(self.host.running) >= UNPROVEN_TASKS:
            candidate.throttled |= self._holds_enough(version_id, demand)
        launch = source.definition.launch if isinstance(source, Version) else None
        cmdline = usage.cmdline and class_arguments(launch, usage.cmdline)
        program = Program(text, usage.ncpus, flops, usage.coproc, usage.ngpus, usage.gpu_ram, cmdline)
        limit = 0
        if settings.daily_result_quota:
            processors = demand.processors * (settings.gpu_multiplier or 1) if usage.coproc else capacity.cpus
            limit = daily_limit(record.quota or settings.daily_result_quota, processors)
        return Choice(
            app,
            source,
            version_id,
            usage,
            demand,
            candidate,
            program,
            record,
            flops,
            limit,
            launch is not None,
            pacing if pacing and not pacing.is_even else None,
        )

    def _keep_pace(self, candidate: Candidate, pacing: AppPacing, record: TrackRecord, share: float) -> None:
        """Among few hosts there may be no better one, so only queues are limited. An idle one gets a job."""
        host, many, shown = self.host, pacing.many_hosts, stretch(record, share, self.now)
        candidate.keep_pace(
            pacing.batches,
            caution(share) * shown,
            shown / _QUEUE_SLACK if shown > _QUEUE_SLACK else 1.0,
            doubt(record) * (1.0 + (1.0 - share) * pacing.off_penalty) if many else 0.0,
            many and not self.settings.ignore_delay_bound,
        )
        if record.succeeded_at or record.failure_rate:
            candidate.fast = is_dependable(record)
        else:
            candidate.fast = host.account.vouched or any(map(is_dependable, host.records.values()))
        candidate.proven = candidate.fast or not many or is_proven(record)
        if host.account.vouched or host.node:
            return
        if self.now < record.resume_at:
            candidate.throttled = True
        elif not (record.computed or self._reports_a_success()):
            self._put_on_trial(candidate, many)

    def _reports_a_success(self) -> bool:
        return any(not each.exit_status and each.name in self.host.running for each in self.request.reports)

    def _put_on_trial(self, candidate: Candidate, many_hosts: bool) -> None:
        """A stranger gets one task for each processor until it returns one, since it may never come back."""
        if self.trial_room is None:
            if any(record.computed or record.succeeded_at for record in self.host.records.values()):
                return
            apps, kind_of = self.catalog.apps, self.catalog.kind_of
            held = (apps.get(kind_of(task.version_id)[0]) for task in self.host.running.values())
            busy = sum(not (app and app.non_cpu_intensive) for app in held)
            self.trial_room = self.capacity.cpus + self.capacity.gpus - busy
            if not many_hosts:
                idle = sum(demand.idle for demand in self.capacity.demands.values())
                self.trial_room = max(self.trial_room, idle)
        candidate.throttled = self.trial_room <= 0

    def _holds_enough(self, version_id: int, demand: Demand) -> bool:
        """Caps an unproven host's tasks: a few such hosts could otherwise take a whole batch and vanish."""
        if self.host.account.vouched or self.host.node:
            return False
        reported = {report.name for report in self.request.reports}
        running = self.host.running.values()
        held = sum(task.version_id == version_id and task.name not in reported for task in running)
        return held >= max(UNPROVEN_TASKS, UNPROVEN_PER_PROCESSOR * demand.processors)

    def _size_class(self, demand: Demand) -> int:
        """Uses the uncapped speed, as the host sample does: a cap would put all fast hosts in one class."""
        claimed = max(self.request.host_info.p_fpops, self.capacity.speed)
        return self.catalog.host_stats.size_class(claimed * demand.availability)

    def _projected_flops(self, version_id: int, usage: Usage, record: TrackRecord) -> float:
        if record.speed_samples > _ENOUGH_HOST_SAMPLES and record.seconds_per_fpop > 0:
            return min(1 / record.seconds_per_fpop, MOST_SPEED_UP * usage.flops)
        overall = self.catalog.host_stats.version_records.get(version_id)
        if overall and overall.samples > _ENOUGH_VERSION_SAMPLES and overall.peak_ratio > 0:
            return min(usage.peak_flops / overall.peak_ratio, MOST_SPEED_UP * usage.flops)
        return usage.flops

    def _is_reliable(self, record: TrackRecord) -> bool:
        slowest = self.settings.reliable_max_avg_turnaround
        if slowest and record.turnaround_samples > _ENOUGH_HOST_SAMPLES and record.turnaround > slowest:
            return False
        return not 0 < record.quota < self.settings.daily_result_quota

    def _noisy_speed(self, choice: Choice) -> float:
        """The version's speed, with random noise while it has few samples, so that each gets tried."""
        record = choice.record
        samples = max(1, record.speed_samples)
        measured = 1 / record.seconds_per_fpop if record.seconds_per_fpop > 0 else choice.flops
        flops = ((samples - 1) * measured + choice.usage.flops) / samples
        if not record.speed_samples and record.quota == 1 and self.rng.random() < 0.99:
            flops *= 0.01  # it has only ever failed here
        return flops * max(0.1, 1 + self.settings.version_select_random_factor * self.rng.gauss() / samples)


def _is_emulated_image(version: Version, primary_platform: str) -> bool:
    """An Arm computer with Windows or macOS also takes x86 programs, but its container engine may not."""
    launch = version.definition.launch
    return bool(launch and launch.image) and "arm64" in primary_platform


def _supersedes(newer: Version | HostVersion, older: Version) -> bool:
    """The catalog keeps the version before a test version current, but for a tester it is outdated."""
    if isinstance(newer, HostVersion):
        return False
    new, old = newer.definition, older.definition
    return (new.platform, new.plan_class) == (old.platform, old.plan_class) and not new.pinned_only
