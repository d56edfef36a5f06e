"""The simulated project's planner: what `planning/` does with SQL, from tables in memory."""

from collections import defaultdict
from math import inf

from musterd.dispatch.catalog import Catalog
from musterd.dispatch.pacing import pacing_of
from musterd.learning.app_pace import follow, nudge, usual_ratios
from musterd.learning.copies import choose_copies, suspects
from musterd.learning.forecast import forecast
from musterd.learning.hosts import note_success
from musterd.learning.model import (
    MANY_HOSTS,
    MOST_HOSTS,
    MOST_RUNNING,
    BatchView,
    Pace,
    Plan,
    Result,
    Running,
)
from musterd.learning.planning import plan_batch
from musterd.lifecycle.copies import one_result_settles, results_awaited
from musterd.lifecycle.host_records import HostRecords
from musterd.lifecycle.model import Task
from musterd.model.tasks import Stage
from musterd.synthetic.sim.backlog import Backlog, Batch
from musterd.synthetic.sim.hosts import Hosts


class Planner:
    def __init__(self, backlog: Backlog, catalog: Catalog, hosts: Hosts, records: HostRecords) -> None:
        self.due_at = inf
        self._backlog, self._catalog, self._hosts, self._records = backlog, catalog, hosts, records
        self._batches: dict[int, Batch] = {}
        """The open ones."""
        self._plans: dict[int, Plan] = {}
        self._paces: defaultdict[int, Pace] = defaultdict(Pace)

    def add(self, batch: Batch) -> None:
        self._batches[batch.id], self.due_at = batch, batch.submitted_at

    def learn(self, batch: Batch, task: Running, ended: Task) -> None:
        """From a task that succeeded."""
        elapsed, turnaround = ended.elapsed, ended.ended_at - ended.sent_at
        plan, app = self._plans.get(batch.id), self._paces[batch.job_class.app_id]
        usual, work = usual_ratios(plan, app, task.plan_class), task.fpops / task.peak_flops
        note_success(task.record, ended.sent_at, ended.ended_at, elapsed, task.wait, work, usual)
        facts = task.host_id, task.plan_class, task.fpops, task.peak_flops
        stranger = 0 if task.user_id in self._records.vouched else task.user_id
        batch.results.appendleft(
            (Result(*facts, elapsed, turnaround, task.availability, 0.0, stranger), ended)
        )

    def step(self, now: float) -> None:
        hosts = self._hosts.count_active(now, MOST_HOSTS)
        for batch in list(self._batches.values()):
            earlier = self._plans.get(batch.id)
            if len(batch.ended_at) == batch.size:
                self._close(batch)
            elif not earlier or earlier.due_at <= now:
                self._plan(batch, earlier, hosts, now)
        by_app = defaultdict(list)
        for batch_id, plan in self._plans.items():
            by_app[self._batches[batch_id].job_class.app_id].append(plan)
        self._catalog.pacing = pacing_of(self._paces, by_app, hosts >= MANY_HOSTS)
        self.due_at = min((plan.due_at for plan in self._plans.values()), default=inf)

    def _close(self, batch: Batch) -> None:
        del self._batches[batch.id]
        if (plan := self._plans.pop(batch.id, None)) and not plan.pace.ratios:
            app_id = batch.job_class.app_id
            self._paces[app_id] = nudge(self._paces[app_id], batch.not_invalid)

    def _plan(self, batch: Batch, earlier: Plan | None, hosts: int, now: float) -> None:
        view, app_id, jobs = self._view(batch, hosts), batch.job_class.app_id, self._backlog.jobs
        plan = self._plans[batch.id] = plan_batch(view, earlier, self._paces[app_id], now)
        app = self._paces[app_id] = follow(self._paces[app_id], plan.pace, self._batches)
        late = suspects(view, plan, app, now)
        needs = {job_id: results_awaited(jobs[job_id], self._records.records) for job_id in late}
        for task in choose_copies(view, plan, late, needs, now):
            job = jobs[task.job_id]
            job.unsent, job.stage, job.reserved_until = 1, Stage.URGENT, None
            if one_result_settles(job, self._hosts[task.host_id].account.vouched):
                job.barred = tuple(-task.host_id if bar == task.user_id else bar for bar in job.barred)
            self._backlog.refile(job)
        if batch.wants_forecast:
            batch.forecasts.append((now, len(batch.ended_at), forecast(view, plan, app, now)))

    def _view(self, batch: Batch, hosts: int) -> BatchView:
        needs, running = batch.job_class.easiest, list(batch.running.values())
        if len(running) > MOST_RUNNING:
            running = sorted(running, key=lambda task: task.job_id)[:MOST_RUNNING]
        plans = self._plans
        others = [n for n in self._batches if n != batch.id and (n not in plans or plans[n].competes)]
        for task in running:
            task.called_at = self._hosts[task.host_id].rpc_at
        return BatchView(
            id=batch.id,
            created_at=batch.submitted_at,
            size=batch.size,
            open_jobs=batch.size - len(batch.ended_at),
            waiting=len(batch.waiting),
            retries=len(batch.retries),
            copies=len(batch.copies),
            fpops=needs.fpops,
            deadline=needs.deadline,
            running=running,
            results=batch.not_invalid,
            others_wait=bool(others),
            is_behind=min(others, default=batch.id) < batch.id,
            active_hosts=hosts,
        )
