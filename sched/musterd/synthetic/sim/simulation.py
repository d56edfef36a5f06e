"""Runs a fleet against a simulated project, and sums up how it went."""

import gc
import heapq
from collections.abc import Callable
from math import ceil, inf
from random import Random
from statistics import fmean

from msgspec import Struct

from musterd.clock import DAY, HOUR
from musterd.queues.policy import Policy
from musterd.settings import Settings
from musterd.synthetic.attachment import CPU, GPU
from musterd.synthetic.client import Call, Client
from musterd.synthetic.fleet import Fleet, Machine, first_of_sets, honest_hosts, host_cpid
from musterd.synthetic.offers import Offer, Output
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.sim.backlog import Batch
from musterd.synthetic.sim.hosts import VOUCHED
from musterd.synthetic.sim.project import SimulatedProject
from musterd.synthetic.sim.work import Work

START = 1_704_672_000.0
"""A Monday at midnight, UTC."""
STEP_SECONDS = 120
_ATTACHING_SECONDS = HOUR


class Scenario(Struct, frozen=True):
    fleet: Fleet
    work: Work
    hosts: int
    days: float
    seed: int = 1
    settings: Settings = Settings()
    policy: Policy = Policy()
    vouched: int = 0
    """How many of the honest hosts belong to users whom the operator trusts."""
    until_ended: bool = False
    """It stops before `days` are over if every job has ended."""


class StreamSummary(Struct):
    """Hours are means, over the batches that came so far."""

    app: str
    owner: str
    batches: int
    batches_at_90_percent: int
    hours_to_90_percent: float | None
    batches_finished: int
    hours_to_finish: float | None


class Summary(Struct, kw_only=True):
    days: float
    requests: int
    tasks: int
    jobs: int
    jobs_done: int
    jobs_failed: int
    wrong_answers: int
    tasks_per_job: float | None
    deadline_miss_percent: float | None
    vanished_miss_percent: float | None
    """The part of those that hosts missed because they had vanished."""
    wasted_task_percent: float | None
    cpu_idle_percent: float | None
    gpu_idle_percent: float | None
    job_hours: float | None
    forecasts: int
    forecasts_held: int
    """Those whose range held the true end. Batches that have not ended are left out."""
    streams: list[StreamSummary]
    share_percent: dict[str, float | None]


