"""A project with no database: the real decisions and rules, and tables in memory in place of SQL."""

import heapq
from itertools import combinations
from random import Random

from msgspec import Struct

from musterd.boinc import reply
from musterd.boinc.host_state import HostState, RunningTask, availability
from musterd.boinc.request import Report, SchedulerRequest
from musterd.boinc.workunits import JobTemplate
from musterd.dispatch.catalog import Catalog, summarise_hosts
from musterd.dispatch.decide import Decision, Dispatcher
from musterd.dispatch.plan_classes import PlanClasses
from musterd.dispatch.reports import EndedTask, lost_tasks
from musterd.learning.model import Running
from musterd.lifecycle import model
from musterd.lifecycle.bars import bar_of
from musterd.lifecycle.rules import UNREPORTED, FleetKey, Lifecycle, fleet_key
from musterd.model.jobs import task_name
from musterd.model.result_options import Handling
from musterd.model.tasks import Abort, Ending, Outcome, Stage
from musterd.queues.policy import Policy
from musterd.settings import Settings
from musterd.synthetic.offers import Output, md5_of
from musterd.synthetic.sim.accounts import Accounts
from musterd.synthetic.sim.backlog import Backlog, Batch, OpenJob
from musterd.synthetic.sim.hosts import Hosts
from musterd.synthetic.sim.planner import Planner
from musterd.synthetic.sim.work import Work
from musterd_ext.slots import SlotArray

_SAMPLED_HOSTS = 1000
_FLEET_SECONDS = 60.0
_HANDLING = Handling()


class Totals(Struct):
    requests: int = 0
    tasks: int = 0
    done: int = 0
    failed: int = 0
    wrong: int = 0
    """Done, with a forged answer."""
    tasks_of_ended_jobs: int = 0
    tasks_needed: int = 0
    turnaround: float = 0.0


