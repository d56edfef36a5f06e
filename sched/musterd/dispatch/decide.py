"""One request's whole decision, with no I/O. The server, the simulator and `explain` all call it."""

import random
from collections.abc import Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.host_state import HostState, RunningTask, md5_hex
from musterd.boinc.preferences import project_preferences
from musterd.boinc.reply import Reply, Task, refusal
from musterd.boinc.request import Preferences, Report, SchedulerRequest
from musterd.clock import DAY
from musterd.dispatch import reports
from musterd.dispatch.capacity import CPU, asks_for_work, measure_capacity
from musterd.dispatch.catalog import ANONYMOUS, Catalog
from musterd.dispatch.client_checks import ClientChecks
from musterd.dispatch.limits import (
    MAX_TASKS_PER_REPLY,
    InProgress,
    configured_limits,
    quota_day,
    tasks_per_reply,
)
from musterd.dispatch.policies import policy_for
from musterd.dispatch.preferences import settle_preferences
from musterd.dispatch.reasons import NOTHING_WAITS, messages_for
from musterd.dispatch.reports import EndedTask
from musterd.dispatch.selection import Selection
from musterd.dispatch.versions import VersionChooser
from musterd.lifecycle.bars import bar_of
from musterd.model.messages import Cause, Message
from musterd.model.tasks import Outcome
from musterd.settings.dispatch import DispatchSettings, JobLimit
from musterd_ext.checks import Requester
from musterd_ext.slots import SlotArray

NODE_POLL_SECONDS = 10.0

_BANNED = Message("This computer is banned from the project.", cause=Cause.BANNED)
_PAUSED = Message("This project is not sending tasks at the moment.", cause=Cause.PAUSED)
_OTHER_APPS = Message("Some of these tasks are of apps that you did not select, as your preferences allow.")
_UNKNOWN_KEY = Message(
    "This computer holds a code-signing key that the project does not know. "
    "Remove the project and add it again.",
    notice=True,
    cause=Cause.OTHER,
)


class Decision(Struct, gc=False):
    """Unless the reply is a short one, nothing of it may be sent before all of this is committed."""

    request: SchedulerRequest
    host: HostState
    reply: Reply
    now: float
    sent_today: dict[int, int] = {}
    ended: list[EndedTask] = []
    claims: Collection[Task] = ()
    resent: Collection[Task] = ()
    forgotten: Collection[RunningTask] = ()
    """Overdue tasks that the host no longer has. Their end is on record already."""
    new_global_prefs: str | None = None
    new_cross_project_id: str | None = None
    selection: Selection | None = None
    starved: bool = False
    """The host asked for work and was allowed some, but got none."""

    @property
    def handles(self) -> dict[int, int]:
        """The claimed slots, by job id. The caller must confirm, drop or release each."""
        return self.selection.handles if self.selection else {}


