"""A plan class. Field names are the elements of plan_class_spec.xml, and a bound of 0 is no bound."""

from typing import Annotated

from msgspec import Meta, Struct

from musterd.settings.kinds import Amount, Fraction
from musterd.settings.patterns import Pattern

MB = 2.0**20

Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Scale = Annotated[float, Meta(ge=1e-9, le=1e9)]


class PlanClass(Struct, frozen=True, kw_only=True):
    name: str = ""
    min_core_client_version: Whole = 0
    max_core_client_version: Whole = 0
    user_id: Whole = 0
    infeasible_random: Fraction = 0.0
    min_wu_id: Whole = 0
    max_wu_id: Whole = 0
    min_batch: Whole = 0
    max_batch: Whole = 0
    projected_flops_scale: Scale = 1.0
    avg_ncpus: Amount = 0.0
    project_prefs_tag: str = ""
    project_prefs_regex: Pattern | None = None
    project_prefs_default_true: bool = False

    cpu_feature: tuple[str, ...] = ()
    cpu_vendor_regex: Pattern | None = None
    cpu_model_regex: Pattern | None = None
    min_ncpus: Amount = 0.0
    max_threads: Annotated[int, Meta(ge=1)] = 1
    nthreads_cmdline: bool = False
    mem_usage_base_mb: Amount = 0.0
    mem_usage_per_cpu_mb: Amount = 0.0

    host_summary_regex: Pattern | None = None
    os_regex: Pattern | None = None
    min_os_version: Amount = 0.0
    max_os_version: Amount = 0.0
    min_android_version: Whole = 0
    max_android_version: Whole = 0
    min_libc_version: Whole = 0

    gpu_type: str = ""
    """As clients spell it."""
    gpu_type_regex: Pattern | None = None
    ngpus: Annotated[float, Meta(ge=-1e9, le=64)] = 1.0
    """Below 0: the share of the GPU's memory that a task takes."""
    cpu_frac: Fraction = 0.1
    gpu_peak_flops_scale: Scale = 1.0
    min_gpu_ram_mb: Amount = 0.0
    gpu_ram_used_mb: Amount = 0.0
    min_gpu_peak_flops: Amount = 0.0
    max_gpu_peak_flops: Amount = 0.0
    min_driver_version: int = 0
    """Old files negate both driver bounds to let unknown drivers pass, as they now always do."""
    max_driver_version: int = 0
    gpu_utilization_tag: str = ""

    cuda: bool = False
    min_cuda_version: Whole = 0
    max_cuda_version: Whole = 0
    min_nvidia_compcap: Whole = 0
    max_nvidia_compcap: Whole = 0
    cal: bool = False
    need_ati_libs: bool = False
    need_amd_libs: bool = False
    min_cal_target: Whole = 0
    max_cal_target: Whole = 0
    without_opencl: bool = False
    opencl: bool = False
    min_opencl_version: Whole = 0
    max_opencl_version: Whole = 0
    min_opencl_driver_revision: Whole = 0
    max_opencl_driver_revision: Whole = 0
    double_precision_fp: bool = False
    min_metal_support: Whole = 0

    virtualbox: bool = False
    is64bit: bool = False
    vm_accel_required: bool = False
    min_vbox_version: Whole = 0
    max_vbox_version: Whole = 0
    exclude_vbox_version: tuple[Whole, ...] = ()
    docker: bool = False
    wsl: bool = False
    min_boinc_wsl_distro_version: Whole = 0


def client_spelling(gpu_type: str) -> str:
    """The name under which clients report a `gpu_type`."""
    lower = gpu_type.lower()
    if lower.startswith("intel"):
        return "intel_gpu"
    known = {"nvidia": "NVIDIA", "cuda": "NVIDIA", "amd": "ATI", "ati": "ATI"}
    return "apple_gpu" if lower in ("apple", "apple_gpu") else known.get(lower, gpu_type)
