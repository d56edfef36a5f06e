"""The coprocessor blocks of a request. Figures that no scheduler reads are those of an ordinary card."""

from musterd.boinc.request import Coproc, OpenCL
from musterd.synthetic.markup import block, elements


def coproc_text(coproc: Coproc) -> str:
    tag, write = _WRITERS.get(coproc.type, ("coproc", _generic))
    opencl = block("coproc_opencl", _opencl(coproc.opencl), 3) if coproc.opencl else ""
    return block(tag, write(coproc) + opencl)


def opencl_cpu_text(device: OpenCL) -> str:
    described = elements(3, platform_vendor=device.vendor) + block("opencl_cpu_info", _opencl(device), 3)
    return block("opencl_cpu_prop", described)


def _wanted(coproc: Coproc) -> str:
    return elements(
        3,
        req_secs=float(coproc.req_secs),
        req_instances=float(coproc.req_instances),
        estimated_delay=float(coproc.estimated_delay),
    )


def _generic(coproc: Coproc) -> str:
    head = elements(3, type=coproc.type, count=coproc.count, peak_flops=float(coproc.peak_flops))
    return head + _wanted(coproc)


def _card(coproc: Coproc, **runtime: bool) -> str:
    head = elements(3, count=coproc.count, name=coproc.name, available_ram=float(coproc.available_ram))
    head += elements(3, **runtime, have_opencl=coproc.have_opencl)
    return head + _wanted(coproc) + elements(3, peak_flops=float(coproc.peak_flops))


def _nvidia(coproc: Coproc) -> str:
    return _card(coproc, have_cuda=coproc.have_cuda) + elements(
        3,
        cudaVersion=coproc.cuda_version,
        drvVersion=coproc.driver_version,
        totalGlobalMem=float(coproc.total_global_mem),
        sharedMemPerBlock=49152.0,
        regsPerBlock=65536,
        warpSize=32,
        memPitch=2147483647.0,
        maxThreadsPerBlock=1024,
        maxThreadsDim="1024 1024 64",
        maxGridSize="2147483647 65535 65535",
        clockRate=int(coproc.clock_rate),
        totalConstMem=65536.0,
        major=coproc.major,
        minor=coproc.minor,
        textureAlignment=512.0,
        deviceOverlap=1,
        multiProcessorCount=coproc.multiprocessor_count,
    )


def _amd(coproc: Coproc) -> str:
    return _card(coproc, have_cal=coproc.have_cal) + elements(
        3,
        CALVersion=coproc.cal_version,
        target=coproc.target,
        localRAM=int(coproc.local_ram),
        uncachedRemoteRAM=0,
        cachedRemoteRAM=0,
        engineClock=int(coproc.engine_clock),
        memoryClock=0,
        wavefrontSize=coproc.wavefront_size,
        numberOfSIMD=coproc.simd_count,
        doublePrecision=1,
        pitch_alignment=0,
        surface_alignment=0,
        maxResource1DWidth=0,
        maxResource2DWidth=0,
        maxResource2DHeight=0,
        atirt_detected=... if coproc.atirt_detected else None,
        amdrt_detected=... if coproc.amdrt_detected else None,
    )


def _intel(coproc: Coproc) -> str:
    return _card(coproc) + elements(3, version="")


def _apple(coproc: Coproc) -> str:
    head = elements(
        3,
        count=coproc.count,
        model=coproc.name,
        available_ram=float(coproc.available_ram),
        have_metal=coproc.have_metal,
        have_opencl=coproc.have_opencl,
        ncores=coproc.ncores,
        metal_support=coproc.metal_support,
    )
    return head + _wanted(coproc) + elements(3, peak_flops=float(coproc.peak_flops))


def _opencl(device: OpenCL) -> str:
    return elements(
        6,
        name=device.name,
        vendor=device.vendor,
        vendor_id=0,
        available=1,
        half_fp_config=0,
        single_fp_config=191,
        double_fp_config=device.double_fp_config,
        endian_little=1,
        execution_capabilities=1,
        extensions=device.extensions,
        global_mem_size=int(device.global_mem_size),
        local_mem_size=49152,
        max_clock_frequency=device.max_clock_frequency,
        max_compute_units=device.max_compute_units,
        nv_compute_capability_major=0,
        nv_compute_capability_minor=0,
        amd_simd_per_compute_unit=0,
        amd_simd_width=0,
        amd_simd_instruction_width=0,
        opencl_platform_version=device.opencl_device_version,
        opencl_device_version=device.opencl_device_version,
        opencl_driver_version=device.opencl_driver_version,
    )


_WRITERS = {
    "NVIDIA": ("coproc_cuda", _nvidia),
    "ATI": ("coproc_ati", _amd),
    "intel_gpu": ("coproc_intel_gpu", _intel),
    "apple_gpu": ("coproc_apple_gpu", _apple),
}
