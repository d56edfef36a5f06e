"""The two kinds of host under load: the model client, and one that always asks for the same."""

import time
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace

from musterd.boinc.request import Report
from musterd.clock import DAY
from musterd.synthetic.client import Call, Client
from musterd.synthetic.fleet import Machine, host_cpid
from musterd.synthetic.offers import (
    Fate,
    KnownVersions,
    Offer,
    Output,
    Refusal,
    final_report,
    first_versions,
    md5_of,
    read_offers,
)
from musterd.synthetic.replies import SchedulerReply
from musterd.synthetic.writer import Details, Origin, render_request, report_text

_GAP = "\0"
"""Stands for a value while a template is written."""
_CLAIMED_SECONDS = 100.0


@dataclass
class Site:
    """What the hosts of one process share."""

    name: str
    random: Random
    output: Output
    tasks_per_call: int
    upload_url: str
    """Reports repeat one, and no server reads it."""
    code_sign_key: str = ""
    leaving: bool = False
    """Hosts hand back what they hold and ask for nothing."""
    user_cpids: dict[bytes, bytes] = field(default_factory=dict)
    request_templates: dict[object, bytes] = field(default_factory=dict)
    report_templates: dict[object, bytes] = field(default_factory=dict)
    distinct_outputs: bool = False

    def output_for(self, offer: Offer) -> Output:
        """What an honest host writes."""
        return self.output.of_job(offer.workunit.name) if self.distinct_outputs else self.output


class FixedHost:
    """Reports all that it got last time and asks for as much again. Its requests are filled-in templates."""

    __slots__ = (
        "cpid",
        "finished",
        "hostid",
        "key",
        "known_versions",
        "rpc_seqno",
        "serial",
        "site",
        "wants_work",
    )

    def __init__(self, site: Site, machine: Machine, serial: int, key: str) -> None:
        self.site, self.key, self.known_versions = site, key.encode(), first_versions(machine)
        self.start_afresh(serial)

    def start_afresh(self, serial: int) -> None:
        """Becomes a new host on the same machine. The old one's tasks are never reported."""
        self.serial, self.cpid = serial, host_cpid(self.site.name, serial).encode()
        self.known_versions = first_versions(self.known_versions.machine)
        self.hostid = self.rpc_seqno = 0
        self.wants_work = False
        self.finished: dict[str, tuple[bytes, str]] = {}
        """By task: the template of its report, and the names that fill it."""

    @property
    def forger(self) -> int:
        """Hosts with the same number give the same wrong answers."""
        return self.serial

    @property
    def holds_tasks(self) -> bool:
        return bool(self.finished)

    def request(self) -> tuple[bytes, list[str]]:
        """The next request, and the names of the tasks that it reports."""
        site, cpid = self.site, self.cpid
        count = 0 if site.leaving else site.tasks_per_call
        kind = (
            self.known_versions,
            count,
            self.serial & 1 if self.known_versions.machine.card else 0,
            site.code_sign_key if self.hostid else "",
        )
        template = site.request_templates.get(kind)
        if template is None:
            template = site.request_templates[kind] = _request_template(*kind)
        reports = [text % tuple(names.encode().split(b"\0")) for text, names in self.finished.values()]
        identity = self.key, self.hostid, self.rpc_seqno, site.user_cpids.get(self.key, b""), cpid[:12], cpid
        body = template % (*identity, b"".join(reports))
        self.rpc_seqno += self.hostid > 0
        self.wants_work = count > 0
        return body, list(self.finished)

    def receive(self, reply: SchedulerReply, acked: frozenset[str]) -> tuple[list[Offer], list[Refusal]]:
        site, finished = self.site, self.finished
        if reply.hostid:
            self.hostid, self.rpc_seqno = reply.hostid, 0
            site.code_sign_key = site.code_sign_key or reply.code_sign_key
            site.user_cpids[self.key] = reply.cross_project_id.encode()
        for name in acked:
            finished.pop(name, None)
        if not reply.results:
            return [], []
        self.known_versions, offers, refusals = read_offers(reply, self.known_versions, site.random)
        for offer in offers:
            result = offer.result
            kind = offer.key, len(result.files), offer.fate, self.known_versions.machine.group.client
            template = site.report_templates.get(kind)
            if template is None:
                template = site.report_templates[kind] = self._report_template(offer)
            names = result.name
            if offer.fate is not Fate.FAILED:
                for file in result.files:
                    names = f"{names}\0{file.file_name}"
            if offer.fate is Fate.FORGED:
                honest, forged = md5_of(site.output), md5_of(site.output.forged_by(self.serial))
                template = template.replace(honest.encode(), forged.encode())
            elif site.distinct_outputs:
                template = template.replace(
                    md5_of(site.output).encode(), md5_of(site.output_for(offer)).encode()
                )
            finished[result.name] = template, names
        return offers, refusals

    def _report_template(self, offer: Offer) -> bytes:
        result = offer.result
        output = None if offer.fate is Fate.FAILED else self.site.output
        report = final_report(_GAP, _CLAIMED_SECONDS, (_GAP,) * len(result.files), output)
        origin = Origin(result.platform, result.version_num, result.plan_class, self.site.upload_url)
        return _with_gaps(report_text(report, origin, self.known_versions.machine.group.client).encode())

    def call_failed(self) -> None:
        pass

    def sit_out(self, seconds: float) -> None:
        pass


