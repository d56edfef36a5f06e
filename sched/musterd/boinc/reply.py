"""Scheduler replies: an element to a line, which every client version can read."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from musterd.boinc.host_state import HostState, md5_hex
from musterd.boinc.links import render_links
from musterd.boinc.signing import certifier
from musterd.boinc.transfers import render_transfers
from musterd.boinc.workunits import DispatchJob, flag
from musterd.boinc.xml_text import MESSAGE_LIMIT, element, escape
from musterd.clock import DAY
from musterd.model.apps import App, AppVersion
from musterd.model.messages import Cause, Message
from musterd.model.transfers import Transfer
from musterd.settings import Settings
from musterd_ext.reply_parts import MASTER_URL, acks, file_infos, file_refs, identity, task_elements

MAX_DELAY = 2 * DAY

_FIRST_WITH_NOTICES = 61200
_FIRST_WITH_TOKENISER = 70000
_FIRST_WITHOUT_DCF = 70028
_FIRST_WITH_NO_RSC_APPS = 70040
_OLD_REFUSALS = {"CPU": b"no_cpu_apps", "NVIDIA": b"no_cuda_apps", "ATI": b"no_ati_apps"}
_OLD_OUTPUT_FLAGS = b"<generated_locally/>\n<upload_when_present/>\n"


class VersionText(Struct, frozen=True, gc=False):
    """The fixed parts of the elements for one version. A host's own program has only `label`."""

    label: bytes
    """What a `result` says of its version."""
    app: bytes = b""
    start: bytes = b""
    """Its files and its `app_version`, up to the figures that depend on the host."""


def version_label(platform: str, version_num: int, plan_class: str) -> bytes:
    number = b"<version_num>%d</version_num>\n" % version_num
    return element("platform", platform) + number + element("plan_class", plan_class, 63)


def render_version(app: App, version: AppVersion) -> VersionText:
    label = version_label(version.platform, version.version_num, version.plan_class)
    app_lines = (
        b"<app>\n",
        element("name", app.name),
        element("user_friendly_name", app.title or app.name),
        flag(b"non_cpu_intensive", app.non_cpu_intensive),
        flag(b"fraction_done_exact", app.fraction_done_exact),
        b"</app>\n",
    )
    version_lines = (
        file_infos(version.files),
        b"<app_version>\n",
        element("app_name", app.name),
        label,
        element("api_version", version.api_version) if version.api_version else b"",
        element("file_prefix", version.file_prefix) if version.file_prefix else b"",
        flag(b"is_wrapper", version.is_wrapper),
        flag(b"needs_network", version.needs_network),
        flag(b"dont_throttle", version.dont_throttle),
        file_refs(version.files),
    )
    return VersionText(label, b"".join(app_lines), b"".join(version_lines))


class Program(Struct, eq=False, gc=False):
    """A version as one host is to run it."""

    text: VersionText
    ncpus: float
    flops: float
    coproc: str = ""
    ngpus: float = 0.0
    gpu_ram: float = 0.0
    cmdline: str = ""


class Task(Struct, gc=False):
    job: DispatchJob
    program: Program
    version_id: int
    hr_class: int
    """What the job is committed to by this task; 0 for nothing, as with `pins_version`."""
    pins_version: bool
    deadline: float
    estimate: float
    peak_flops: float
    bounds: bytes
    report_immediately: bool
    wait: float = 0.0
    """Seconds for which it should queue on the host."""
    replica: int = -1
    """Known once the database has granted the claim."""


class Reply(Struct, gc=False):
    messages: list[Message] = []
    delay: float = 0.0
    project_is_down: bool = False
    host: HostState | None = None
    """None makes a short reply, which says nothing about the host or its user."""
    assigns_host_id: bool = False
    next_rpc_delay: float = 0.0
    acks: Sequence[str] = ()
    tasks: Sequence[Task] = ()
    aborts: Sequence[str] = ()
    aborts_if_not_started: Sequence[str] = ()
    files_to_delete: Sequence[str] = ()
    resources_without_apps: Sequence[str] = ()
    global_preferences: str | None = None
    code_sign_key: str = ""
    code_sign_key_signature: str = ""
    acks_trickles: bool = False
    transfers: Sequence[Transfer] = ()
    has_links: bool = False
    """Clients keep the project's links and feed, so one reply a day has them."""


def refusal(text: str, delay: float = 0.0, *, notice: bool = False, cause: Cause = Cause.NONE) -> Reply:
    return Reply([Message(text, notice, cause)], delay)


