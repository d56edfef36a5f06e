"""The model of a BOINC client. It does no I/O, and keeps a clock of its own.

Only its scheduler calls affect anything else, so a host can run ahead to the next one: `next_call`, then
`request`, then `receive` or `call_failed`.
"""

import re
from math import ceil, inf
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.request import HeldTask, QueuedTask, Report, ReportedFile, SchedulerRequest, Trickle
from musterd.clock import DAY, HOUR
from musterd.synthetic.attachment import BY_HAND, CPU, GPU, Attachment, Finished, Reason, retry_delay
from musterd.synthetic.fleet import Machine
from musterd.synthetic.offers import (
    ABORTED,
    Fate,
    Offer,
    Output,
    Refusal,
    final_report,
    first_versions,
    read_offers,
)
from musterd.synthetic.processor import Processor
from musterd.synthetic.replies import SchedulerReply
from musterd.synthetic.work_fetch import (
    NOTHING,
    Ask,
    Task,
    availability,
    overworked,
    settle_debts,
    size_request,
)

NOT_STARTED_BY_DEADLINE, ABORTED_BY_PROJECT, ABORTED_BY_USER = 200, 202, 203
GPU_EFFICIENCY = 0.1
"""The part of a card's peak speed that an app reaches."""
RUN_TIME_SPREAD = 0.2
STAND_IN_RUN_TIME, STAND_IN_DEADLINE = 12 * HOUR, 10 * DAY
JOB_LOG_LINES = 100
IDLE_CALL_SECONDS = 600.0
"""How long a host that never backs off waits after a reply without work."""
_LEAST_STEP = 60.0
_MOD_TIME = re.compile(r"<mod_time>\s*(\d+)")
_NO_VERSION = ("", "", 0, "")
_WORKLOAD_FIELDS = {"NVIDIA": "ncudas", "ATI": "natis", "intel_gpu": "nintel_gpus"}


class Call(Struct, gc=False):
    project: Attachment
    reason: Reason
    cpu: Ask
    gpu: Ask


