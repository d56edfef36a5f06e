"""What a host has, and how much work it asks for."""

from msgspec import Struct

from musterd.boinc.host_state import availability
from musterd.boinc.preferences import ProjectPreferences
from musterd.boinc.request import Preferences, SchedulerRequest
from musterd.clock import DAY
from musterd.dispatch.catalog import HostStats
from musterd.settings.dispatch import DispatchSettings

CPU = ""
MAX_GPUS = 64
MAX_REQUEST = 28 * DAY

_GB = 2.0**30
_UNKNOWN_RAM = 64e6


class Demand(Struct, gc=False):
    """One resource's request. It falls as tasks are added to the reply."""

    processors: int
    seconds: float
    idle: float
    delay: float
    availability: float


class Capacity(Struct, gc=False):
    demands: dict[str, Demand]
    """By `Coproc.type`, and CPU."""
    cpus: int
    gpus: int
    speed: float
    memory: float
    disk: float


def asks_for_work(request: SchedulerRequest) -> bool:
    return not request.dont_send_work and (
        request.work_req_seconds > 0
        or request.cpu_req_secs > 0
        or any(coproc.req_secs > 0 for coproc in request.coprocs)
    )


def measure_capacity(
    request: SchedulerRequest,
    preferences: Preferences,
    choices: ProjectPreferences,
    settings: DispatchSettings,
    host_stats: HostStats,
) -> Capacity:
    host = request.host_info
    cpus = host.p_ncpus
    if 0 < preferences.max_ncpus_pct < 100:
        cpus = int(cpus * preferences.max_ncpus_pct / 100)
    cpus = max(1, min(cpus, settings.max_ncpus, choices.max_cpus or cpus))

    cpu_delay = max(request.estimated_delay, 0.0)
    cpu = Demand(
        cpus,
        min(request.cpu_req_secs, MAX_REQUEST),
        request.cpu_req_instances,
        cpu_delay,
        availability(request.time_stats),
    )
    demands, gpus, by_resource = {CPU: cpu}, 0, cpu.seconds > 0
    for coproc in request.coprocs:
        if coproc.type and coproc.count > 0 and coproc.type not in demands:
            demands[coproc.type] = demand = Demand(
                min(coproc.count, MAX_GPUS),
                min(coproc.req_secs, MAX_REQUEST),
                coproc.req_instances,
                cpu_delay if coproc.estimated_delay < 0 else coproc.estimated_delay,
                availability(request.time_stats, on_gpu=True),
            )
            gpus += demand.processors
            by_resource |= demand.seconds > 0
    if not by_resource:  # a client from before requests were per resource
        cpu.seconds = min(request.work_req_seconds, MAX_REQUEST)

    memory = host.m_nbytes if host.m_nbytes > 0 else _UNKNOWN_RAM
    busy, idle = preferences.ram_max_used_busy_pct, preferences.ram_max_used_idle_pct
    if busy > 0 and idle > 0:
        memory *= min(1.0, max(busy, idle) / 100)
    speed = min(host.p_fpops, host_stats.top_speed) if host.p_fpops >= 1 else host_stats.median_speed
    return Capacity(demands, cpus, gpus, speed, memory, free_disk(request, preferences, settings))


def free_disk(request: SchedulerRequest, preferences: Preferences, settings: DispatchSettings) -> float:
    host, used = request.host_info, request.disk_usage.d_boinc_used_total
    free = host.d_free - _GB * max(preferences.disk_min_free_gb, settings.default_disk_min_free_gb)
    if used > 0 and preferences.disk_max_used_pct > 0:
        free = min(free, host.d_total * preferences.disk_max_used_pct / 100 - used)
    if used > 0 and preferences.disk_max_used_gb > 0:
        free = min(free, _GB * preferences.disk_max_used_gb - used)
    return max(free, 0.0)