class SimulatedProject:
    def __init__(self, settings: Settings, policy: Policy, work: Work, random: Random, now: float) -> None:
        self.totals = Totals()
        self.batches: list[Batch] = []
        self.missed: list[tuple[int, float]] = []
        """The host and the time of each missed deadline."""
        self.accounts = Accounts(policy, work.queues(), now)
        self._settings, self._work = settings, work
        self._slots = SlotArray.private(settings.server.shmem_work_items)
        self._backlog = Backlog(self._slots, settings, self.accounts)
        apps, versions = work.catalog()
        self._catalog = Catalog(apps, versions, PlanClasses.builtin())
        self._dispatcher = Dispatcher(settings.dispatch, self._catalog, self._slots, random)
        self._lifecycle = Lifecycle(settings, random)
        self._writer = reply.ReplyWriter(settings, b"")
        by_name = {app.name: app for app in apps}
        self._specs = [stream.spec(by_name[stream.app]) for stream in work.streams]
        self._classes = [self._backlog.add_class(spec) for spec in self._specs]
        self._fed_after = 0
        self._hosts = Hosts()
        self._planner = Planner(self._backlog, self._catalog, self._hosts, self._lifecycle.hosts)
        self._sent: dict[str, Running] = {}
        """By name: what the database keeps of a running task, and requests do not read."""
        self._deadlines: list[tuple[float, str, int]] = []
        self._reservations: list[tuple[float, int]] = []
        self._fleets_until: dict[FleetKey, float] = {}

    def submit(self, stream: int, size: int, now: float) -> None:
        spec, described = self._specs[stream], self._work.streams[stream]
        template = JobTemplate(spec, described.app, batch_id := len(self.batches) + 1, now)
        self.batches.append(batch := Batch(batch_id, stream, self._classes[stream], template, now, size))
        if self._settings.dispatch.learn:
            self._planner.add(batch)
        first = len(self._backlog.jobs) + 1
        self._backlog.add(
            [
                OpenJob(spec, _HANDLING, spec.replicas, id=job_id, batch=batch, priority=described.priority)
                for job_id in range(first, first + size)
            ]
        )

    def batch_of(self, workunit: str) -> Batch:
        return self._backlog.jobs[int(workunit[1:])].batch

    def do_background_work(self, now: float) -> None:
        """What the backend and the feeder do between requests."""
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, name, host_id = heapq.heappop(self._deadlines)
            host = self._hosts[host_id]
            if (task := host.running.get(name)) and task.deadline == deadline:
                task.overdue, task.abort = True, max(task.abort, Abort.IF_NOT_STARTED)
                self.missed.append((host_id, deadline))
                self._end_task(host, EndedTask(task, Outcome.NO_REPLY, Report()), deadline)
        while self._reservations and self._reservations[0][0] <= now:
            until, job_id = heapq.heappop(self._reservations)
            if (job := self._backlog.jobs[job_id]).unsent and job.reserved_until == until:
                self._replenish(job, now, was_open=True, expired=True)
        if now >= self._planner.due_at:
            self._planner.step(now)
        if self._backlog.changed or self._fed_after != self.totals.requests:
            self._fed_after = self.totals.requests
            self._backlog.feed(now)

    def update_host_stats(self) -> None:
        speeds, size_classes = self._hosts.speeds[-_SAMPLED_HOSTS:], self._settings.dispatch.size_classes
        self._catalog.host_stats = summarise_hosts(speeds, size_classes, self._lifecycle.hosts.versions)

    def answer(self, request: SchedulerRequest, now: float) -> bytes:
        self.totals.requests += 1
        answer = self._dispatcher.screen(request, now) or self._serve(request, now)
        return self._writer.render(answer, request.client_version, b"")

    def _serve(self, request: SchedulerRequest, now: float) -> reply.Reply:
        host = self._hosts.identify(request)
        may_be_clone = bool(request.authenticator)  # which can hold tasks that are not this host's
        if may_be_clone or len(host.running) > len(request.reports) + len(request.held or ()):
            jobs = (self._backlog.jobs[task.job_id] for task in lost_tasks(request, host))
            host.lost_jobs = tuple(job.for_dispatch() for job in jobs if not job.ending)
        decision = self._dispatcher.decide(request, host, now)
        if decision.starved and self._is_worth_waiting(decision):
            self._backlog.feed(now)
            decision = self._dispatcher.decide(request, host, now)
        if decision.reply.host:
            self._commit(decision)
        return decision.reply

    def _is_worth_waiting(self, decision: Decision) -> bool:
        """Whether the feeder may have something for a host that found nothing."""
        selection = decision.selection
        if not (selection and self._backlog.changed):
            return False
        return bool(selection.scan.ask_feeder(selection.open_candidates(selection.all_choices())))

    def _commit(self, decision: Decision) -> None:
        host, now = decision.host, decision.now
        host.rpc_at, host.sent_today, host.lost_jobs = now, decision.sent_today, ()
        decision.reply.assigns_host_id = decision.request.hostid != host.id
        for task in decision.claims:
            self._claim(host, task)
            self._start_task(decision, task)
        for task in decision.resent:
            self._start_task(decision, task)
        self._slots.confirm(decision.handles.values())
        for ended in decision.ended:
            self._end_task(host, ended, now)
        for gone in (*decision.forgotten, *(ended.task for ended in decision.ended)):
            del host.running[gone.name], self._sent[gone.name]

    def _claim(self, host: HostState, task: reply.Task) -> None:
        job = self._backlog.jobs[task.job.id]
        assert job.unsent > 0
        task.replica = job.sent
        job.unsent, job.sent, job.stage = job.unsent - 1, job.sent + 1, max(job.stage, Stage.STARTED)
        if bar := bar_of(self._settings.dispatch, host.account.id, host.id):
            job.barred = (*job.barred, bar)
        job.hr_class = task.hr_class or job.hr_class
        job.version_id = task.version_id if task.pins_version else job.version_id
        self._backlog.refile(job, claimed=True)
        self.accounts.running[job.batch.job_class] += 1
        self.totals.tasks += 1

    def _start_task(self, decision: Decision, task: reply.Task) -> None:
        host, now, job = decision.host, decision.now, self._backlog.jobs[task.job.id]
        name = task_name(task.job.name.decode(), task.replica)
        deadline = task.deadline + self._settings.dispatch.report_grace_period
        lost = host.running.get(name)
        host.running[name] = RunningTask(name, job.id, task.replica, task.version_id, now, deadline)
        if lost:
            host.running[name].extension = lost.extension + max(round(deadline - lost.deadline), 0)
        job.running = (*job.running, host.running[name])
        version = self._catalog.versions.get(task.version_id)
        self._sent[name] = job.batch.running[name] = Running(
            *(job.id, host.id, host.account.id, version.definition.plan_class if version else None),
            *(job.spec.fpops, task.peak_flops, now, deadline, task.wait, task.estimate),
            availability(decision.request.time_stats),
            self._lifecycle.hosts.records[host.id, task.version_id],
        )
        heapq.heappush(self._deadlines, (deadline, name, host.id))

    def _end_task(self, host: HostState, ended: EndedTask, now: float) -> None:
        running, lifecycle = ended.task, self._lifecycle
        job = self._backlog.jobs[running.job_id]
        origin = running.replica, host.id, host.account.id, running.version_id, running.sent_at
        sent = self._sent[running.name]
        task = model.Task(*origin, now, ended.elapsed, sent.peak_flops, ended.outcome)
        job.batch.running.pop(running.name, None)
        was_open = not job.ending
        self.accounts.running[job.batch.job_class] -= task.replica not in job.tasks
        if not lifecycle.record(job, task):
            return
        host.records[running.version_id] = lifecycle.hosts.records[host.id, running.version_id]
        if ended.outcome not in UNREPORTED:
            self.accounts.charge(job.batch.job_class, ended.cpu_time)
        if host.account.vouched:
            lifecycle.hosts.vouched.add(host.account.id)
        self._refresh_fleet(job, now)
        if ended.outcome == Outcome.SUCCESS:
            self._planner.learn(job.batch, sent, task)
            job.answers[task.replica] = ended.report.files[0].md5_cksum
            pairs = combinations(sorted(job.answers), 2)
            differing = {(one, other) for one, other in pairs if job.answers[one] != job.answers[other]}
            lifecycle.judge(job, model.ValidationResult(dict.fromkeys(job.answers), differing))
        self._replenish(job, now, was_open)

    def _refresh_fleet(self, job: OpenJob, now: float) -> None:
        if now >= self._fleets_until.get(key := fleet_key(job), now):
            versions = self._catalog.versions
            own = {number for number in versions if versions[number].definition.app_id == job.spec.app_id}
            self._lifecycle.fleets[key] = self._hosts.fleet(own, now)
            self._fleets_until[key] = now + _FLEET_SECONDS

    def _replenish(self, job: OpenJob, now: float, was_open: bool, expired: bool = False) -> None:
        if retry := self._lifecycle.replenish(job, expired=expired):
            self._requeue(job, retry, now)
        if was_open and job.ending:
            self._end_job(job, now)
        if job.unsent or job.filed:
            self._backlog.refile(job)

    def _requeue(self, job: OpenJob, retry: model.Retry, now: float) -> None:
        job.priority += retry.boost
        job.barred = tuple(dict.fromkeys((*job.barred, *retry.barred) if retry.keeps_bars else retry.barred))
        if retry.unpin:
            job.hr_class = job.version_id = 0
        job.reserved_until = None if retry.reserved_for is None else now + max(retry.reserved_for, 1.0)
        if job.reserved_until is not None:
            heapq.heappush(self._reservations, (job.reserved_until, job.id))

    def _end_job(self, job: OpenJob, now: float) -> None:
        totals, done = self.totals, job.ending is Ending.DONE
        for task in job.running:
            task.abort = max(task.abort, Abort.IF_NOT_STARTED if done else Abort.ALWAYS)
            job.batch.running.pop(task.name, None)
        job.running = ()
        job.batch.ended_at.append(now)
        totals.tasks_of_ended_jobs += job.sent
        if job.canonical is None:
            totals.failed += 1
        else:
            totals.done += 1
            totals.tasks_needed += job.spec.quorum
            totals.turnaround += now - job.batch.submitted_at
            totals.wrong += job.answers[job.canonical] != md5_of(Output())
