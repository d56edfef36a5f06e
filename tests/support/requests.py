"""Scheduler requests of plausible hosts."""

from musterd.boinc.request import Coproc, HostInfo, OpenCL, SchedulerRequest
from tests.support.catalog import PLATFORM

GB = 2**30

_HOST = {
    "p_ncpus": 4,
    "p_vendor": "GenuineIntel",
    "p_model": "Intel(R) Core(TM) i7-9700 CPU @ 3.00GHz [Family 6 Model 158 Stepping 13]",
    "p_features": "fpu sse sse2 pni avx2 vmx",
    "p_fpops": 4e9,
    "m_nbytes": 8.0 * GB,
    "d_total": 500.0 * GB,
    "d_free": 200.0 * GB,
    "os_name": "Linux Debian",
    "os_version": "Debian GNU/Linux 12 (bookworm) [6.1.0-18-amd64|libc 2.36]",
}
_REQUEST = {"major_version": 8, "minor_version": 0, "release": 4, "platform_name": PLATFORM}


def request(**fields):
    """Takes the fields of SchedulerRequest and of HostInfo."""
    host = {name: fields.pop(name) for name in HostInfo.__struct_fields__ if name in fields}
    defaults = _REQUEST | {"client_cap_plan_class": True, "held": (), "host_info": HostInfo(**_HOST | host)}
    return SchedulerRequest(**defaults | fields)


def opencl(version="OpenCL 2.0", **fields):
    return OpenCL(opencl_device_version=version, **{"global_mem_size": 4.0 * GB} | fields)


def coproc(type, **fields):
    """With OpenCL, unless told otherwise."""
    return Coproc(
        type=type, **{"count": 1, "peak_flops": 1e12, "have_opencl": True, "opencl": opencl()} | fields
    )


def nvidia(**fields):
    cuda = {"have_cuda": True, "cuda_version": 12040, "driver_version": 55054, "major": 8, "minor": 6}
    return coproc("NVIDIA", **cuda | {"total_global_mem": 4.0 * GB} | fields)
