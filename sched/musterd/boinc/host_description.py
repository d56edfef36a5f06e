"""The stored description of a host. Its size is bounded, and what a request omits keeps its value."""

from typing import TypeVar

import msgspec
from msgspec import Struct, structs

from musterd.boinc.host_state import description
from musterd.boinc.request import SchedulerRequest

MAX_DESCRIPTION_BYTES = 32 * 1024

S = TypeVar("S", bound=Struct)

# Clients leave these out, or send zero, to say that the host does not have them.
_OPTIONAL = frozenset(
    {"alt_platforms", "coprocs", "app_versions", "keywords_yes", "keywords_no", "dont_use_docker"}
    | {"virtualbox_version", "docker_version", "p_vm_extensions_disabled", "opencl_cpus", "wsl_distros"}
    | {"use_wslc", "dont_use_wsl", "timezone", "m_swap"}
)
_VERSION = frozenset({"minor_version", "release"})

_encode = msgspec.msgpack.Encoder().encode


def stored_description(request: SchedulerRequest, known: SchedulerRequest | None = None) -> SchedulerRequest:
    described = description(request)
    if known is not None:
        info = request.host_info
        is_whole = info.p_ncpus and info.m_nbytes and info.os_name and request.major_version
        said = _OPTIONAL if is_whole else frozenset()
        described = _filled(described, known, said | _VERSION if request.major_version else said)
        described.host_info = _filled(described.host_info, known.host_info, said)
    while len(_encode(described)) > MAX_DESCRIPTION_BYTES:
        _halve_longest(described)
    return described


def _filled(new: S, old: S, said: frozenset[str]) -> S:
    gaps = (name for name in new.__struct_fields__ if not (getattr(new, name) or name in said))
    return structs.replace(new, **{name: getattr(old, name) for name in gaps})


def _halve_longest(described: SchedulerRequest) -> None:
    parts = [
        (owner, name, value)
        for owner in (described, described.host_info)
        for name in owner.__struct_fields__
        if isinstance(value := getattr(owner, name), (str, tuple))
    ]
    owner, name, value = max(parts, key=lambda part: len(_encode(part[2])))
    setattr(owner, name, value[: len(value) // 2])
