"""What one task of an app version takes from a host, and how fast it should run there."""

from msgspec import Struct

from musterd.model.tasks import Resource


class Usage(Struct, kw_only=True, gc=False):
    resource: Resource
    coproc: str
    """The `Coproc.type` in the host's request; empty for the CPU."""
    ncpus: float
    ngpus: float
    flops: float
    """The planned speed, before anything is measured."""
    peak_flops: float
    gpu_ram: float = 0.0
    memory: float = 0.0
    """Above 0, it replaces the job's memory bound."""
    cmdline: str = ""


_RESOURCES = {
    "": Resource.CPU,
    "NVIDIA": Resource.NVIDIA,
    "CUDA": Resource.NVIDIA,
    "ATI": Resource.AMD,
    "intel_gpu": Resource.INTEL,
    "apple_gpu": Resource.APPLE,
}


def resource_of(coproc_type: str) -> Resource:
    """The resource behind a client's name for a coprocessor; an empty name is the CPU."""
    if coproc_type.startswith("Apple M"):  # clients before 8.0 know it only by its model
        return Resource.APPLE
    return _RESOURCES.get(coproc_type, Resource.OTHER)
