"""The scan, its checks and its scores in plain Python, and the jobs to try them on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from musterd_ext.checks import Refusal


class Traits(NamedTuple):
    app_id: int = 1
    version_id: int = 0
    version_num: int = 0
    hr_class: int = 0
    stage: int = 0
    size_class: int = -1
    keywords: tuple = ()
    outputs: bool = False


@dataclass(frozen=True)
class Job:
    id: int
    traits: Traits = Traits()  # noqa: RUF009
    batch_id: int = 1
    priority: int = 0
    memory: float = 0
    disk: float = 0
    bandwidth: float = 0
    fpops: float = 0
    deadline: float = 1e9
    barred: tuple = ()

    def __getattr__(self, name):
        return getattr(self.traits, name)

    def entry(self, rank=None, padding=0):
        return self, self.id if rank is None else rank, 0, b"%d" % self.id + b" " * padding


def easiest(jobs):
    least = {
        name: min(getattr(job, name) for job in jobs) for name in ("memory", "disk", "bandwidth", "fpops")
    }
    return Job(0, deadline=max(job.deadline for job in jobs), **least)


def refusal(host, candidate, job):
    """`host` and `candidate` are the arguments of Requester and Candidate, with its other attributes."""
    pinned = job.version_id or job.version_num
    reserved = host.reliable_priority and job.priority >= host.reliable_priority
    first_job, last_job, first_batch, last_batch = candidate.job_range or (0, 2**62, 0, 2**62)
    batches, caution, for_queue, doubt, even_if_idle = getattr(candidate, "pace", ([], 1, 1, 1, False))
    scales = [each[1] for each in batches]
    unplanned = 0, 1, 0, 0, math.inf, False
    _, scale, pace, factor, spare, careful = next((b for b in batches if b[0] == job.batch_id), unplanned)
    is_choosy = (candidate.delay or even_if_idle) and spare < math.inf and job.stage != 5

    def turnaround(scale):
        return for_queue * candidate.delay + caution * scale * job.fpops * candidate.seconds_per_fpop

    rules = [
        (job.version_id not in (0, candidate.version_id), Refusal.PINNED_VERSION),
        (job.version_num not in (0, candidate.version_num), Refusal.PINNED_VERSION),
        (candidate.pinned_only and not pinned, Refusal.PINNED_VERSION),
        (candidate.hr_class and job.hr_class not in (0, candidate.hr_class), Refusal.HR_CLASS),
        (job.stage == 3 and not candidate.fast, Refusal.NOT_RELIABLE),
        (job.stage == 4 and not candidate.trusted, Refusal.NOT_RELIABLE),
        (job.stage != 5 and candidate.throttled, Refusal.THROTTLED),
        (host.keywords_no & set(job.keywords), Refusal.KEYWORD),
        (job.outputs and not host.may_upload, Refusal.STORAGE),
        (reserved and not candidate.reliable, Refusal.NOT_RELIABLE),
        (job.memory > candidate.memory, Refusal.MEMORY),
        (job.disk > host.disk, Refusal.DISK),
        (host.bandwidth and job.bandwidth > host.bandwidth, Refusal.BANDWIDTH),
        (candidate.delay and turnaround(min([1, *scales])) > job.deadline, Refusal.DEADLINE),
        (host.bar in job.barred, Refusal.HAS_REPLICA),
        (-host.host_id in job.barred, Refusal.FAILED_HERE),
        (
            not (first_job <= job.id <= last_job and first_batch <= job.batch_id <= last_batch),
            Refusal.JOB_RANGE,
        ),
        (candidate.delay and turnaround(scale) > job.deadline, Refusal.DEADLINE),
        (
            is_choosy and turnaround(scale) > job.deadline >= job.fpops * pace * min(caution, 1.4),
            Refusal.DEADLINE,
        ),
        (is_choosy and job.stage == 2 and careful and not candidate.proven, Refusal.TOO_SLOW),
        (
            is_choosy
            and (turnaround(scale) * doubt if doubt else candidate.delay) > factor * job.fpops * pace + spare,
            Refusal.TOO_SLOW,
        ),
    ]
    return next((reason for broken, reason in rules if broken), Refusal.NONE)


def score(weights, host, candidate, job):
    total = candidate.score + weights["priority"] * job.priority
    total += weights["keyword"] * len(host.keywords_yes & set(job.keywords))
    if job.stage:
        total += weights["started"]
    if candidate.reliable and (
        job.stage >= 2 or (host.reliable_priority and job.priority >= host.reliable_priority)
    ):
        total += weights["reliable"]
    if job.size_class >= 0 and candidate.size_class >= 0:
        order = (job.size_class > candidate.size_class) - (job.size_class < candidate.size_class)
        total += weights[["size_equal", "size_larger", "size_smaller"][order]]
    return total


def in_order(weights, host, candidates, ranks):
    """(candidate's index, job) for each job that the host can run, best first. `ranks` is by job."""
    pairs = [
        ((score(weights, host, candidate, job), job.priority, -rank, -index), index, job)
        for index, candidate in enumerate(candidates)
        for job, rank in ranks.items()
        if job.app_id == candidate.app_id and not refusal(host, candidate, job)
    ]
    return [pair[1:] for pair in sorted(pairs, key=lambda pair: pair[0], reverse=True)]
