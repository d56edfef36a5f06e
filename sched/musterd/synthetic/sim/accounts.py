"""What each owner runs and has used, for the queue policy."""

from collections import Counter

from musterd.dispatch.feeder_state import JobClass
from musterd.queues.admission import REFERENCE_FLOPS
from musterd.queues.model import Queue, Running
from musterd.queues.offers import Conditions
from musterd.queues.policy import Policy
from musterd.queues.shares import Usage
from musterd.queues.turns import Record


class Accounts:
    def __init__(self, policy: Policy, queues: list[Queue], now: float) -> None:
        self.policy = policy
        self.running: Counter[JobClass] = Counter()
        """Tasks that are out and not overdue."""
        self.seconds: Counter[str] = Counter()
        """By owner, without decay."""
        self._queues = queues
        self._used, self._declared = Usage(now), Usage(now)

    def charge(self, job_class: JobClass, seconds: float) -> None:
        self.seconds[job_class.owner] += round(seconds)
        self._used.charge(job_class.owner, seconds)
        self._declared.charge(job_class.owner, job_class.easiest.fpops / REFERENCE_FLOPS)

    def conditions(self, now: float) -> Conditions:
        for usage in self._used, self._declared:
            usage.decay(now, self.policy.half_life)
        declared = self._declared.seconds
        return Conditions(
            now=now,
            policy=self.policy,
            queues=self._queues,
            running=[
                Running(job_class.queue, job_class.owner, tasks, tasks * job_class.easiest.memory, tasks)
                for job_class, tasks in self.running.items()
            ],
            records={owner: Record(used, declared[owner]) for owner, used in self._used.seconds.items()},
        )
