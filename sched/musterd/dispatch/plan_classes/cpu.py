"""What a task of a CPU class takes: threads and memory."""

from musterd.boinc.request import HostInfo
from musterd.dispatch.plan_classes.gpu import opencl_refusal
from musterd.dispatch.plan_classes.host import accelerates_vms
from musterd.dispatch.plan_classes.spec import MB, PlanClass
from musterd.dispatch.usage import Usage
from musterd.model.tasks import Resource


def cpu_usage(plan: PlanClass, host: HostInfo, speed: float, usable_cpus: int, ram: float) -> Usage | str:
    if plan.opencl:
        reasons = [opencl_refusal(plan, device) for device in host.opencl_cpus]
        if all(reasons):
            return reasons[0] if reasons else "needs an OpenCL driver for the CPU"

    ncpus = plan.avg_ncpus or min(plan.max_threads, usable_cpus)
    if plan.virtualbox and not plan.avg_ncpus and not accelerates_vms(host):
        ncpus = 1
    memory = 0.0
    options = []
    if plan.mem_usage_per_cpu_mb and not plan.avg_ncpus:
        base, each = plan.mem_usage_base_mb, plan.mem_usage_per_cpu_mb
        least = base + max(1, plan.min_ncpus) * each
        if least > ram / MB:
            return f"needs {least:.0f} MB of memory, and this computer offers {ram / MB:.0f} MB"
        ncpus = min(ncpus, max(1, (ram / MB - base) // each))
        memory = (base + ncpus * each) * MB
        options.append(f"--memory_size_mb {memory / MB:.0f}")
    if plan.nthreads_cmdline:
        options.append(f"--nthreads {max(1, int(ncpus))}")
    return Usage(
        resource=Resource.CPU,
        coproc="",
        ncpus=ncpus,
        ngpus=0.0,
        flops=ncpus * speed * plan.projected_flops_scale,
        peak_flops=ncpus * speed,
        memory=memory,
        cmdline=" ".join(options),
    )