class Client:
    __slots__ = (
        *("cpid", "on_at", "forger", "global_preferences", "machine", "now", "output", "preferences_time"),
        *("processors", "projects", "random", "serial", "started", "tasks_taken", "trickle_at"),
    )

    def __init__(
        self, machine: Machine, serial: int, cpid: str, now: float, random: Random, output: Output
    ) -> None:
        self.machine, self.serial, self.cpid = machine, serial, cpid
        self.random, self.output = random, output
        self.forger = serial
        """Hosts with the same number give the same wrong answers."""
        self.tasks_taken = 0
        self.now = self.started = now
        self.on_at = now - random.uniform(0, DAY)
        """The host is on for its fraction of each day, from this time of day."""
        self.projects: list[Attachment] = []
        self.processors = [Processor(CPU, machine.info.p_ncpus, availability(machine.time_stats, CPU))]
        if machine.card:
            self.processors.append(Processor(GPU, machine.card.count, availability(machine.time_stats, GPU)))
        self.global_preferences, self.preferences_time = "", 0.0
        self.trickle_at = now + (machine.group.trickle_hours * HOUR or inf)
        for number in range(machine.group.other_projects):
            other = self.attach(f"other-{number}", "")
            other.stand_in, other.back_off_until[GPU] = True, inf

    def attach(self, url: str, authenticator: str, share: float = 100.0) -> Attachment:
        self.projects.append(Attachment(url, authenticator, first_versions(self.machine), share))
        return self.projects[-1]

    def join(self, first: "Client") -> None:
        """Enters the ring or the set of clones that begins with `first`. Both have attached."""
        self.forger = first.forger
        if self.machine.group.clones > 1:
            project, original = self.projects[-1], first.projects[-1]
            self.cpid, project.authenticator, project.copy_of = first.cpid, original.authenticator, original

    def succeed(self, vanished: "Client") -> None:
        if self.machine.group.ring > 1:
            self.forger = vanished.forger

    def update(self, project: Attachment, reason: Reason = Reason.USER) -> None:
        """The user or an account manager asks for a call, whatever delays are in force."""
        project.requested = reason
        for processor in self.processors:
            project.clear_back_off(processor.resource)

    def hand_back(self, project: Attachment) -> Call:
        """The user aborts the project's tasks, and has them reported with no request for more."""
        for processor in self.processors:
            for task in [task for task in processor.tasks if task.project is project]:
                self._abort(processor, task, ABORTED_BY_USER)
        return Call(project, Reason.USER, NOTHING, NOTHING)

    def tasks_of(self, project: Attachment) -> list[Task]:
        return [task for processor in self.processors for task in processor.tasks if task.project is project]

    def share_fractions(self, project: Attachment) -> list[float]:
        """The project's part of all shares, of those with tasks here, and of those that could have some."""
        runnable = [each for each in self.projects if self.tasks_of(each)]
        willing = [each for each in self.projects if each in runnable or each.quiet_until <= self.now]
        totals = [sum(each.share for each in group) for group in (self.projects, runnable, willing)]
        return [project.share / total if total else 1.0 for total in totals]

    def next_call(self, horizon: float = inf) -> Call | None:
        """Computes until it is time to call a project, or until `horizon`."""
        self.now = min(self._time_at(self.uptime(self.now)), max(horizon, self.now))
        while self.now < horizon:
            first_end = self._schedule()
            due = self._due()
            if not isinstance(due, Call):
                self._run(first_end, min(due, horizon))
            elif due.project.stand_in:
                self._play_stand_in(due)
            else:
                return due
        return None

    def compute_until(self, time: float) -> None:
        """Lets time pass without a call, as while the project is down."""
        while self.now < time:
            self._run(self._schedule(), time)

    def uptime(self, time: float) -> float:
        """A clock that stands still while the host is off."""
        days, rest = divmod(time - self.on_at, DAY)
        daily = DAY * self.processors[CPU].available
        return days * daily + (rest if rest < daily else daily)

    def _time_at(self, uptime: float) -> float:
        days, rest = divmod(uptime + 1e-4, DAY * self.processors[CPU].available)
        return self.on_at + days * DAY + rest

    def _schedule(self) -> float:
        first_end = inf
        for processor in self.processors:
            if processor.outlook.late:
                for task in [t for t in processor.tasks if not t.started and t.deadline < self.now]:
                    self._abort(processor, task, NOT_STARTED_BY_DEADLINE)
            if (end := processor.schedule(self.now)) < first_end:
                first_end = end
        return first_end

    def _run(self, first_end: float, until: float) -> None:
        until = min(until, self.trickle_at)
        before = self.uptime(self.now)
        seconds = min(first_end, self.uptime(until) - before)
        self.now = self._time_at(before + seconds)
        for processor in self.processors:
            for task in processor.run(seconds):
                self._complete(task)
        if self.now >= self.trickle_at:
            self._trickle()

    def _due(self) -> Call | float:
        """The call to make now, or else the time to look again."""
        now, soonest = self.now, self.now + DAY
        for project in self.projects:
            time, reason = project.next_required_call(now)
            if time <= now:
                return self._call(project, reason)
            if time < soonest:
                soonest = time
        buffer = self.machine.buffer
        for processor in reversed(self.processors):
            resource, delay = processor.resource, processor.outlook.delay
            if delay > buffer:
                soonest = min(soonest, now + delay - buffer + _LEAST_STEP)
            elif chosen := self._project_to_ask(processor):
                return self._call(chosen, Reason.WORK)
            else:
                for project in self.projects:
                    time = max(project.quiet_until, project.back_off_until[resource])
                    soonest = min(soonest, time) if time > now else soonest
        return soonest

    def _project_to_ask(self, processor: Processor) -> Attachment | None:
        """The project with the largest debt, of those that may be asked for this resource."""
        resource, now, best = processor.resource, self.now, None
        if len(self.projects) > 1:
            settle_debts(self.projects, resource, now)
        for project in self.projects:
            may_ask = project.quiet_until <= now and project.back_off_until[resource] <= now
            if may_ask and (best is None or project.debt[resource] > best.debt[resource]):
                best = project
        if best and processor.outlook.delay and overworked(best, resource, self._full_buffer):
            return None
        return best

    @property
    def _full_buffer(self) -> float:
        return self.machine.buffer + self.machine.extra_buffer

    def _call(self, project: Attachment, reason: Reason) -> Call:
        asks = [NOTHING, NOTHING]
        for processor in self.processors:
            resource = processor.resource
            if reason is Reason.ATTACH:
                asks[resource] = NOTHING if project.back_off_until[resource] > self.now else Ask(1.0)
            elif project.requested or self._project_to_ask(processor) is project:
                outlook, buffer = processor.outlook, self._full_buffer
                asks[resource] = size_request(project, self.projects, resource, outlook, buffer, self.now)
        return Call(project, reason, asks[CPU], asks[GPU])

    def _play_stand_in(self, call: Call) -> None:
        processor, call.project.requested = self.processors[CPU], None
        count = max(ceil(call.cpu.seconds * processor.available / STAND_IN_RUN_TIME), int(call.cpu.instances))
        for _ in range(count):
            duration = STAND_IN_RUN_TIME * self.random.uniform(0.8, 1.2)
            deadline = self.now + STAND_IN_DEADLINE
            processor.tasks.append(Task("", call.project, _NO_VERSION, 1, deadline, duration, duration))

    def _complete(self, task: Task) -> None:
        project = task.project
        if project.stand_in:
            return
        output: Output | None = self.output
        if task.fate is Fate.FAILED:
            output = None
            project.failed_tasks += 1
            project.hold_off(self.now + retry_delay(project.failed_tasks, self.random))
        else:
            project.failed_tasks = 0
            if task.fate is Fate.FORGED:
                output = self.output.forged_by(self.forger)
        report = final_report(task.name, task.duration, task.outputs, output)
        self._queue_report(task, report)
        if project.job_log_since:
            seconds, fpops = task.duration, task.duration * self.machine.info.p_fpops
            line = f"{self.now:.0f} ue {seconds:f} ct {seconds:f} fe {fpops:.0f} nm {task.name}"
            line += f" et {seconds:f} es {report.exit_status}"
            project.job_log = (*project.job_log[1 - JOB_LOG_LINES :], line)

    def _abort(self, processor: Processor, task: Task, exit_status: int) -> None:
        processor.tasks.remove(task)
        if not task.project.stand_in:
            seconds = task.duration - task.remaining if task.started else 0.0
            self._queue_report(task, Report(task.name, ABORTED, exit_status, seconds, seconds))

    def _queue_report(self, task: Task, report: Report) -> None:
        project = task.project
        at_once = task.report_immediately or len(project.finished) >= 63
        due = self.now if at_once else min(self.now + HOUR, task.deadline - DAY)
        project.finished.append(Finished(report, task.key, due))
        project.report_at = min(project.report_at, due)

    def _trickle(self) -> None:
        self.trickle_at = self.now + self.machine.group.trickle_hours * HOUR
        for task in self.processors[CPU].running:
            if not task.project.stand_in:
                text = f"<done>{1 - task.remaining / task.duration:f}</done>"
                trickle = Trickle(task.name, float(int(self.now)), "progress", text)
                task.project.trickles = (*task.project.trickles[-999:], trickle)

    def request(self, call: Call) -> SchedulerRequest:
        project, machine = call.project, self.machine
        if project.copy_of:
            project.copy_state(project.copy_of)
        blank, index = machine.blank_request, project.known_versions.index
        reported = project.finished[: machine.group.max_tasks_reported or None]
        held = [HeldTask(task.name, task.key[3], index[task.key]) for task in self.tasks_of(project)]
        held += [HeldTask(f.report.name, f.key[3], index[f.key]) for f in project.finished[len(reported) :]]
        request = replace(
            blank,
            authenticator=project.authenticator,
            hostid=project.hostid,
            rpc_seqno=project.rpc_seqno if project.hostid else 0,
            work_req_seconds=call.cpu.seconds,
            cpu_req_secs=call.cpu.seconds,
            cpu_req_instances=call.cpu.instances,
            estimated_delay=call.cpu.delay,
            code_sign_key=project.code_sign_key,
            host_info=machine.identified(self.cpid),
            reports=tuple([finished.report for finished in reported]),
            held=(*held, *project.hoarded),
            app_versions=project.known_versions.described,
            trickles=project.trickles,
        )
        if machine.card:
            gpu = call.gpu
            wanted = replace(
                machine.card, req_secs=gpu.seconds, req_instances=gpu.instances, estimated_delay=gpu.delay
            )
            request.coprocs = (wanted,)
        self._add_occasional_parts(request, project)
        project.rpc_seqno += 1
        return request

    def _add_occasional_parts(self, request: SchedulerRequest, project: Attachment) -> None:
        if project.user_cpid:
            same_user = [p for p in self.projects if p.user_cpid and p.email_hash == project.email_hash]
            request.cross_project_id = min(same_user, key=lambda p: (p.user_created, p.url)).user_cpid
        if self.global_preferences and request.working_preferences:
            request.working_preferences = replace(request.working_preferences, mod_time=self.preferences_time)
            if request.client_version < 72200:
                request.global_preferences = self.global_preferences
                request.global_prefs_source_email_hash = project.email_hash
        if project.sticky:
            request.sticky_files = tuple([ReportedFile(*file) for file in project.sticky.items()])
        if project.time_log_since:
            request.time_stats_log = f"{self.started:f} power_on\n{self.started:f} proc_start\n"
        if project.job_log_since:
            request.job_log = "\n".join(project.job_log)
        if project.wants_workload:
            request.workload = self._workload()

    def _workload(self) -> tuple[QueuedTask, ...]:
        queued = [QueuedTask(t.deadline, t.remaining, float(t.width)) for t in self.processors[CPU].tasks]
        if self.machine.card:
            field = _WORKLOAD_FIELDS.get(self.machine.card.type)
            for task in self.processors[GPU].tasks:
                use = {field: float(task.width)} if field else {}
                queued.append(QueuedTask(task.deadline, task.remaining, 0.1, **use))
        return tuple(queued)

    def call_failed(self, call: Call) -> None:
        project = call.project
        project.failures += 1
        project.hold_off(self.now + retry_delay(project.failures, self.random))
        if project.requested in BY_HAND:
            project.requested = None

    def receive(
        self, call: Call, reply: SchedulerReply, skew: float = 0.0
    ) -> tuple[list[Offer], list[Refusal]]:
        """Takes a reply in. `skew` is how far this host's clock is ahead of the server's."""
        project = call.project
        project.hold_off(self.now + reply.request_delay)
        if reply.project_is_down or not (reply.hostid or project.hostid):
            self.call_failed(call)
            return [], []
        project.failures, project.requested = 0, None
        project.hold_off(self.now + 5)  # the client looks for calls to make only this often
        self._take_settings(project, reply)
        self._take_acks(project, reply)
        self._take_aborts(reply)
        project.known_versions, offers, refusals = read_offers(reply, project.known_versions, self.random)
        supplied = {self._take_task(project, offer, skew) for offer in offers}
        self._pace(call, reply, supplied)
        if self.machine.group.call_seconds:
            self._hurry(project, bool(offers))
        return offers, refusals

    def _take_settings(self, project: Attachment, reply: SchedulerReply) -> None:
        if reply.hostid:
            project.hostid, project.rpc_seqno = reply.hostid, 0
        if reply.cross_project_id:
            project.user_cpid, project.email_hash = reply.cross_project_id, reply.email_hash
            project.user_created = reply.user_create_time
        project.code_sign_key = project.code_sign_key or reply.code_sign_key
        project.poll_at = self.now + (reply.next_rpc_delay or inf)
        project.wants_workload = reply.send_full_workload
        project.time_log_since, project.job_log_since = reply.send_time_stats_log, reply.send_job_log
        stamp = _MOD_TIME.search(reply.global_preferences)
        if stamp and float(stamp[1]) > self.preferences_time:
            self.global_preferences, self.preferences_time = reply.global_preferences, float(stamp[1])
        for file in reply.files:
            if file.sticky:
                project.sticky[file.name] = file.nbytes
        for name in reply.deleted_files:
            project.sticky.pop(name, None)

    def _take_acks(self, project: Attachment, reply: SchedulerReply) -> None:
        if reply.message_ack:
            project.trickles = ()
        if reply.acks:
            acked = set(reply.acked)
            project.finished = [each for each in project.finished if each.report.name not in acked]
            project.report_at = min([each.due for each in project.finished], default=inf)
        elif project.finished or project.trickles:
            project.hold_off(self.now + _LEAST_STEP)

    def _take_aborts(self, reply: SchedulerReply) -> None:
        if not (reply.aborts or reply.aborts_if_not_started):
            return
        always = {named.name for named in reply.aborts}
        unless_started = {named.name for named in reply.aborts_if_not_started}
        for processor in self.processors:
            for task in list(processor.tasks):
                if task.name in always or (task.name in unless_started and not task.started):
                    self._abort(processor, task, ABORTED_BY_PROJECT)

    def _take_task(self, project: Attachment, offer: Offer, skew: float) -> int:
        """Returns the resource that the task uses."""
        result, version, machine = offer.result, offer.version, self.machine
        if version.coproc and version.coproc.count > 0 and machine.card:
            processor, width = self.processors[GPU], ceil(version.coproc.count)
            speed = machine.card.peak_flops * GPU_EFFICIENCY * version.coproc.count
        else:
            processor = self.processors[CPU]
            width = min(max(1, round(version.avg_ncpus)), processor.instances)
            speed = machine.info.p_fpops * width
        self.tasks_taken += 1
        if self.tasks_taken <= machine.group.honest_tasks:
            offer.fate = Fate.HONEST
        fpops = offer.workunit.rsc_fpops_est
        duration = fpops / speed * self.random.lognormvariate(0, RUN_TIME_SPREAD)
        if offer.fate is Fate.FAILED:
            duration *= self.random.random() ** 3  # most failures come early
        task = Task(
            result.name,
            project,
            offer.key,
            width,
            deadline=result.report_deadline + skew,
            remaining=max(1.0, fpops / (version.flops or speed)),
            duration=max(1.0, duration),
            fate=offer.fate,
            outputs=tuple([file.file_name for file in result.files]),
            report_immediately=result.report_immediately,
        )
        self._place(processor, task)
        return processor.resource

    def _place(self, processor: Processor, task: Task) -> None:
        project, fate = task.project, task.fate
        if fate is Fate.HOARDED:
            project.hoarded += (HeldTask(task.name, task.key[3], project.known_versions.index[task.key]),)
        elif fate is Fate.ABORTED:
            self._queue_report(task, Report(task.name, ABORTED, ABORTED_BY_USER))
        elif fate is not Fate.HONEST and self.machine.group.call_seconds:
            self._complete(task)  # at once, though its report claims the usual run time
        else:
            processor.tasks.append(task)

    def _hurry(self, project: Attachment, got_work: bool) -> None:
        """Replaces every delay and back-off with the host's own `call_seconds`."""
        seconds = self.machine.group.call_seconds
        project.quiet_until = self.now + (seconds if got_work else max(seconds, IDLE_CALL_SECONDS))
        project.report_at = self.now if project.finished else inf
        for resource in CPU, GPU:
            if project.back_off_until[resource] < inf:
                project.clear_back_off(resource)

    def _pace(self, call: Call, reply: SchedulerReply, supplied: set[int]) -> None:
        project, card = call.project, self.machine.card
        for resource, name, ask in (CPU, "CPU", call.cpu), (GPU, card.type if card else "", call.gpu):
            if name in reply.no_rsc_apps:
                project.back_off_until[resource] = inf
            elif resource in supplied or project.back_off_until[resource] == inf:
                project.clear_back_off(resource)
            elif ask.seconds:
                project.got_no_work(resource, self.now, self.random)
