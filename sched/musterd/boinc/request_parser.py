"""Reads scheduler requests. The rules here tell the compiled scanner where each element goes.

What comes out is safe to store: text is valid Unicode without NUL and is cut to its limit, floats are
finite and within ±1e30, and integers fit 32 bits (`hostid`: 64). A number that cannot be read keeps
its default.
"""

import re
import sys
from collections.abc import Callable
from functools import partial

from msgspec import Struct, structs

from musterd.boinc import request as wire
from musterd.boinc.coprocs import complete_coproc
from musterd_ext.request import Kind, Rule, ScanError, safe_text, scan

# A request with more is refused.
MAX_ITEMS = 500_000  # of all kinds together
MAX_TASKS = 100_000  # reported, held or queued; likewise sticky files and trickle messages
MAX_VERSIONS = 10_000  # likewise the files of one report, and keywords
MAX_DEVICES = 64  # coprocessor types, platforms, OpenCL CPUs, WSL distributions

# Longer text is cut.
MAX_NAME_BYTES = 255
MAX_DESCRIPTION_BYTES = 1024
MAX_LIST_BYTES = 16 * 1024  # CPU features, OpenCL extensions, a key
MAX_STDERR_BYTES = 64 * 1024
MAX_TRICKLE_BYTES = 256 * 1024
MAX_LOG_BYTES = 1024 * 1024
MAX_PREFERENCES_BYTES = 64 * 1024  # longer ones are ignored, since a part of them would be of no use

_KINDS: dict[object, Kind] = {int: Kind.INT32, float: Kind.FLOAT, bool: Kind.FLAG, str: Kind.TEXT}
_TRICKLE_HEADER = re.compile(
    rb"\s*+(?:<result_name>([^<]*+)</result_name>\s*+)?"
    rb"(?:<time>\s*+(-?[0-9]{1,18}(?:\.[0-9]{1,18})?)?[^<]*+</time>\s*+)?"
    rb"(?:<variety>([^<]*+)</variety>)?"
)


class MalformedRequest(Exception):
    """A body that is not a whole request. Its text can be shown to the host's owner."""


def parse_request(body: bytes) -> wire.SchedulerRequest:
    try:
        request: wire.SchedulerRequest = scan(REQUEST_RULE, body, MAX_ITEMS)
    except ScanError as error:
        raise MalformedRequest(f"The request cannot be read: {error}.") from None
    for coproc in request.coprocs:
        complete_coproc(coproc)
    return request


def _rule(tag: str, kind: Kind, attribute: str = "", max_bytes: int = MAX_NAME_BYTES, most: int = 0) -> Rule:
    return Rule(tag, kind, sys.intern(attribute or tag), max_bytes=max_bytes, max_count=most)


def _fields(struct: type[Struct], **special: Rule | None) -> list[Rule]:
    """A rule for each plain field, except where one is given by the field's name (None: no rule)."""
    plain = [
        _rule(field.encode_name, _KINDS[field.type], field.name)
        for field in structs.fields(struct)
        if field.type in _KINDS and field.name not in special
    ]
    return plain + [rule for rule in special.values() if rule is not None]


def _record(
    tag: str, make: Callable[[], Struct], children: list[Rule], attribute: str = "", most: int = 0
) -> Rule:
    return Rule(tag, Kind.RECORD, sys.intern(attribute or tag), make=make, children=children, max_count=most)


def _plain_record(tag: str, struct: type[Struct], attribute: str = "", most: int = 0) -> Rule:
    return _record(tag, struct, _fields(struct), attribute, most)


def _group(tag: str, *children: Rule, marks: str = "") -> Rule:
    """`marks` names an attribute that turns from None to empty when the element comes."""
    return Rule(tag, Kind.GROUP, marks, children=children)


def _raw(tag: str, read: Callable[[bytes], object], attribute: str = "", most: int = 0) -> Rule:
    return Rule(tag, Kind.RAW, attribute or tag, make=read, max_count=most)


def _escaped(*tags: str, max_bytes: int = MAX_DESCRIPTION_BYTES) -> dict[str, Rule]:
    return {tag: _rule(tag, Kind.ESCAPED_TEXT, max_bytes=max_bytes) for tag in tags}


def _read_preferences(raw: bytes) -> str | None:
    return safe_text(raw) if len(raw) <= MAX_PREFERENCES_BYTES else None


def _read_log(raw: bytes) -> str:
    if len(raw) > MAX_LOG_BYTES:
        raw = raw[-MAX_LOG_BYTES:].partition(b"\n")[2]
    return safe_text(raw.lstrip())


def _read_trickle(raw: bytes) -> wire.Trickle:
    header = _TRICKLE_HEADER.match(raw)
    assert header is not None  # all of it is optional
    task, time, variety = header.groups(b"")
    return wire.Trickle(
        result_name=safe_text(task.strip()[:MAX_NAME_BYTES]),
        time=float(time or 0),
        variety=safe_text(variety.strip()[:MAX_NAME_BYTES]),
        text=safe_text(raw[header.end() :].strip()[:MAX_TRICKLE_BYTES]),
    )


