"""The Prometheus metrics. Their names and labels are promised to users."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from msgspec.structs import asdict
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from musterd.db.cached_results import Snapshot
from musterd.model.tasks import WorkKind
from musterd.monitoring.snapshots import Jobs, Loads, People
from musterd.scheduler import meter
from musterd.web.live_state import Live
from musterd_ext.lanes import view_lanes
from musterd_ext.slots import SlotArray

_STEPS = {
    WorkKind.VALIDATE: "validate",
    WorkKind.ASSIMILATE: "assimilate",
    WorkKind.DELETE_FILES: "tidy",
    WorkKind.COLLECT_INPUTS: "collect",
}


@dataclass(frozen=True)
class Scrape(Collector):
    live: Live
    now: float
    database_up: bool
    jobs: Snapshot[Jobs] | None = None
    loads: Snapshot[Loads] | None = None
    people: Snapshot[People] | None = None
    storage_faults: int = 0

    def collect(self) -> Iterator[Metric]:
        yield from _requests(self.live.counters.totals())
        yield from _slots(self.live.slots)
        yield _gauge("database_up", "Whether the database answered this scrape.", self.database_up)
        if self.database_up:
            yield _gauge("storage_faults", "Machines that cannot store uploads.", self.storage_faults)
        if self.jobs:
            yield from _jobs(self.jobs.value)
        if self.loads:
            yield from _loads(self.loads.value)
        if self.people:
            yield from _people(self.people.value)
        snapshots = {"jobs": self.jobs, "loads": self.loads, "people": self.people}
        ages = {
            name: max(self.now - snapshot.taken_at, 0) for name, snapshot in snapshots.items() if snapshot
        }
        yield _gauges("survey_age_seconds", "Since the database's rows were counted.", "topic", ages)


def _metric(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"musterd_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


_counters, _gauges = partial(_metric, CounterMetricFamily), partial(_metric, GaugeMetricFamily)


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"musterd_{name}", text, value)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"musterd_{name}", text, value)


def _requests(totals: Sequence[int]) -> Iterator[Metric]:
    answers = {answer.name.lower(): totals[answer] for answer in meter.Answer}
    causes = {cause.name.lower(): count for cause, count in meter.causes(totals).items()}
    yield _counters("requests", "Scheduler requests, by how they were answered.", "answer", answers)
    yield _counter("tasks_sent", "Tasks sent to hosts, lost ones sent again included.", totals[meter.TASKS])
    yield _counter("reports_acknowledged", "Reports of tasks that were acknowledged.", totals[meter.ACKS])
    yield _counters("nothing_sent", "Replies without a task, by their first reason.", "reason", causes)
    yield _counter("claims_refused", "Chosen jobs that had gone elsewhere.", totals[meter.REFUSED_CLAIMS])
    yield _counter("request_batches", "Batches of requests taken to the database.", totals[meter.BATCHES])
    yield _counter("batched_requests", "Requests in those batches.", totals[meter.BATCHED])
    bounds = [*map(str, meter.LATENCY_BOUNDS), "+Inf"]
    yield HistogramMetricFamily(
        "musterd_request_duration_seconds",
        "From reading a scheduler request to sending its reply.",
        list(zip(bounds, accumulate(meter.latency_buckets(totals)), strict=True)),
        totals[meter.MICROSECONDS] / 1e6,
    )


def _slots(slots: SlotArray) -> Iterator[Metric]:
    lanes = view_lanes(slots)
    ready, claimed = sum(lane.ready for lane in lanes), sum(lane.claimed for lane in lanes)
    states = {"ready": ready, "claimed": claimed, "free": max(slots.capacity - ready - claimed, 0)}
    yield _gauges("slots", "Slots of this machine's array.", "state", states)
    yield _gauge("lanes", "Kinds of waiting work in the array.", len(lanes))
    if slots.queues_scanned_at > 0:
        age = time.monotonic() - slots.queues_scanned_at
        yield _gauge("feeder_age_seconds", "Since the feeder last looked at the queues.", age)


def _jobs(jobs: Jobs) -> Iterator[Metric]:
    work_items = {_STEPS[kind]: count for kind, count in jobs.work_items.items()}
    failing = sum(failure.jobs for failure in jobs.troubles)
    yield _gauges("jobs", "Jobs by state, as `musterd status` counts them.", "state", asdict(jobs.counts))
    yield _gauge("backend_inbox_tasks", "Ended tasks that the backend has yet to deal with.", jobs.inbox)
    yield _gauge("backend_lag_seconds", "The age of the oldest of those.", jobs.inbox_seconds)
    yield _gauges("backend_chores", "Jobs that wait for a step of the backend.", "step", work_items)
    yield _gauge("backend_failing_jobs", "Jobs on which a validator or assimilator fails.", failing)


def _loads(loads: Loads) -> Iterator[Metric]:
    for label, groups in ("app", loads.apps), ("queue", loads.queues):
        family = GaugeMetricFamily(
            f"musterd_{label}_tasks", f"Unsent and running tasks by {label}.", labels=[label, "state"]
        )
        for name, load in groups.items():
            family.add_metric([name, "unsent"], load.unsent)
            family.add_metric([name, "running"], load.running)
        yield family


def _people(people: People) -> Iterator[Metric]:
    yield _gauge("users", "Accounts.", people.users.total)
    yield _gauge("hosts", "Hosts that have ever attached.", people.hosts.total)
    yield _gauge("active_hosts", "Hosts that called in the last 24 hours.", people.active_hosts)
