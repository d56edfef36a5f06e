"""What a plan class asks of a host apart from its GPU. Each check returns why to refuse, or nothing."""

from functools import lru_cache

from musterd.boinc.request import HostInfo, SchedulerRequest, WslDistro
from musterd.dispatch.plan_classes.bounds import outside, two_part, version_in
from musterd.dispatch.plan_classes.spec import PlanClass
from musterd.dispatch.plan_classes.summary import host_summary
from musterd.model.version_numbers import dotted

_FIRST_MAC_CLIENT_WITH_DOCKER = 80206
_WSL_FORBIDDEN = "needs WSL, which the client's configuration forbids"


def host_refusal(plan: PlanClass, request: SchedulerRequest, usable_cpus: int) -> str:
    low, high = plan.min_core_client_version, plan.max_core_client_version
    return (
        _processor(plan, request.host_info, usable_cpus)
        or _system(plan, request.host_info)
        or _summary(plan, request)
        or (outside("BOINC", request.client_version, low, high, dotted) if low or high else "")
        or (_virtualbox(plan, request) if plan.virtualbox else "")
        or (_wsl(plan, request) if plan.wsl else "")
        or (_docker(plan, request) if plan.docker else "")
    )


def accelerates_vms(host: HostInfo) -> bool:
    return not host.p_vm_extensions_disabled and not _features(host).isdisjoint(("vmx", "svm"))


def _features(host: HostInfo) -> frozenset[str]:
    return _words(host.p_features[:16384], host.p_model[:2048])


@lru_cache(maxsize=128)
def _words(features: str, model: str) -> frozenset[str]:
    _, bracket, listed = model.rpartition("[")  # where old clients list them
    return frozenset(f"{features} {listed.partition(']')[0] if bracket else ''}".lower().split())


def _processor(plan: PlanClass, host: HostInfo, usable_cpus: int) -> str:
    for feature in plan.cpu_feature:
        if feature not in _features(host):
            return f"needs a processor with {feature}"
    if usable_cpus < plan.min_ncpus:
        return f"needs {plan.min_ncpus:g} CPUs, and this computer offers {usable_cpus}"
    if plan.cpu_vendor_regex and not plan.cpu_vendor_regex.occurs_in(host.p_vendor):
        return f"needs a processor vendor matching '{plan.cpu_vendor_regex.text}', not '{host.p_vendor:.60}'"
    if plan.cpu_model_regex and not plan.cpu_model_regex.occurs_in(host.p_model):
        return f"needs a processor matching '{plan.cpu_model_regex.text}', not '{host.p_model:.120}'"
    return ""


def _system(plan: PlanClass, host: HostInfo) -> str:
    if plan.os_regex and not plan.os_regex.occurs_in(host.os_version):
        return f"needs a system version matching '{plan.os_regex.text}', not '{host.os_version:.120}'"
    if plan.min_os_version or plan.max_os_version:
        if not (version := _system_version(host)):
            return "needs a system whose version can be read"
        if reason := outside("system version", version, plan.min_os_version, plan.max_os_version):
            return reason
    if plan.min_android_version or plan.max_android_version:
        if host.os_name.lower() != "android":
            return "needs Android"
        version = version_in(host.os_version.partition("(Android ")[2], 10000, 100, 1)
        if reason := outside("Android", version, plan.min_android_version, plan.max_android_version, dotted):
            return reason
    if plan.min_libc_version and not plan.wsl:
        version = version_in(host.os_version.partition("|libc ")[2], 100, 1)
        return outside("libc", version, plan.min_libc_version, 0, two_part)
    return ""


def _summary(plan: PlanClass, request: SchedulerRequest) -> str:
    if pattern := plan.host_summary_regex:
        summary = host_summary(request, not _features(request.host_info).isdisjoint(("vmx", "svm")))
        if not pattern.occurs_in(summary):
            return f"needs a computer matching '{pattern.text}', not '{summary:.200}'"
    return ""


def _system_version(host: HostInfo) -> int:
    if "Windows" in host.os_name:
        return version_in(host.os_version.rpartition("(")[2], 10**8, 10**6, 100, 1)
    kernel = host.os_version.split("[", 1)[-1] if "Linux" in host.os_name else host.os_version
    return version_in(kernel, 10000, 100, 1)


def _virtualbox(plan: PlanClass, request: SchedulerRequest) -> str:
    host = request.host_info
    if request.major_version < 7:
        return "needs BOINC 7 or later, for VirtualBox"
    if not host.virtualbox_version:
        return "needs VirtualBox, which is not installed"
    version = version_in(host.virtualbox_version, 10000, 100, 1)
    if not version or "unusable" in host.virtualbox_version:
        return "needs VirtualBox, which is installed but not usable"
    if version in plan.exclude_vbox_version:
        return f"does not work with VirtualBox {dotted(version)}"
    if plan.vm_accel_required and not accelerates_vms(host):
        return "needs hardware virtualization (VT-x or AMD-V), which is missing or switched off"
    if plan.is64bit != ("64" in request.platform_name):
        return f"is for {64 if plan.is64bit else 32}-bit systems only"
    return outside("VirtualBox", version, plan.min_vbox_version, plan.max_vbox_version, dotted)


def _distros(host: HostInfo) -> list[WslDistro]:
    return [distro for distro in host.wsl_distros if not distro.disallowed]


def _wsl(plan: PlanClass, request: SchedulerRequest) -> str:
    if request.dont_use_wsl:
        return _WSL_FORBIDDEN
    if not (distros := _distros(request.host_info)):
        return "needs a WSL distribution that BOINC may use"
    newest = max(version_in(distro.libc_version, 100, 1) for distro in distros)
    return outside("a WSL distribution with libc", newest, plan.min_libc_version, 0, two_part)


def _docker(plan: PlanClass, request: SchedulerRequest) -> str:
    host = request.host_info
    if request.dont_use_docker:
        return "needs Docker or Podman, which the client's configuration forbids"
    if "Windows" not in host.os_name:
        if not host.docker_version:
            return "needs Docker or Podman, which is not installed"
        oldest = _FIRST_MAC_CLIENT_WITH_DOCKER if "Darwin" in host.os_name else 0
        return outside("BOINC", request.client_version, oldest, 0, dotted)
    if request.dont_use_wsl:
        return _WSL_FORBIDDEN
    if plan.gpu_type or plan.gpu_type_regex:
        return "needs a GPU inside WSL, which this server cannot verify"
    if host.use_wslc:
        return ""
    if plan.min_boinc_wsl_distro_version:
        newest = max((distro.boinc_buda_runner_version for distro in _distros(host)), default=0)
        return outside("BOINC's WSL distribution", newest, plan.min_boinc_wsl_distro_version, 0)
    if not any(distro.docker_version for distro in _distros(host)):
        return "needs a WSL distribution with Docker or Podman"
    return ""