_OPENCL = _fields(wire.OpenCL, extensions=_rule("extensions", Kind.TEXT, max_bytes=MAX_LIST_BYTES))

_DISTRO = [
    *_fields(wire.WslDistro, **_escaped("distro_name", "os_name", "os_version")),
    _rule("distro_version", Kind.INT32, "boinc_buda_runner_version"),
]

_HOST_INFO = _fields(
    wire.HostInfo,
    **_escaped("p_vendor", "p_model", "os_name", "os_version", "product_name", "virtualbox_version"),
    **_escaped("p_features", max_bytes=MAX_LIST_BYTES),
    opencl_cpus=_group(
        "opencl_cpu_prop", _record("opencl_cpu_info", wire.OpenCL, _OPENCL, "opencl_cpus", MAX_DEVICES)
    ),
    wsl_distros=_group("wsl", _record("distro", wire.WslDistro, _DISTRO, "wsl_distros", MAX_DEVICES)),
)


def _coproc(tag: str, type_name: str = "") -> Rule:
    children = _fields(
        wire.Coproc,
        type=None if type_name else _rule("type", Kind.TEXT),
        model=_rule("model", Kind.TEXT, "name"),
        opencl=_record("coproc_opencl", wire.OpenCL, _OPENCL, "opencl"),
    )
    return _record(tag, partial(wire.Coproc, type_name), children, "coprocs", MAX_DEVICES)


_COPROCS = _group(
    "coprocs",
    _coproc("coproc_cuda", "NVIDIA"),
    _coproc("coproc_ati", "ATI"),
    _coproc("coproc_intel_gpu", "intel_gpu"),
    _coproc("coproc_apple_gpu", "apple_gpu"),
    _coproc("coproc"),
)

_REPORT = _fields(
    wire.Report,
    stderr=_rule("stderr_out", Kind.STDERR, "stderr", MAX_STDERR_BYTES),
    files=_plain_record("file_info", wire.ReportedFile, "files", MAX_VERSIONS),
)

_HOST_VERSION = [
    *_fields(wire.HostVersion, coproc_type=None, coproc_count=None),
    _group("coproc", _rule("type", Kind.TEXT, "coproc_type"), _rule("count", Kind.FLOAT, "coproc_count")),
]

_QUEUED_TASK = [*_fields(wire.QueuedTask), _rule("cpu_time_remaining", Kind.FLOAT, "time_remaining")]

REQUEST_RULE = _record(
    "scheduler_request",
    wire.SchedulerRequest,
    _fields(
        wire.SchedulerRequest,
        hostid=_rule("hostid", Kind.INT64),
        alt_platforms=_group("alt_platform", _rule("name", Kind.TEXT, "alt_platforms", most=MAX_DEVICES)),
        code_sign_key=_rule("code_sign_key", Kind.TEXT, max_bytes=MAX_LIST_BYTES),
        working_preferences=_group(
            "working_global_preferences",
            _plain_record("global_preferences", wire.Preferences, "working_preferences"),
        ),
        global_preferences=_raw("global_preferences", _read_preferences),
        time_stats=_plain_record("time_stats", wire.TimeStats),
        net_stats=_plain_record("net_stats", wire.NetStats),
        disk_usage=_plain_record("disk_usage", wire.DiskUsage),
        host_info=_record("host_info", wire.HostInfo, _HOST_INFO),
        coprocs=_COPROCS,
        reports=_record("result", wire.Report, _REPORT, "reports", MAX_TASKS),
        held=_group(
            "other_results", _plain_record("other_result", wire.HeldTask, "held", MAX_TASKS), marks="held"
        ),
        app_versions=_group(
            "app_versions",
            _record("app_version", wire.HostVersion, _HOST_VERSION, "app_versions", MAX_VERSIONS),
        ),
        workload=_group(
            "in_progress_results",
            _record("ip_result", wire.QueuedTask, _QUEUED_TASK, "workload", MAX_TASKS),
            marks="workload",
        ),
        sticky_files=_plain_record("file_info", wire.ReportedFile, "sticky_files", MAX_TASKS),
        trickles=_raw("msg_from_host", _read_trickle, "trickles", MAX_TASKS),
        time_stats_log=_raw("time_stats_log", _read_log),
        job_log=_raw("job_log", _read_log),
        client_opaque=_raw("client_opaque", lambda raw: None),
        keywords=_group(
            "user_keywords",
            _rule("yes", Kind.INT32, "keywords_yes", most=MAX_VERSIONS),
            _rule("no", Kind.INT32, "keywords_no", most=MAX_VERSIONS),
        ),
    ),
)
