"""Fleets: the groups in a fleet file, and the machines drawn from them."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from pathlib import Path
from random import Random
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from musterd.boinc.request import (
    Coproc,
    DiskUsage,
    HostInfo,
    NetStats,
    Preferences,
    SchedulerRequest,
    TimeStats,
)
from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.settings.kinds import Fraction
from musterd.synthetic.descriptions import read_description
from musterd.synthetic.hardware import CARDS, GB, PROCESSORS, SYSTEMS

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}

MODELS_PER_GROUP = 64
"""Hosts share their machine descriptions, which keeps a large fleet small in memory."""

T = TypeVar("T")
# Not tuple[T, T]: in a union with a bounded number, msgspec misreads the bounds.
Range = Annotated[tuple[T, ...], Meta(min_length=2, max_length=2)]
Cores = Annotated[int, Meta(ge=1, le=1024)]
Size = Annotated[float, Meta(gt=0, le=1e6)]
Hours = Annotated[float, Meta(ge=0, le=240)]
SetSize = Annotated[int, Meta(ge=1, le=10**6)]
Availability = Annotated[float, Meta(ge=0.01, le=1)]


class Group(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Hosts of one kind. Where a pair is allowed, it is the range that values are drawn from."""

    name: str = ""
    weight: Size = 1.0
    os: str = "linux"
    cpu: str = ""
    cpus: Cores | Range[Cores] = 4
    gflops: Size | Range[Size] = 4.0
    memory_gb: Size | Range[Size] = 16.0
    disk_gb: Size | Range[Size] = 200.0
    download_mbit: Size | Range[Size] = 50.0
    gpu: str = ""
    gpus: Annotated[int, Meta(ge=1, le=64)] = 1
    availability: Availability | Range[Availability] = 1.0
    buffer_hours: Hours | Range[Hours] = 2.4
    extra_buffer_hours: Hours | Range[Hours] = 12.0
    client: Annotated[str, Meta(pattern=r"^[7-9]\.\d\d?\.\d\d?$")] = "8.0.2"
    anonymous: tuple[Annotated[str, Meta(pattern=r"^[\w.+-]{1,200}$")], ...] = ()
    other_projects: Annotated[int, Meta(ge=0, le=20)] = 0
    max_tasks_reported: Annotated[int, Meta(ge=0, le=10**6)] = 0
    trickle_hours: Hours = 0.0
    fail: Fraction = 0.0
    cheat: Fraction = 0.0
    abort: Fraction = 0.0
    hoard: Fraction = 0.0
    honest_tasks: Annotated[int, Meta(ge=0, le=10**6)] = 0
    """A host does so many tasks well before it fails, cheats, aborts or hoards."""
    ring: SetSize = 1
    """So many hosts, each under its own account, give the same wrong answers."""
    clones: SetSize = 1
    """So many hosts are copies of one machine."""
    call_seconds: Annotated[float, Meta(ge=0, le=DAY)] = 0.0
    """Unless 0, a host spends no time on a task that it spoils, never backs off, and calls this often."""
    vanish: Annotated[float, Meta(ge=0, le=0.9)] = 0.0  # at 1, no host would live to let time pass
    lose_replies: Fraction = 0.0

    def __post_init__(self) -> None:
        _check_choice("os", self.os, SYSTEMS)
        _check_choice("cpu", self.cpu or "amd", PROCESSORS)
        _check_choice("gpu", self.gpu or "amd", CARDS)
        if 0 < self.trickle_hours < 0.01:
            raise ValueError("trickle_hours must be 0, or at least 0.01")
        if 0 < self.call_seconds < 5:
            raise ValueError("call_seconds must be 0, or at least 5")
        if fsum((self.fail, self.cheat, self.abort, self.hoard)) > 1:
            raise ValueError("fail and cheat, with abort and hoard, add up to more than 1")
        if self.ring > 1 and not self.cheat:
            raise ValueError("a ring shares its wrong answers, so give cheat too")
        if self.ring > 1 and self.clones > 1:
            raise ValueError("clones share one account and a ring does not: give ring or clones")

    @property
    def set_size(self) -> int:
        return max(self.ring, self.clones)

    @property
    def needs_model_client(self) -> bool:
        """Whether its hosts do what only the model client can."""
        return bool(self.abort or self.hoard or self.honest_tasks or self.call_seconds or self.set_size > 1)

    @property
    def is_honest(self) -> bool:
        """Whether its hosts return correct results, so that an operator would trust them."""
        return not (self.cheat or self.needs_model_client) and self.fail < 0.5


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value.lower() not in choices:
        raise ValueError(f"{name} cannot be {value!r}; use one of {', '.join(choices)}")