class ReplyWriter:
    def __init__(self, settings: Settings, upload_secret: bytes) -> None:
        dispatch = settings.dispatch
        self._certify = certifier(upload_secret)
        interval = dispatch.min_sendwork_interval
        self._least_delay = max(1.01 * interval, interval + 1) if interval else 0.0
        self._next_rpc_delay = dispatch.next_rpc_delay
        self._links = render_links(settings)
        self._start = (
            b"<scheduler_reply>\n<scheduler_version>803</scheduler_version>\n"
            # Only a configured address: a client that is told another one resets the project.
            + (element("master_url", settings.server.master_url) if settings.server.master_url else b"")
            + element("project_name", settings.server.long_name)
            + flag(b"ended", dispatch.ended)
            + flag(b"send_full_workload", dispatch.workload_sim)
        )
        self._log_requests = [
            b"<%b>%%d</%b>\n" % (tag, tag)
            for tag, wanted in (
                (b"send_time_stats_log", dispatch.request_time_stats_log),
                (b"send_job_log", dispatch.request_job_log),
            )
            if wanted
        ]

    def render(self, reply: Reply, client_version: int, master_url: bytes) -> bytes:
        out = [self._start]
        if client_version >= _FIRST_WITHOUT_DCF:
            out.append(b"<dont_use_dcf/>\n")
        if reply.delay or self._least_delay:
            delay = min(max(reply.delay, self._least_delay), MAX_DELAY)
            out.append(b"<request_delay>%.2f</request_delay>\n" % delay)
        if next_rpc_delay := reply.next_rpc_delay or self._next_rpc_delay:
            out.append(b"<next_rpc_delay>%.2f</next_rpc_delay>\n" % next_rpc_delay)
        for message in reply.messages:
            loud = b"high" if 0 < client_version < _FIRST_WITH_NOTICES else b"notice"
            priority, text = loud if message.notice else b"low", escape(message.text, MESSAGE_LIMIT)
            out.append(b'<message priority="%b">%b</message>\n' % (priority, text))
        if reply.project_is_down:
            out.append(b"<project_is_down/>\n")
        if reply.host is not None:
            self._write_host(out, reply, reply.host)
            _write_instructions(out, reply, client_version)
            if reply.transfers:
                out.append(render_transfers(reply.transfers, self._certify).replace(MASTER_URL, master_url))
            if reply.has_links:
                out.append(self._links.replace(MASTER_URL, master_url))
        if not reply.tasks:
            out.append(b"</scheduler_reply>\n")
            return b"".join(out)
        self._write_tasks(out, reply.tasks, client_version)
        out.append(b"</scheduler_reply>\n")
        return b"".join(out).replace(MASTER_URL, master_url)

    def _write_host(self, out: list[bytes], reply: Reply, host: HostState) -> None:
        account = host.account
        out.append(identity(host, *_public_hashes(account.email, account.cross_project_id)))
        if reply.assigns_host_id:
            out.append(b"<hostid>%d</hostid>\n" % host.id)
        if account.project_prefs:
            out.append(_block(b"project_preferences", account.project_prefs))
        if reply.global_preferences:
            out.append(_block(b"global_preferences", reply.global_preferences))
        if reply.code_sign_key:
            out.append(_block(b"code_sign_key", reply.code_sign_key))
        if reply.code_sign_key_signature:
            out.append(_block(b"code_sign_key_signature", reply.code_sign_key_signature))
        for request in self._log_requests:
            out.append(request % max(host.rpc_at, 1))
        for _, task, time, body in host.trickles:
            head = element("result_name", task) + b"<time>%d</time>\n" % time
            out.append(b"<trickle_down>\n%b%b</trickle_down>\n" % (head, body.encode()))

    def _write_tasks(self, out: list[bytes], tasks: Sequence[Task], client_version: int) -> None:
        is_old = client_version < _FIRST_WITH_TOKENISER
        output_flags = _OLD_OUTPUT_FLAGS if is_old else b""
        written: set[Program | bytes] = set()
        for task in tasks:
            program = task.program
            if program not in written and program.text.start:
                if program.text.app not in written:
                    out.append(program.text.app)
                written |= {program, program.text.app}
                _write_version(out, program, is_old)
            out.append(task_elements(task, output_flags, self._certify))


@lru_cache(maxsize=2**14)
def _public_hashes(email: str, cross_project_id: str) -> tuple[bytes, bytes]:
    return md5_hex(email).encode(), md5_hex(cross_project_id + email).encode()


def _block(tag: bytes, lines: str) -> bytes:
    return b"<%b>\n%b\n</%b>\n" % (tag, lines.strip("\n").encode(), tag)


def _write_version(out: list[bytes], program: Program, is_old: bool) -> None:
    out.append(program.text.start)
    out.append(b"<avg_ncpus>%f</avg_ncpus>\n<flops>%.0f</flops>\n" % (program.ncpus, program.flops))
    if program.cmdline:
        out.append(element("cmdline", program.cmdline))
    if program.coproc:
        kind = element("type", "CUDA" if is_old and program.coproc == "NVIDIA" else program.coproc)
        out.append(b"<coproc>\n%b<count>%f</count>\n</coproc>\n" % (kind, program.ngpus))
    if program.gpu_ram:
        out.append(b"<gpu_ram>%.0f</gpu_ram>\n" % program.gpu_ram)
    out.append(b"</app_version>\n")


def _write_instructions(out: list[bytes], reply: Reply, client_version: int) -> None:
    if reply.acks:
        out.append(acks(reply.acks))
    for name in reply.aborts:
        out.append(b"<result_abort>\n%b</result_abort>\n" % element("name", name))
    for name in reply.aborts_if_not_started:
        out.append(
            b"<result_abort_if_not_started>\n%b</result_abort_if_not_started>\n" % element("name", name)
        )
    for name in reply.files_to_delete:
        out.append(element("delete_file_info", name))
    for name in reply.resources_without_apps:
        if client_version >= _FIRST_WITH_NO_RSC_APPS:
            out.append(element("no_rsc_apps", name))
        elif tag := _OLD_REFUSALS.get(name):
            out.append(b"<%b>1</%b>\n" % (tag, tag))
    if reply.acks_trickles:
        out.append(b"<message_ack/>\n")
