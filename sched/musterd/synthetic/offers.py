"""Links the tasks in a reply to their jobs and app versions, and tells which a host cannot run."""

import hashlib
from enum import IntEnum
from functools import lru_cache
from random import Random

from msgspec import Struct

from musterd.boinc.request import HostVersion, Report, ReportedFile
from musterd.synthetic.fleet import Group, Machine
from musterd.synthetic.replies import Result, SchedulerReply, VersionInfo, Workunit

COMPUTE_ERROR, UPLOADED, ABORTED = 3, 5, 6
"""The states in which tasks are reported."""

VersionKey = tuple[str, str, int, str]
"""App, platform, version number and plan class."""


class Fate(IntEnum):
    HONEST = 0
    FAILED = 1
    FORGED = 2
    ABORTED = 3
    HOARDED = 4


class Offer(Struct, gc=False):
    """A task that the host can run, and what it will make of it."""

    result: Result
    workunit: Workunit
    version: VersionInfo
    key: VersionKey
    fate: Fate


class Refusal(Struct, gc=False):
    name: str
    reason: str


def key_of(version: VersionInfo) -> VersionKey:
    return version.app_name, version.platform, version.version_num, version.plan_class


class KnownVersions:
    """The app versions that a host has. It never changes, so hosts with the same versions share one."""

    __slots__ = ("_larger", "described", "index", "machine", "versions")

    def __init__(self, machine: Machine, versions: dict[VersionKey, VersionInfo]) -> None:
        self.machine = machine
        self.versions = versions
        self.described = tuple(map(_described, versions.values()))
        self.index = {key: index for index, key in enumerate(versions)}
        self._larger: dict[VersionKey, KnownVersions] = {}

    def adding(self, key: VersionKey, version: VersionInfo) -> "KnownVersions":
        if key not in self._larger:
            self._larger[key] = KnownVersions(self.machine, {**self.versions, key: version})
        return self._larger[key]


@lru_cache(maxsize=8192)
def first_versions(machine: Machine) -> KnownVersions:
    """Empty, unless the host brings its own programs."""
    own = (
        VersionInfo(app_name=app, version_num=100, platform=machine.platforms[0], flops=machine.info.p_fpops)
        for app in machine.group.anonymous
    )
    return KnownVersions(machine, {key_of(version): version for version in own})


def _described(version: VersionInfo) -> HostVersion:
    return HostVersion(
        app_name=version.app_name,
        version_num=version.version_num,
        platform=version.platform,
        plan_class=version.plan_class,
        avg_ncpus=version.avg_ncpus,
        flops=version.flops,
        coproc_type=version.coproc.type if version.coproc else "",
        coproc_count=version.coproc.count if version.coproc else 0.0,
    )


def read_offers(
    reply: SchedulerReply, known_versions: KnownVersions, random: Random
) -> tuple[KnownVersions, list[Offer], list[Refusal]]:
    machine = known_versions.machine
    group = machine.group
    spoiled = group.fail + group.cheat + group.abort + group.hoard
    sent_versions = {key_of(version): version for version in reply.versions}
    workunits = {workunit.name: workunit for workunit in reply.workunits}
    offers, refusals = [], []
    for result in reply.results:
        workunit = workunits.get(result.wu_name)
        if workunit is None:
            refusals.append(Refusal(result.name, "its workunit is not in the reply"))
            continue
        key = workunit.app_name, result.platform, result.version_num, result.plan_class
        version = sent_versions.get(key) or known_versions.versions.get(key)
        if version is None:
            refusals.append(Refusal(result.name, "no app version matches it"))
        elif obstacle := _obstacle(machine, workunit, version):
            refusals.append(Refusal(result.name, obstacle))
        else:
            if key not in known_versions.versions:
                known_versions = known_versions.adding(key, version)
            luck = random.random()
            fate = Fate.HONEST if luck >= spoiled else _bad_fate(group, luck)
            offers.append(Offer(result, workunit, version, key, fate))
    return known_versions, offers, refusals


def _bad_fate(group: Group, luck: float) -> Fate:
    if luck < group.fail + group.cheat:
        return Fate.FAILED if luck < group.fail else Fate.FORGED
    return Fate.ABORTED if luck < group.fail + group.cheat + group.abort else Fate.HOARDED


def _obstacle(machine: Machine, workunit: Workunit, version: VersionInfo) -> str:
    if version.platform not in machine.platforms:
        return "it is for another platform"
    if workunit.rsc_memory_bound > machine.usable_memory:
        return "it needs more memory than the host has"
    if workunit.rsc_disk_bound > machine.info.d_free:
        return "it needs more disk than the host has"
    if version.coproc and version.coproc.count > 0:
        card = machine.card
        if card is None or card.type != version.coproc.type or version.coproc.count > card.count:
            return "it needs a GPU that the host lacks"
    return ""


class Output(Struct, frozen=True):
    """The content of every output file: the same for all honest hosts, and its own for each cheat or ring."""

    nbytes: int = 16
    forger: int = 0
    job: bytes = b""

    def chunks(self) -> list[bytes]:
        mark = b"%d%b" % (self.forger, self.job)
        return [mark[: self.nbytes], bytes(max(0, self.nbytes - len(mark)))]

    def forged_by(self, serial: int) -> "Output":
        return Output(self.nbytes, serial + 1)

    def of_job(self, workunit: str) -> "Output":
        return Output(self.nbytes, job=hashlib.blake2b(workunit.encode(), digest_size=8).digest())


@lru_cache(maxsize=100_000)
def md5_of(output: Output) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in output.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def final_report(name: str, seconds: float, files: tuple[str, ...], output: Output | None) -> Report:
    """The report of a task that ran to its end. No output means that it failed."""
    if output is None:
        return Report(name, COMPUTE_ERROR, 1, seconds, seconds, "synthetic host: planned failure")
    uploaded = tuple([ReportedFile(file, float(output.nbytes), md5_of(output)) for file in files])
    return Report(name, UPLOADED, 0, seconds, seconds, "synthetic host: done", uploaded)
