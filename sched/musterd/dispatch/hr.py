"""Homogeneous redundancy: hosts of one class should compute the same bits.

A class is a system's number plus a processor's. Jobs store these numbers, so none may change.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from musterd.boinc.request import HostInfo

FINE = 1

_OTHER_SYSTEM = 128
_SYSTEMS = (("linux", 256), ("windows", 384), ("darwin", 512), ("freebsd", 640), ("android", 768))

_OTHER_CPU, _INTEL, _AMD, _POWER_MAC, _ARM = 1, 2, 3, 4, 22
_APPLE_SILICON, _OTHER_X86 = 23, 24  # BOINC has no such classes

_CELERONS = ((" m ", 18), (" d ", 17), ("iii", 15))
_PENTIUMS = (("iii", 15), ("ii", 14), (" 4 ", 16), (" d ", 17), (" m ", 18))
_ATHLONS = (("xp", 10), ("mp", 19), ("64", 9))
_AMD_LINES = (("duron", 6), ("opteron", 8), ("sempron", 7), ("turion", 20))
_INTEL_BY_NUMBER = {
    "5": {"1": 13, "2": 13},
    "6": {"1": 13, "3": 14, "5": 14, "6": 12, "7": 15, "8": 15, "9": 18, "10": 11, "11": 15},
    "15": {"1": 16, "2": 16},
}

_NUMBERED = re.compile(r"family (\d+) model (\d+)")
_X86_SIGNS = re.compile(r"\b(sse2?|mmx|hygongenuine|centaurhauls|shanghai)\b")
_ARM_SIGNS = re.compile(r"\b(arm|aarch64|cortex|bcm2|qualcomm|snapdragon|asimd|neon|vfp)")


def hr_class(hr_type: int, host: HostInfo) -> int:
    """Every host has a class, and it is never 0."""
    system, cpu = _classify(hr_type == FINE, host.os_name[:256], host.p_vendor[:256], host.p_model[:256])
    return system + (cpu or _by_signs(f"{host.p_vendor} {host.p_model} {host.p_features}"[:8192]))


@lru_cache(maxsize=4096)
def _classify(fine: bool, os_name: str, vendor: str, model: str) -> tuple[int, int]:
    """The system's number, and the processor's or 0 where its vendor does not tell."""
    system = _first(_SYSTEMS, os_name.lower(), _OTHER_SYSTEM)
    vendor, model = vendor.lower(), model.lower()
    if "intel" in vendor:
        return system, _intel(model) if fine else _INTEL
    if "amd" in vendor:
        return system, _amd(model) if fine else _INTEL
    return system, _first((("macintosh", _POWER_MAC), ("arm", _ARM), ("apple", _APPLE_SILICON)), vendor, 0)


@lru_cache(maxsize=256)
def _by_signs(description: str) -> int:
    description = description.lower()
    if _X86_SIGNS.search(description):
        return _OTHER_X86
    return _ARM if _ARM_SIGNS.search(description) else _OTHER_CPU


def _intel(model: str) -> int:
    if "xeon" in model:
        return 11
    if "celeron" in model:
        return _first(_CELERONS, model, 12)
    if "core" in model:
        return 21
    if "pentium" in model:
        return _first(_PENTIUMS, model, 13)
    if "x86" in model and (numbered := _NUMBERED.search(model)):
        return _INTEL_BY_NUMBER.get(numbered[1], {}).get(numbered[2], _INTEL)
    return _INTEL


def _amd(model: str) -> int:
    return _first(_AMD_LINES, model, _first(_ATHLONS, model, 5) if "athlon" in model else _AMD)


def _first(numbers: Iterable[tuple[str, int]], text: str, otherwise: int) -> int:
    return next((number for part, number in numbers if part in text), otherwise)