class _Simulation:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._end = START + scenario.days * DAY
        self._random = Random(f"hosts {scenario.seed}")
        server_random = Random(f"server {scenario.seed}")
        self._project = SimulatedProject(
            scenario.settings, scenario.policy, scenario.work, server_random, START
        )
        self._clients: list[Client] = []
        self._vanished_at: dict[int, float] = {}
        self._calls: list[tuple[float, int, Call]] = []
        machines = scenario.fleet.machines(scenario.hosts)
        firsts, vouched = first_of_sets(machines), honest_hosts(machines, scenario.vouched)
        for serial, machine in enumerate(machines):
            shares_account = machine.group.clones > 1 or machine.group.hoard
            key = f"{VOUCHED}{serial}" if serial in vouched else f"key{serial}" if shares_account else ""
            client = self._attach(machine, key, START + self._random.uniform(0, _ATTACHING_SECONDS))
            if serial in firsts:
                client.join(self._clients[firsts[serial]])
            self._await_call(client)

    def _attach(self, machine: Machine, key: str, now: float) -> Client:
        serial = len(self._clients)
        client = Client(machine, serial, host_cpid("", serial), now, self._random, Output())
        client.attach("", key)
        self._clients.append(client)
        return client

    def _await_call(self, client: Client) -> None:
        if call := client.next_call(self._end):
            heapq.heappush(self._calls, (client.now, client.serial, call))

    def run(self, advance: Callable[[float], object]) -> None:
        scenario, project, calls = self._scenario, self._project, self._calls
        seconds, streams = scenario.days * DAY, scenario.work.streams
        due = sorted(((t, n) for n, each in enumerate(streams) for t in each.times(seconds)), reverse=True)
        for elapsed in range(0, ceil(seconds), STEP_SECONDS):
            now = START + elapsed
            while due and due[-1][0] <= elapsed:
                _, stream = due.pop()
                project.submit(stream, streams[stream].size(scenario.hosts), now)
            project.do_background_work(now)
            if scenario.until_ended and not due and project.totals.done + project.totals.failed == self._jobs:
                self._end = now
                return
            if elapsed % HOUR == 0:
                project.update_host_stats()
                advance(1)
            while calls and calls[0][0] < now + STEP_SECONDS:
                _, serial, call = heapq.heappop(calls)
                self._call(self._clients[serial], call)

    @property
    def _jobs(self) -> int:
        return sum(batch.size for batch in self._project.batches)

    def _call(self, client: Client, call: Call) -> None:
        group = client.machine.group
        answer = self._project.answer(client.request(call), client.now)
        luck = self._random.random()
        if luck < group.vanish:
            self._vanished_at[parse_reply(answer).hostid or call.project.hostid] = client.now
            successor = self._attach(client.machine, call.project.authenticator, client.now)
            successor.succeed(client)
            return self._await_call(successor)
        if luck > 1 - group.lose_replies:
            client.call_failed(call)
        else:
            self._set_run_times(client, client.receive(call, parse_reply(answer))[0])
        return self._await_call(client)

    def _set_run_times(self, client: Client, offers: list[Offer]) -> None:
        """The model client takes the estimate that it is sent for the truth, and so needs correcting."""
        if not offers:
            return
        told = {offer.result.name: offer.workunit for offer in offers}
        for task in client.tasks_of(client.projects[-1]):
            if workunit := told.get(task.name):
                stream = self._scenario.work.streams[self._project.batch_of(workunit.name).stream]
                if stream.spread or abs(workunit.rsc_fpops_est - stream.mean_fpops) > 1:
                    true = stream.true_fpops(Random(f"{workunit.name} {self._scenario.seed}"))
                    task.duration = max(1.0, task.duration * true / workunit.rsc_fpops_est)

    def summary(self) -> Summary:
        project, totals = self._project, self._project.totals
        used = project.accounts.seconds
        streams = self._scenario.work.streams
        missed, gone = project.missed, self._vanished_at
        held = [
            ends[0] <= max(batch.ended_at) <= ends[1]
            for batch in project.batches
            if len(batch.ended_at) == batch.size
            for _, _, ends in batch.forecasts
            if ends
        ]
        return Summary(
            days=round((self._end - START) / DAY, 2),
            requests=totals.requests,
            tasks=totals.tasks,
            jobs=self._jobs,
            jobs_done=totals.done,
            jobs_failed=totals.failed,
            wrong_answers=totals.wrong,
            tasks_per_job=round(totals.tasks / self._jobs, 3) if self._jobs else None,
            deadline_miss_percent=_percent(len(missed), totals.tasks),
            vanished_miss_percent=_percent(
                sum(gone.get(host, inf) < at for host, at in missed), totals.tasks
            ),
            wasted_task_percent=_percent(
                totals.tasks_of_ended_jobs - totals.tasks_needed, totals.tasks_of_ended_jobs
            ),
            cpu_idle_percent=self._idle_percent(CPU),
            gpu_idle_percent=self._idle_percent(GPU),
            job_hours=round(totals.turnaround / totals.done / HOUR, 1) if totals.done else None,
            forecasts=len(held),
            forecasts_held=sum(held),
            streams=[self._stream_summary(number) for number in range(len(streams))],
            share_percent={stream.owner: _percent(used[stream.owner], used.total()) for stream in streams},
        )

    def _idle_percent(self, resource: int) -> float | None:
        idle = whole = 0.0
        for client in self._clients:
            for processor in client.processors[resource : resource + 1]:
                idle += processor.idle_seconds
                whole += processor.instances * (client.uptime(client.now) - client.uptime(client.started))
        return _percent(idle, whole)

    def _stream_summary(self, number: int) -> StreamSummary:
        stream = self._scenario.work.streams[number]
        batches = [batch for batch in self._project.batches if batch.stream == number]
        return StreamSummary(
            stream.app, stream.owner, len(batches), *_hours_to(0.9, batches), *_hours_to(1, batches)
        )


def _hours_to(fraction: float, batches: list[Batch]) -> tuple[int, float | None]:
    hours = [
        (sorted(batch.ended_at)[needed - 1] - batch.submitted_at) / HOUR
        for batch in batches
        if len(batch.ended_at) >= (needed := ceil(fraction * batch.size))
    ]
    return len(hours), round(fmean(hours), 1) if hours else None


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def simulate(scenario: Scenario, advance: Callable[[float], object] = lambda hours: None) -> Summary:
    """`advance` is called for each simulated hour."""
    scenario.work.check_size(scenario.hosts, scenario.days * DAY)
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)  # nearly all that lasts stays to the end, so collections find little
    try:
        simulation = _Simulation(scenario)
        simulation.run(advance)
        return simulation.summary()
    finally:
        gc.set_threshold(*thresholds)
