"""Runs one cycle on jobs written down briefly."""

import itertools

from musterd.queues.calendar import Calendar
from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.files import parse_resource_group, parse_sched_config
from musterd.queues.model import Queue, QueuedJob
from musterd.queues.policy import make_policy
from musterd.settings.loader import load_settings

NOW = 1_800_000_000.0
_ids = itertools.count(1)


def job(name, queue="A", **fields):
    return QueuedJob(id=next(_ids), name=name, queue=queue, **{"submitted_at": NOW} | fields)


def policy(config="", *overrides, groups="", windows=()):
    """`config` is a sched_config with semicolons for line ends, so options are off unless named."""
    return make_policy(
        load_settings(None, overrides).queues,
        parse_sched_config(config.replace(";", "\n"), "sched_config"),
        parse_resource_group(groups.replace(";", "\n"), "resource_group"),
        Calendar(windows=tuple(windows)),
    )


class Cycle:
    """Its results go by the jobs' names."""

    def __init__(self, policy, jobs, queues=None, now=NOW, **snapshot):
        queues = queues or [Queue(name=name) for name in dict.fromkeys(job.queue for job in jobs)]
        decisions = run_cycle(policy, Snapshot(now=now, queues=queues, waiting=jobs, **snapshot))
        names = {job.id: job.name for job in jobs}
        self.order = " ".join(start.job.name for start in decisions.starts)
        self.nodes = " ".join("+".join(start.nodes) for start in decisions.starts)
        self.waiting = {names[job_id]: reason for job_id, reason in decisions.waiting.items()}
        self.failed = {names[job_id]: reason for job_id, reason in decisions.failed.items()}
        self.position = decisions.node_position
        assert len(decisions.starts) + len(self.waiting) + len(self.failed) == len(jobs)
