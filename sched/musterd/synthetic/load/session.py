"""A whole load test: warm-up, the measured part, wind-down, and the figures that come of them."""

from math import sqrt

from msgspec import Struct
from msgspec.structs import asdict, replace

from musterd.errors import MusterdError
from musterd.synthetic.load.plan import Pace, Phase, Plan
from musterd.synthetic.load.shard_pool import PhaseResult, ShardPool, Watcher
from musterd.synthetic.load.tally import Counts, Tally, repeated_names, total

SETTLING_SECONDS = 120.0
"""The longest that the warm-up may take, and the wind-down too, unless the hosts are many."""
_SLOWEST_REGISTRATION = 200  # hosts a second
RAMP_STEPS = 10
_SETTLING_CONCURRENCY = 32
_TOLERATED_FAILURES = 0.001
PERCENTILES = (50, 75, 90, 95, 99, 99.9, 99.99, 100)


class Point(Struct):
    seconds: float
    rpc_per_s: float
    tasks_per_s: float
    failures_per_s: float
    p50_ms: float | None
    p99_ms: float | None


class Step(Struct):
    rate: float
    rpc_per_s: float
    p99_ms: float | None
    failures: int
    passed: bool


class Recovery(Struct):
    """How a stampede went: the hosts served, and the seconds until half and all of them were."""

    served: int
    half_seconds: float | None
    all_seconds: float | None


class LoadResult(Counts, kw_only=True, gc=True):
    """Counts cover the whole run. Rates and latencies cover the measured part."""

    duplicates: int
    url: str
    mode: str
    workload: str
    hosts: int
    registered: int
    seconds: float
    rpc_per_s: float
    tasks_per_s: float
    acked_per_s: float
    latency_ms: dict[str, float | None]
    tester_cpu_us_per_rpc: float
    notes: dict[str, int]
    timeline: list[Point]
    p99_bound_ms: float | None = None
    highest_rate: float | None = None
    ramp: list[Step] | None = None
    stampede: Recovery | None = None

    @property
    def faults(self) -> dict[str, int]:
        """The counts that a correct server leaves at zero."""
        return {
            "errors": self.errors,
            "duplicate tasks": self.duplicates,
            "missing acknowledgements": self.missing_acks,
            "stray acknowledgements": self.stray_acks,
            "tasks that the host cannot run": self.unrunnable,
            "changed host ids": self.hostid_changes,
        }


def load_test(
    plan: Plan, phase: Phase, p99_bound_ms: float | None = None, watch: Watcher = lambda result: None
) -> LoadResult:
    """With a bound, `phase` is split into the steps of a ramp that starts at its rate."""
    settling_seconds = max(SETTLING_SECONDS, plan.hosts / _SLOWEST_REGISTRATION)
    settling = Phase(pace=Pace.WARM_UP, seconds=settling_seconds, concurrency=_SETTLING_CONCURRENCY)
    with ShardPool(plan) as shard_pool:
        warm_up = shard_pool.run(settling, watch)
        if not (registered := shard_pool.registered()):
            notes = total(warm_up.ticks).notes
            cause = max(notes, key=notes.__getitem__, default="its replies have no host id")
            raise MusterdError(f"{shard_pool.scheduler_url} registered no host ({cause})")
        if p99_bound_ms is None:
            measured = [shard_pool.run(phase, watch)]
        else:
            measured = _ramp(shard_pool, phase, p99_bound_ms, watch)
        wind_down = shard_pool.run(replace(settling, pace=Pace.WIND_DOWN), watch)
        everything = total(tick for result in (warm_up, *measured, wind_down) for tick in result.ticks)
        duplicates = 0
        for name, excess in repeated_names(shard_pool.registries()):
            if duplicates < 5:
                everything.notes[f"duplicate: {name}"] = excess
            duplicates += excess
    findings = _findings(plan, everything, measured, registered, duplicates)
    if p99_bound_ms is not None:
        findings.mode, findings.p99_bound_ms = "ramp", p99_bound_ms
        findings.ramp = [_step(result, p99_bound_ms) for result in measured]
        findings.highest_rate = max((step.rate for step in findings.ramp if step.passed), default=0.0)
    elif phase.pace is Pace.STAMPEDE:
        findings.stampede = _recovery(measured[0], plan.hosts)
    return findings


