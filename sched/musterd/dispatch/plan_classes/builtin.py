"""The plan classes of a project that has no plan_class_spec.xml. A name is matched whole."""

import re
from functools import lru_cache

from msgspec.structs import replace

from musterd.dispatch.plan_classes.spec import PlanClass, client_spelling
from musterd.settings.patterns import Pattern

_THREADED = PlanClass(min_ncpus=2, max_threads=64, nthreads_cmdline=True, projected_flops_scale=0.99)
_GPU = PlanClass(min_gpu_ram_mb=256, cpu_frac=0.01)
_CUDA = replace(_GPU, gpu_type="NVIDIA", cuda=True, min_nvidia_compcap=100)
_CAL = replace(_GPU, gpu_type="ATI", cal=True)

_NAMED = {
    "mt": _THREADED,
    "nci": PlanClass(avg_ncpus=0.01, projected_flops_scale=101),  # just ahead of a plain version
    "sse3": PlanClass(cpu_feature=("pni",), projected_flops_scale=1.1),
    "opencl_cpu_intel": replace(_THREADED, opencl=True, cpu_vendor_regex=Pattern("Intel")),
    "cuda": replace(_CUDA, min_driver_version=17700, gpu_peak_flops_scale=0.2),
    "cuda23": replace(
        _CUDA, min_cuda_version=2030, min_driver_version=19038, min_gpu_ram_mb=384, gpu_peak_flops_scale=0.21
    ),
    "cuda_fermi": replace(
        _CUDA,
        min_nvidia_compcap=200,
        min_cuda_version=3000,
        min_driver_version=19500,
        min_gpu_ram_mb=384,
        gpu_peak_flops_scale=0.22,
    ),
    "ati": replace(_CAL, need_amd_libs=True, min_driver_version=10000000, gpu_peak_flops_scale=0.2),
    "ati13amd": replace(_CAL, need_amd_libs=True, min_driver_version=10030000, gpu_peak_flops_scale=0.21),
    "ati13ati": replace(_CAL, need_ati_libs=True, min_driver_version=10030186, gpu_peak_flops_scale=0.22),
    "ati14": replace(_CAL, need_ati_libs=True, min_driver_version=10040000, gpu_peak_flops_scale=0.23),
    "docker": PlanClass(docker=True),
    "docker_mt": replace(_THREADED, docker=True, nthreads_cmdline=False),
    "wsl": PlanClass(wsl=True),
}
_OPENCL = re.compile(r"opencl_(nvidia|ati|amd|intel_gpu|apple_gpu)(?:_[A-Za-z]+)*(?:_?(\d{3}))?")
_VIRTUALBOX = re.compile(r"vbox_?(32|64)?((?:_mt|_hwaccel)*)")
_GENERIC = re.compile(r"coproc_(.+)")


@lru_cache(maxsize=1024)
def builtin_class(name: str) -> PlanClass | None:
    if match := _OPENCL.fullmatch(name):
        integrated = match[1].endswith("_gpu")
        return replace(
            _GPU,
            gpu_type=client_spelling(match[1]),
            opencl=True,
            min_opencl_version=int(match[2] or 0),
            cpu_frac=0.1 if integrated else 0.01,
            gpu_peak_flops_scale=0.2 if integrated else 0.14,
        )
    if match := _VIRTUALBOX.fullmatch(name):
        return replace(
            replace(_THREADED, min_ncpus=0) if "_mt" in match[2] else PlanClass(),
            virtualbox=True,
            min_vbox_version=30200,
            is64bit=match[1] == "64",
            vm_accel_required=match[1] == "64" or "_hwaccel" in match[2],
        )
    if match := _GENERIC.fullmatch(name):
        return PlanClass(gpu_type=client_spelling(match[1]), cpu_frac=0.01)
    return _NAMED.get(name)
