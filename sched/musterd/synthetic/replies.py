"""A scheduler reply as a client sees it. Field names are element names, unless `field(name=...)` differs."""

import html
import re
from typing import get_args, get_origin

from msgspec import Struct, field
from msgspec.structs import fields

from musterd_ext.elements import Kind, Member, Reader


class MalformedReply(ValueError):
    """The client would drop this reply whole."""


class FileInfo(Struct, gc=False):
    name: str = ""
    urls: list[str] = field(name="url", default=[])
    download_urls: list[str] = field(name="download_url", default=[])
    upload_urls: list[str] = field(name="upload_url", default=[])
    nbytes: float = 0.0
    max_nbytes: float = 0.0
    md5_cksum: str = ""
    file_signature: str = ""
    xml_signature: str = ""
    executable: bool = False
    sticky: bool = False

    @property
    def upload_url(self) -> str:
        return next(iter(self.upload_urls or [url for url in self.urls if "file_upload_handler" in url]), "")

    @property
    def download_url(self) -> str:
        plain = [url for url in self.urls if "file_upload_handler" not in url]
        return next(iter(self.download_urls or plain), "")


class FileRef(Struct, gc=False):
    file_name: str = ""
    open_name: str = ""
    main_program: bool = False
    copy_file: bool = False
    optional: bool = False


class AppInfo(Struct, gc=False):
    name: str = ""
    user_friendly_name: str = ""
    non_cpu_intensive: bool = False


class CoprocUse(Struct, gc=False):
    type: str = ""
    count: float = 0.0


class VersionInfo(Struct, gc=False):
    app_name: str = ""
    version_num: int = 0
    platform: str = ""
    plan_class: str = ""
    avg_ncpus: float = 1.0
    flops: float = 0.0
    cmdline: str = ""
    coproc: CoprocUse | None = None
    gpu_ram: float = 0.0
    files: list[FileRef] = field(name="file_ref", default=[])


class Workunit(Struct, gc=False):
    name: str = ""
    app_name: str = ""
    rsc_fpops_est: float = 0.0
    rsc_fpops_bound: float = 0.0
    rsc_memory_bound: float = 0.0
    rsc_disk_bound: float = 0.0
    command_line: str = ""
    files: list[FileRef] = field(name="file_ref", default=[])


class Result(Struct, gc=False):
    name: str = ""
    wu_name: str = ""
    report_deadline: float = 0.0
    platform: str = ""
    version_num: int = 0
    plan_class: str = ""
    report_immediately: bool = False
    files: list[FileRef] = field(name="file_ref", default=[])


class Named(Struct, gc=False):
    name: str = ""


class Message(Struct, gc=False):
    priority: str
    text: str


class SchedulerReply(Struct, gc=False):
    scheduler_version: int = 0
    master_url: str = ""
    project_name: str = ""
    hostid: int = 0
    userid: int = 0
    request_delay: float = 0.0
    next_rpc_delay: float = 0.0
    project_is_down: bool = False
    email_hash: str = ""
    cross_project_id: str = ""
    user_create_time: float = 0.0
    user_total_credit: float = 0.0
    host_total_credit: float = 0.0
    host_venue: str = ""
    code_sign_key: str = ""
    global_preferences: str = ""  # with its inner elements, as are the next two
    project_preferences: str = ""
    trickles_down: list[str] = field(name="trickle_down", default=[])
    message_ack: bool = False
    dont_use_dcf: bool = False
    ended: bool = False
    send_full_workload: bool = False
    send_time_stats_log: float = 0.0
    send_job_log: float = 0.0
    no_rsc_apps: list[str] = []
    deleted_files: list[str] = field(name="delete_file_info", default=[])
    raw_messages: list[str] = field(name="message", default=[])
    acks: list[Named] = field(name="result_ack", default=[])
    aborts: list[Named] = field(name="result_abort", default=[])
    aborts_if_not_started: list[Named] = field(name="result_abort_if_not_started", default=[])
    apps: list[AppInfo] = field(name="app", default=[])
    files: list[FileInfo] = field(name="file_info", default=[])
    versions: list[VersionInfo] = field(name="app_version", default=[])
    workunits: list[Workunit] = field(name="workunit", default=[])
    results: list[Result] = field(name="result", default=[])

    @property
    def acked(self) -> list[str]:
        return [ack.name for ack in self.acks]

    @property
    def messages(self) -> list[Message]:
        return [_message(raw) for raw in self.raw_messages]


def _message(raw: str) -> Message:
    attributes, _, text = raw.partition(">")
    priority = re.search(r'priority="([^"]*)"', attributes)
    return Message(priority[1] if priority else "", html.unescape(text.strip()))


_KINDS = {str: Kind.TEXT, int: Kind.INTEGER, float: Kind.NUMBER, bool: Kind.FLAG}


def _reader(struct: type[Struct], only: dict[type, str]) -> Reader:
    """`only` names the fields to read, for the structs of which not all are wanted."""
    members = []
    for each in fields(struct):
        if struct in only and each.name not in only[struct].split():
            continue
        inner = next(iter(get_args(each.type)), each.type)  # of a list, or of `... | None`
        kind = Kind.RAW if each.name == "raw_messages" else _KINDS.get(inner, Kind.NESTED)
        reader = _reader(inner, only) if kind == Kind.NESTED else None
        members.append(Member(each.encode_name, each.name, kind, get_origin(each.type) is list, reader))
    return Reader(struct, members)


_WHOLE = _reader(SchedulerReply, {})
_BRIEF = _reader(
    SchedulerReply,
    {
        SchedulerReply: "hostid userid request_delay project_is_down cross_project_id code_sign_key"
        " raw_messages acks versions workunits results",
        VersionInfo: "app_name version_num platform plan_class avg_ncpus flops coproc",
        Workunit: "name app_name rsc_memory_bound rsc_disk_bound",
        Result: "name wu_name platform version_num plan_class files",
        FileRef: "file_name",
    },
)
_START, _END = b"<scheduler_reply>", b"</scheduler_reply>"


def parse_reply(body: bytes, *, brief: bool = False) -> SchedulerReply:
    """`brief` reads only what it takes to check the tasks and to report them, in half the time."""
    start, end = body.find(_START), body.rfind(_END)
    if start < 0:
        raise MalformedReply("not a scheduler reply")
    if end < start:
        raise MalformedReply("the reply is cut short")
    try:
        reply: SchedulerReply = (_BRIEF if brief else _WHOLE).read(body, start + len(_START), end)
    except ValueError as error:
        raise MalformedReply(f"malformed reply: {error}") from None
    return reply
