"""What a plan class asks of a coprocessor, and what a task takes from it."""

from musterd.boinc.request import Coproc, OpenCL, SchedulerRequest
from musterd.dispatch.plan_classes.bounds import outside, two_part, version_in
from musterd.dispatch.plan_classes.spec import MB, PlanClass
from musterd.dispatch.usage import Usage, resource_of
from musterd.model.tasks import Resource

_NAMES = {
    "NVIDIA": "an NVIDIA GPU",
    "ATI": "an AMD GPU",
    "intel_gpu": "an Intel GPU",
    "apple_gpu": "an Apple GPU",
}


def uses(plan: PlanClass, coproc_type: str) -> bool:
    if plan.gpu_type_regex and plan.gpu_type not in _NAMES:
        return plan.gpu_type_regex.occurs_in(coproc_type)
    if plan.gpu_type == "apple_gpu":
        return resource_of(coproc_type) is Resource.APPLE
    return plan.gpu_type == ("NVIDIA" if coproc_type == "CUDA" else coproc_type)


def gpu_usage(plan: PlanClass, request: SchedulerRequest, speed: float, utilization: float) -> Usage | str:
    """The use of the first coprocessor that suits, or why none does."""
    reason = ""
    for coproc in request.coprocs:
        if coproc.count > 0 and coproc.type and uses(plan, coproc.type):
            usage = (
                _runtime(plan, coproc) or _hardware(plan, coproc) or _usage(plan, coproc, speed, utilization)
            )
            if isinstance(usage, Usage):
                return usage
            reason = usage
    kind = plan.gpu_type_regex.text if plan.gpu_type_regex else plan.gpu_type
    return reason or f"needs {_NAMES.get(plan.gpu_type, f'a coprocessor of type {kind}')}"


def opencl_refusal(plan: PlanClass, device: OpenCL) -> str:
    if plan.double_precision_fp and not device.double_fp_config:
        return "needs an OpenCL device with double precision"
    version = version_in(device.opencl_device_version.removeprefix("OpenCL "), 100, 1)
    if not version:
        return ""
    low, high = plan.min_opencl_driver_revision, plan.max_opencl_driver_revision
    return outside("OpenCL", version, plan.min_opencl_version, plan.max_opencl_version, two_part) or (
        outside("OpenCL driver revision", _revision(device), low, high) if low or high else ""
    )


def _revision(device: OpenCL) -> int:
    """93820 from `OpenCL 1.2 AMD-APP (938.2)`."""
    whole, _, decimals = device.opencl_device_version.rpartition("(")[2].partition(")")[0].partition(".")
    return version_in(f"{whole}.{decimals.partition('.')[0]:0<2.2}", 100, 1)


def _runtime(plan: PlanClass, coproc: Coproc) -> str:
    if plan.opencl:
        if not coproc.have_opencl:
            return "needs a GPU driver with OpenCL"
        if reason := opencl_refusal(plan, coproc.opencl or OpenCL()):
            return reason
    elif plan.without_opencl and coproc.have_opencl:
        return "is for GPUs without OpenCL"
    match resource_of(coproc.type):
        case Resource.NVIDIA:
            return _nvidia(plan, coproc)
        case Resource.AMD:
            return _amd(plan, coproc)
        case Resource.APPLE:
            return outside("Metal", coproc.metal_support, plan.min_metal_support, 0)
    return ""


def _nvidia(plan: PlanClass, coproc: Coproc) -> str:
    if plan.cuda and not (coproc.have_cuda or coproc.cuda_version):
        return "needs a GPU driver with CUDA"
    capability = 100 * coproc.major + coproc.minor
    return (
        outside("compute capability", capability, plan.min_nvidia_compcap, plan.max_nvidia_compcap, two_part)
        or outside("CUDA version", coproc.cuda_version, plan.min_cuda_version, plan.max_cuda_version)
        or _driver(plan, coproc.driver_version)
    )


def _amd(plan: PlanClass, coproc: Coproc) -> str:
    version = version_in(coproc.cal_version, 10**7, 10**4, 1)
    if plan.cal and not (coproc.have_cal or version):
        return "needs a GPU driver with CAL"
    if plan.need_ati_libs and not coproc.atirt_detected:
        return "needs the ATI runtime libraries"
    if plan.need_amd_libs and not plan.need_ati_libs and not coproc.amdrt_detected:
        return "needs the AMD runtime libraries"
    target = outside("CAL target", coproc.target, plan.min_cal_target, plan.max_cal_target)
    return target or _driver(plan, version)


def _driver(plan: PlanClass, version: int) -> str:
    """A driver of unknown version passes."""
    low, high = abs(plan.min_driver_version), abs(plan.max_driver_version)
    return outside("GPU driver version", version, low, high) if version else ""


def _memory(plan: PlanClass, coproc: Coproc) -> float:
    by_opencl = coproc.opencl.global_mem_size if coproc.opencl else 0.0
    native = coproc.total_global_mem or coproc.local_ram * MB
    return (by_opencl if plan.opencl else native) or native or by_opencl or coproc.available_ram


def _hardware(plan: PlanClass, coproc: Coproc) -> str:
    needed = plan.min_gpu_ram_mb or (plan.gpu_ram_used_mb if plan.ngpus < 0 else 0)
    if needed and (memory := _memory(plan, coproc) / MB) < needed:
        return f"needs {needed:.0f} MB of GPU memory, and this computer has {memory:.0f} MB"
    low, high = plan.min_gpu_peak_flops / 1e9, plan.max_gpu_peak_flops / 1e9
    return outside("GPU speed in GFLOPS", coproc.peak_flops / 1e9, low, high)


def _usage(plan: PlanClass, coproc: Coproc, speed: float, utilization: float) -> Usage | str:
    gpu_ram = (plan.gpu_ram_used_mb or plan.min_gpu_ram_mb) * MB
    if plan.ngpus < 0:
        ngpus = 1 / max(1, _memory(plan, coproc) // gpu_ram)
    else:
        ngpus = (plan.ngpus or 1.0) * utilization
    if ngpus > coproc.count:
        return f"needs {ngpus:g} GPUs, and this computer has {coproc.count}"
    gpu_flops = max(1.0, coproc.peak_flops * plan.gpu_peak_flops_scale * ngpus)
    # The CPU's and the GPU's shares of the work run one after the other, so their times add up.
    cpu_time, gpu_time = plan.cpu_frac / speed, (1 - plan.cpu_frac) / gpu_flops
    ncpus = plan.avg_ncpus or cpu_time / (cpu_time + gpu_time)
    return Usage(
        resource=resource_of(coproc.type),
        coproc=coproc.type,
        ncpus=ncpus,
        ngpus=ngpus,
        flops=plan.projected_flops_scale / (cpu_time + gpu_time),
        peak_flops=gpu_flops + ncpus * speed,
        gpu_ram=gpu_ram,
    )