@dataclass(frozen=True, eq=False)
class Machine:
    """What does not change about a host. Its identity is not here, so that hosts can share one."""

    group: Group
    info: HostInfo
    card: Coproc | None
    time_stats: TimeStats
    net_stats: NetStats
    buffer: float
    extra_buffer: float

    @cached_property
    def platforms(self) -> tuple[str, ...]:
        return SYSTEMS[self.group.os.lower()].platforms

    @cached_property
    def usable_memory(self) -> float:
        return 0.9 * self.info.m_nbytes

    @cached_property
    def blank_request(self) -> SchedulerRequest:
        """A request that names no host and asks for nothing. Copy it with `replace`."""
        major, minor, release = map(int, self.group.client.split("."))
        return SchedulerRequest(
            major_version=major,
            minor_version=minor,
            release=release,
            platform_name="anonymous" if self.group.anonymous else self.platforms[0],
            alt_platforms=() if self.group.anonymous else self.platforms[1:],
            client_cap_plan_class=True,
            working_preferences=Preferences(
                disk_max_used_pct=90.0,
                disk_min_free_gb=1.0,
                work_buf_min_days=self.buffer / DAY,
                ram_max_used_busy_pct=50.0,
                ram_max_used_idle_pct=90.0,
                max_ncpus_pct=100.0,
            ),
            time_stats=self.time_stats,
            net_stats=self.net_stats,
            disk_usage=DiskUsage(d_boinc_used_total=2.0**26),
            host_info=self.info,
            coprocs=(self.card,) if self.card else (),
            held=(),
        )

    def identified(self, cpid: str) -> HostInfo:
        return replace(self.info, host_cpid=cpid, domain_name=f"host-{cpid[:12]}")


class Fleet(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    seed: int = 1
    include: str = ""
    """A preset, whose groups `load_fleet` puts before these."""
    groups: Annotated[tuple[Group, ...], Meta(min_length=1, max_length=100)] = field(name="group")

    def __post_init__(self) -> None:
        if self.include:
            _check_choice("include", self.include, PRESETS)

    def machines(self, count: int) -> list[Machine]:
        """The machine of each host. A larger fleet starts with the hosts of a smaller one."""
        random = Random(self.seed)
        models = []
        for group in self.groups:
            if any(isinstance(value, tuple) for value in astuple(replace(group, anonymous=()))):
                models += [_draw(group, random) for _ in range(MODELS_PER_GROUP)]
            else:
                models += [_draw(group, random)] * MODELS_PER_GROUP
        machines = random.choices(models, [model.group.weight for model in models], k=count)
        for serial, first in first_of_sets(machines).items():
            if machines[serial].group.clones > 1:
                machines[serial] = machines[first]
        return machines


def first_of_sets(machines: Sequence[Machine]) -> dict[int, int]:
    """For each host in a ring or a set of clones, the first host of that set. Both are places in the list."""
    members: dict[Group, list[int]] = {}
    for serial, machine in enumerate(machines):
        if machine.group.set_size > 1:
            members.setdefault(machine.group, []).append(serial)
    return {
        serial: serials[place - place % group.set_size]
        for group, serials in members.items()
        for place, serial in enumerate(serials)
    }


def honest_hosts(machines: Sequence[Machine], count: int) -> set[int]:
    """The indexes of the first `count` hosts that an operator would trust."""
    honest = [serial for serial, machine in enumerate(machines) if machine.group.is_honest]
    if len(honest) < count:
        raise MusterdError(f"only {len(honest):,} of the hosts are sound enough to vouch for, not {count:,}")
    return set(honest[:count])


def load_fleet(name: str) -> Fleet:
    """A preset by its name, or a fleet file by its path."""
    path = PRESETS.get(name.lower(), Path(name))
    if not path.is_file():
        raise MusterdError(f"{name} is neither a fleet file nor a preset ({', '.join(PRESETS)})")
    fleet = read_description(path, Fleet)
    included = load_fleet(fleet.include).groups if fleet.include else ()
    return replace(fleet, include="", groups=included + fleet.groups)


def host_cpid(site: str, serial: int) -> str:
    """A host's cross-project id: a hash of its MAC address and its data folder, for which `site` stands."""
    mac = (0x02 << 40 | serial).to_bytes(6).hex(":")
    return hashlib.md5(f"{mac}{site}".encode(), usedforsecurity=False).hexdigest()


def _draw(group: Group, random: Random) -> Machine:
    def pick(value: float | tuple[float, ...]) -> float:
        return random.uniform(*value) if isinstance(value, tuple) else value

    system = SYSTEMS[group.os.lower()]
    processor = PROCESSORS[group.cpu.lower() or system.usual_cpu]
    flops, disk, bandwidth = pick(group.gflops) * 1e9, pick(group.disk_gb) * GB, pick(group.download_mbit)
    info = HostInfo(
        ip_addr="192.168.1.10",
        p_ncpus=round(pick(group.cpus)),
        p_vendor=processor.vendor,
        p_model=processor.model,
        p_features=processor.features,
        p_fpops=flops,
        p_iops=3 * flops,
        m_nbytes=pick(group.memory_gb) * GB,
        m_swap=2 * GB,
        d_total=2 * disk,
        d_free=disk,
        os_name=system.name,
        os_version=system.version,
    )
    return Machine(
        group=group,
        info=info,
        card=replace(CARDS[group.gpu.lower()], count=group.gpus) if group.gpu else None,
        time_stats=TimeStats(on_frac=pick(group.availability), active_frac=1.0, gpu_active_frac=1.0),
        net_stats=NetStats(bwup=bandwidth * 1e6 / 32, bwdown=bandwidth * 1e6 / 8),
        buffer=pick(group.buffer_hours) * HOUR,
        extra_buffer=pick(group.extra_buffer_hours) * HOUR,
    )