def _ramp(shard_pool: ShardPool, phase: Phase, bound_ms: float, watch: Watcher) -> list[PhaseResult]:
    """Doubles the rate until a step fails, then bisects to find the limit."""
    results: list[PhaseResult] = []
    rate, good, bad = phase.rate, 0.0, 0.0
    while len(results) < RAMP_STEPS and sum(result.seconds for result in results) < 2 * phase.seconds:
        results.append(shard_pool.run(replace(phase, rate=rate, seconds=phase.seconds / RAMP_STEPS), watch))
        if _step(results[-1], bound_ms).passed:
            good = rate
        else:
            bad = rate
        rate = float(f"{sqrt(good * bad) if good and bad else 2 * good or bad / 2:.3g}")
    return results


def _failures(counts: Counts) -> int:
    return counts.errors + counts.refused


def _step(result: PhaseResult, bound_ms: float) -> Step:
    tally = total(result.ticks)
    p99, failures = tally.latencies.percentile_ms(99), _failures(tally.counts)
    passed = p99 is not None and p99 <= bound_ms and failures <= _TOLERATED_FAILURES * tally.counts.rpcs
    return Step(result.phase.rate, round(tally.counts.rpcs / _length(result), 1), p99, failures, passed)


def _length(result: PhaseResult) -> float:
    """An open loop is over at its last answer, which can come before its time is up."""
    return max(result.seconds, result.phase.seconds if result.phase.pace is Pace.OPEN else 1e-3)


def _recovery(result: PhaseResult, hosts: int) -> Recovery:
    recovery = Recovery(0, None, None)
    for number, tick in enumerate(result.ticks, 1):
        recovery.served += tick.counts.rpcs - tick.counts.refused - tick.counts.lost_replies
        elapsed = round(min(number * result.phase.tick, result.seconds), 2)
        if recovery.half_seconds is None and 2 * recovery.served >= hosts:
            recovery.half_seconds = elapsed
        if recovery.all_seconds is None and recovery.served >= hosts:
            recovery.all_seconds = elapsed
    return recovery


def _timeline(results: list[PhaseResult]) -> list[Point]:
    points, start = [], 0.0
    for result in results:
        for number, tick in enumerate(result.ticks):
            begun = number * result.phase.tick
            length = min(result.phase.tick, result.seconds - begun)
            if number == 0 or length > result.phase.tick / 2:  # a sliver at the end is only noise
                counts, latencies = tick.counts, tick.latencies
                rates = [round(n / length, 1) for n in (counts.rpcs, counts.tasks, _failures(counts))]
                time = round(start + begun + length, 2)
                p50, p99 = latencies.percentile_ms(50), latencies.percentile_ms(99)
                points.append(Point(time, rates[0], rates[1], rates[2], p50, p99))
        start += result.seconds
    return points


def _findings(
    plan: Plan, everything: Tally, measured: list[PhaseResult], registered: int, duplicates: int
) -> LoadResult:
    tally = total(tick for result in measured for tick in result.ticks)
    counts, seconds = tally.counts, sum(map(_length, measured))
    return LoadResult(
        **asdict(everything.counts),
        duplicates=duplicates,
        url=plan.url,
        mode=measured[0].phase.pace,
        workload=plan.workload,
        hosts=plan.hosts,
        registered=registered,
        seconds=round(seconds, 2),
        rpc_per_s=round(counts.rpcs / seconds, 1),
        tasks_per_s=round(counts.tasks / seconds, 1),
        acked_per_s=round(counts.acked / seconds, 1),
        latency_ms={"max" if p == 100 else f"p{p}": tally.latencies.percentile_ms(p) for p in PERCENTILES},
        tester_cpu_us_per_rpc=round(1e6 * tally.cpu_seconds / max(counts.rpcs + counts.errors, 1), 1),
        notes=dict(sorted(everything.notes.items(), key=lambda note: -note[1])),
        timeline=_timeline(measured),
    )
