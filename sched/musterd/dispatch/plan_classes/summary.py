"""The line that BOINC keeps about a host as its `serialnum`, for `host_summary_regex`."""

from musterd.boinc.request import Coproc, OpenCL, SchedulerRequest
from musterd.dispatch.plan_classes.bounds import version_in
from musterd.dispatch.plan_classes.spec import MB
from musterd.model.version_numbers import dotted

_LABELS = {"NVIDIA": "CUDA", "ATI": "CAL", "intel_gpu": "INTEL"}


def host_summary(request: SchedulerRequest, has_vm_extensions: bool) -> str:
    """Such as `[BOINC|8.2.4][CUDA|NVIDIA GeForce RTX 3060|1|8191MB|57260|300][vbox|7.1.6|1|1]`."""
    host, gpus = request.host_info, {gpu.type: gpu for gpu in request.coprocs if gpu.count > 0}
    parts = [f"BOINC|{dotted(request.client_version)}"]
    parts += [f"{label}|{_gpu(gpus[kind])}" for kind, label in _LABELS.items() if kind in gpus]
    if host.virtualbox_version:
        parts.append(
            f"vbox|{host.virtualbox_version}|{has_vm_extensions:d}|{not host.p_vm_extensions_disabled:d}"
        )
    return "".join(f"[{part}]" for part in parts)


def _gpu(gpu: Coproc) -> str:
    device = gpu.opencl or OpenCL()
    megabytes = (gpu.total_global_mem or gpu.local_ram * MB or device.global_mem_size) // MB
    driver = gpu.driver_version if gpu.type == "NVIDIA" else gpu.cal_version
    opencl = version_in(device.opencl_device_version.removeprefix("OpenCL "), 100, 1)
    return f"{gpu.name}|{gpu.count}|{megabytes:.0f}MB|{driver}|{opencl}"