class Dispatcher:
    def __init__(
        self,
        settings: DispatchSettings,
        catalog: Catalog,
        slots: SlotArray,
        rng: random.Random,
        code_sign_key: str = "",
        rotation_signature: Callable[[str, int], str | None] = lambda key, client_version: None,
    ) -> None:
        self.catalog = catalog
        self._settings = settings
        self._slots = slots
        self._rng = rng
        self._key = code_sign_key.strip()
        self._rotation_signature = rotation_signature
        self._client_checks = ClientChecks(settings)
        self._policy = policy_for(settings)
        self._limits = configured_limits(settings)
        self._most_reports = min(settings.max_results_accepted or reports.MAX_REPORTS, reports.MAX_REPORTS)

    def screen(self, request: SchedulerRequest, now: float) -> Reply | None:
        """The reply to a request that has nothing to store and can get nothing, so needs no database."""
        if request.reports or request.trickles:
            return None
        message, forbidden = self._client_checks.check(request, now)
        if message and forbidden:
            return Reply([message], DAY)
        if now >= self.catalog.only_slots_until:  # it may be a node, which must be seen to be up
            return None
        if self._settings.dont_send_jobs:
            return Reply([_PAUSED])
        may_skip = self._settings.nowork_skip
        if may_skip and request.hostid and asks_for_work(request) and not self._slots.waiting_apps():
            return Reply([NOTHING_WAITS])
        return None

    def check_platform(self, request: SchedulerRequest) -> Reply | None:
        known = self.catalog.platforms
        if request.platform_name in known or not known.isdisjoint(request.alt_platforms):
            return None
        return refusal(
            f"This project does not support the platform '{request.platform_name:.80}'.",
            DAY,
            notice=True,
            cause=Cause.PLATFORM,
        )

    def decide(
        self,
        request: SchedulerRequest,
        host: HostState,
        now: float,
        *,
        weak_key: bool = False,
        claim: bool = True,
        taken: Collection[int] = (),
    ) -> Decision:
        """With `claim` off no slot is taken. `taken` are jobs that other requests are about to claim."""
        if short := Reply([_BANNED], DAY) if host.banned else self.check_platform(request):
            return Decision(request, host, short, now)
        reply = Reply(host=host, acks_trickles=bool(request.trickles))
        decision = Decision(request, host, reply, now, _sent_today(host, now))
        preferences = self._sync_account(decision, weak_key)
        running = self._take_reports(decision) if request.reports else host.running
        if request.held and self._settings.send_result_abort:
            reply.aborts, reply.aborts_if_not_started = reports.needless_tasks(request, host)
        if request.sticky_files:
            reply.files_to_delete = self._client_checks.files_to_delete(request)
        if request.coprocs and request.platform_name != ANONYMOUS and not host.node:
            reply.resources_without_apps = self._resources_without_apps(request)
        if host.node:
            reply.next_rpc_delay = NODE_POLL_SECONDS

        asks = asks_for_work(request)
        lost = reports.lost_tasks(request, host) if running and now >= host.shared_until else []
        may_get_work = self._may_get_work(decision, asks) and (host.node or not request.dont_send_work)
        selection = None
        if may_get_work and (asks or lost or host.node or self.catalog.has_non_cpu_intensive):
            selection = decision.selection = self._select(decision, preferences, running, claim, taken)
        if lost and self._reconcile(decision, lost, selection):
            return decision
        if selection and not self._is_too_soon(decision, asks):
            if lost:  # the selection counted the lost tasks, which have now ended
                gone = {task.name for task in lost}
                running = {name: task for name, task in running.items() if name not in gone}
                selection = decision.selection = self._select(decision, preferences, running, claim, taken)
            try:
                self._send_work(decision, selection, running, asks)
            except BaseException:
                self._slots.release(selection.handles.values())
                raise
        return decision

    def preview(self, decision: Decision) -> Selection:
        """The host's versions and limits before the decision gave it anything. It claims nothing."""
        host, now = decision.host, decision.now
        before = Decision(decision.request, host, Reply(), now, _sent_today(host, now))
        gone = {task.name for task in (*decision.forgotten, *(ended.task for ended in decision.ended))}
        running = {name: task for name, task in host.running.items() if name not in gone}
        return self._select(before, self._sync_account(before, weak_key=True), running, False, ())

    def _sync_account(self, decision: Decision, weak_key: bool) -> Preferences:
        request, account = decision.request, decision.host.account
        if not weak_key and request.cross_project_id not in ("", account.cross_project_id):
            decision.new_cross_project_id = account.cross_project_id = request.cross_project_id[:32]
        preferences, decision.new_global_prefs, decision.reply.global_preferences = settle_preferences(
            request,
            stored=account.global_prefs,
            venue=decision.host.venue,
            email_hash=md5_hex(account.email) if request.global_preferences else "",
            weak_key=weak_key,
            now=decision.now,
        )
        return preferences

    def _take_reports(self, decision: Decision) -> dict[str, RunningTask]:
        """Returns the tasks that are still running."""
        request, host, settings = decision.request, decision.host, self._settings
        accepted = request.reports[: self._most_reports]
        running = host.running.copy()
        foreign = {task.name: task for task in host.foreign_tasks} if host.foreign_tasks else {}
        ncpus = max(1, request.host_info.p_ncpus)
        for report in accepted:
            if task := running.pop(report.name, None) or foreign.pop(report.name, None):
                ended = reports.ended_by_report(task, report, ncpus, decision.now)
                if host.foreign_tasks and ended.outcome != Outcome.SUCCESS and task.name not in host.running:
                    continue  # a clone gave it up, but its own host may yet finish it
                if settings.dont_store_success_stderr and ended.outcome == Outcome.SUCCESS:
                    ended.report = replace(report, stderr="")
                decision.ended.append(ended)
        decision.reply.acks = list({report.name: None for report in accepted})
        return running

    def _resources_without_apps(self, request: SchedulerRequest) -> list[str]:
        classes, in_use = self.catalog.plan_classes, self.catalog.plan_classes_in_use
        kinds = {CPU, *(coproc.type for coproc in request.coprocs)}
        unused = [
            kind or "CPU" for kind in sorted(kinds) if not any(classes.runs_on(c, kind) for c in in_use)
        ]
        # If every resource were listed, the client would stop contacting the project.
        return unused if len(unused) < len(kinds) else []

    def _may_get_work(self, decision: Decision, asks: bool) -> bool:
        request, reply = decision.request, decision.reply
        message, forbidden = self._client_checks.check(request, decision.now)
        if message:
            reply.messages.append(message)
        if forbidden:
            reply.delay = DAY
            return False
        if request.code_sign_key != self._key:
            signature = request.code_sign_key and self._rotation_signature(
                request.code_sign_key, request.client_version
            )
            if signature is None:
                reply.messages.append(_UNKNOWN_KEY)
                return False
            reply.code_sign_key, reply.code_sign_key_signature = self._key, signature
        if self._settings.dont_send_jobs and asks:
            reply.messages.append(_PAUSED)
        return not self._settings.dont_send_jobs

    def _is_too_soon(self, decision: Decision, asks: bool) -> bool:
        waited, interval = decision.now - decision.host.rpc_at, self._settings.min_sendwork_interval
        if not 0 <= waited < interval or decision.host.node:
            return False
        if asks:
            text = f"The last request was too recent: {waited:.0f} s ago, and {interval:.0f} s must pass."
            decision.reply.messages.append(Message(text, cause=Cause.TOO_SOON))
        return True

    def _select(
        self,
        decision: Decision,
        preferences: Preferences,
        running: dict[str, RunningTask],
        claim: bool,
        taken: Collection[int],
    ) -> Selection:
        request, host, settings, catalog = decision.request, decision.host, self._settings, self.catalog
        choices = project_preferences(host.account.project_prefs, host.venue)
        capacity = measure_capacity(request, preferences, choices, settings, catalog.host_stats)
        yes, no = request.keywords_yes, request.keywords_no
        if not (yes or no):
            yes, no = choices.keywords_yes, choices.keywords_no
        requester = Requester(
            host.id,
            bar_of(settings, host.account.id, host.id),
            decision.now,
            capacity.disk,
            request.net_stats.bwdown,
            settings.reliable_on_priority,
            frozenset(yes) if yes and settings.keyword_sched else None,
            frozenset(no) if no and settings.keyword_sched else None,
            catalog.takes_uploads,
        )
        if taken:
            requester.passed_over.update(taken)
        limits = [*self._limits, JobLimit(jobs=choices.max_jobs)] if choices.max_jobs else self._limits
        return Selection(
            VersionChooser(request, host, capacity, choices, catalog, settings, self._rng, decision.now),
            self._policy,
            self._slots,
            requester,
            claim,
            InProgress(limits, running.values(), capacity, catalog) if limits else None,
            decision.sent_today,
            tasks_per_reply(settings, capacity),
            preferences.work_buf_min_days,
        )

    def _reconcile(self, decision: Decision, lost: list[RunningTask], selection: Selection | None) -> bool:
        """Resends lost tasks, or ends them. Returns whether any was resent; the reply then gets no others."""
        jobs = {job.id: job for job in decision.host.lost_jobs}
        most = self._settings.max_wus_to_send or MAX_TASKS_PER_REPLY
        decision.forgotten = [task for task in lost if task.overdue]
        for task in lost:
            if task.overdue or (selection and len(selection.tasks) >= most):
                continue
            job = None if task.abort else jobs.get(task.job_id)
            if not (selection and job and selection.resend(task, job)):
                outcome = Outcome.PROJECT_ABORT if task.abort else Outcome.LOST
                decision.ended.append(EndedTask(task, outcome, Report()))
        if not (selection and selection.tasks):
            return False
        decision.resent = decision.reply.tasks = selection.tasks
        decision.reply.messages.append(Message(f"Sending {len(selection.tasks)} lost tasks again."))
        return True

    def _send_work(
        self, decision: Decision, selection: Selection, running: dict[str, RunningTask], asks: bool
    ) -> None:
        host = decision.host
        if host.node:
            selection.add_placements(host.targeted_jobs)
        else:
            if host.targeted_jobs:
                selection.add_targeted(host.targeted_jobs)
            selection.fill(running.values())
            if asks and not selection.tasks:
                decision.starved = True
                decision.reply.messages += messages_for(selection)
            elif selection.chooser.preferences.app_ids and selection.has_unselected_tasks():
                decision.reply.messages.append(_OTHER_APPS)
        decision.claims = decision.reply.tasks = selection.tasks


def _sent_today(host: HostState, now: float) -> dict[int, int]:
    return host.sent_today.copy() if quota_day(host.id, now) == quota_day(host.id, host.rpc_at) else {}
