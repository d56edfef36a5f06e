"""Fills in what older clients leave out of a coprocessor's description."""

from musterd.boinc.request import Coproc

DEFAULT_PEAK_FLOPS = 1e11
MAX_PEAK_FLOPS = 1e15


def complete_coproc(coproc: Coproc) -> None:
    """Afterwards `peak_flops` is plausible, and a GPU from before OpenCL has its native runtime."""
    if coproc.peak_flops <= 0:
        coproc.peak_flops = _peak_flops_from_hardware(coproc)
    if not 0 < coproc.peak_flops <= MAX_PEAK_FLOPS:
        coproc.peak_flops = DEFAULT_PEAK_FLOPS
    if not coproc.have_opencl:
        coproc.have_cuda |= coproc.type == "NVIDIA"
        coproc.have_cal |= coproc.type == "ATI"


def _peak_flops_from_hardware(coproc: Coproc) -> float:
    if coproc.type == "NVIDIA":
        per_cycle = _nvidia_operations_per_cycle(coproc.major, coproc.minor)
        return coproc.clock_rate * 1e3 * coproc.multiprocessor_count * per_cycle
    if coproc.type == "ATI":
        return coproc.engine_clock * 1e6 * coproc.simd_count * coproc.wavefront_size * 5
    return 0.0


def _nvidia_operations_per_cycle(major: int, minor: int) -> int:
    """Of one multiprocessor: its cores times the operations of each."""
    if major <= 1:
        return 8 * 3
    if major == 2:
        return (48 if minor else 32) * 2
    return (192 if major == 3 else 128) * 2