def _with_gaps(text: bytes) -> bytes:
    return text.replace(b"%", b"%%").replace(_GAP.encode(), b"%b")


def _request_template(known_versions: KnownVersions, count: int, odd: int, code_sign_key: str) -> bytes:
    """Asks for `count` tasks as that many idle instances. Half of the hosts with a GPU ask for that."""
    machine = known_versions.machine
    seconds, instances = float(count > 0), float(count)
    request = replace(
        machine.blank_request,
        authenticator=_GAP,
        hostid=-1,
        rpc_seqno=-1,
        code_sign_key=code_sign_key,
        cross_project_id=_GAP,
        host_info=machine.identified(_GAP),
        reports=(Report(),),
        app_versions=known_versions.described,
    )
    if machine.card and odd:
        request.coprocs = (replace(machine.card, req_secs=seconds, req_instances=instances),)
    else:
        request.work_req_seconds = request.cpu_req_secs = seconds
        request.cpu_req_instances = instances
    before, _, rest = render_request(request, Details(now=time.time())).partition(b"<result>\n")
    text = before + _GAP.encode() + rest.partition(b"</result>\n")[2]
    return _with_gaps(text).replace(b">-1<", b">%d<")


class ModelHost:
    """The model client. Before each request, its own clock jumps to the time at which it would call."""

    __slots__ = ("_call", "_client", "_project", "serial", "site", "wants_work")
    _call: Call

    def __init__(self, site: Site, machine: Machine, serial: int, key: str) -> None:
        self.site, self.wants_work = site, False
        self._install(machine, serial, key)

    def start_afresh(self, serial: int) -> None:
        old = self._client
        self._install(old.machine, serial, self._project.authenticator)
        self._client.succeed(old)

    def join(self, first: "ModelHost") -> None:
        """Enters the ring or the set of clones that begins with `first`."""
        self._client.join(first._client)

    def _install(self, machine: Machine, serial: int, key: str) -> None:
        site, self.serial = self.site, serial
        cpid = host_cpid(site.name, serial)
        self._client = Client(machine, serial, cpid, time.time(), site.random, site.output)
        self._project = self._client.attach("", key)

    @property
    def hostid(self) -> int:
        return self._project.hostid

    @property
    def forger(self) -> int:
        return self._client.forger

    @property
    def known_versions(self) -> KnownVersions:
        return self._project.known_versions

    @property
    def holds_tasks(self) -> bool:
        return bool(self._project.finished or self._client.tasks_of(self._project))

    def request(self) -> tuple[bytes, list[str]]:
        client, project = self._client, self._project
        if self.site.leaving:
            call = client.hand_back(project)
        else:
            while not (due := client.next_call(client.now + 30 * DAY)):
                client.update(project)
            call = due
        self._call, self.wants_work = call, bool(call.cpu.seconds or call.gpu.seconds)
        request = client.request(call)
        origins = {
            finished.report.name: Origin(*finished.key[1:], self.site.upload_url)
            for finished in project.finished
        }
        total, runnable, willing = client.share_fractions(project)
        details = Details(
            now=time.time(),
            uptime=client.uptime(client.now),
            resource_share_fraction=total,
            rrs_fraction=runnable,
            prrs_fraction=willing,
            work_buf_additional_days=client.machine.extra_buffer / DAY,
            origins=origins,
        )
        return render_request(request, details), [report.name for report in request.reports]

    def receive(self, reply: SchedulerReply, acked: frozenset[str]) -> tuple[list[Offer], list[Refusal]]:
        if reply.code_sign_key == self.site.code_sign_key:
            reply.code_sign_key = self.site.code_sign_key  # one copy for all hosts
        self.site.code_sign_key = self.site.code_sign_key or reply.code_sign_key
        return self._client.receive(self._call, reply, skew=self._client.now - time.time())

    def call_failed(self) -> None:
        self._client.call_failed(self._call)

    def sit_out(self, seconds: float) -> None:
        """Computes for the length of the project's outage."""
        self._client.compute_until(self._client.now + seconds)


Host = FixedHost | ModelHost
