"""The systems, processors and graphics cards that a fleet file can name."""

from typing import NamedTuple

from musterd.boinc.request import Coproc, OpenCL

GB = 2.0**30


class System(NamedTuple):
    platforms: tuple[str, ...]
    name: str
    version: str
    usual_cpu: str


class Processor(NamedTuple):
    vendor: str
    model: str
    features: str


SYSTEMS = {
    "linux": System(
        ("x86_64-pc-linux-gnu", "i686-pc-linux-gnu"),
        "Linux Ubuntu",
        "Ubuntu 24.04.1 LTS [6.8.0-45-generic|libc 2.39]",
        "amd",
    ),
    "linux-arm": System(
        ("aarch64-unknown-linux-gnu", "arm-unknown-linux-gnueabihf"),
        "Linux Debian",
        "Debian GNU/Linux 12 (bookworm) [6.6.51+rpt-rpi-v8|libc 2.36]",
        "arm",
    ),
    "windows": System(
        ("windows_x86_64", "windows_intelx86"),
        "Microsoft Windows 11",
        "Professional x64 Edition, (10.00.22631.00)",
        "intel",
    ),
    "macos": System(("x86_64-apple-darwin",), "Darwin", "22.6.0", "intel"),
    "macos-arm": System(("arm64-apple-darwin", "x86_64-apple-darwin"), "Darwin", "24.1.0", "apple"),
    "android": System(
        ("aarch64-android-linux-gnu", "arm-android-linux-gnu"), "Android", "5.10.177 (Android 13)", "arm"
    ),
}

_X86 = (
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht "
    "syscall nx pdpe1gb rdtscp lm constant_tsc rep_good nopl xtopology nonstop_tsc cpuid aperfmperf pni "
    "pclmulqdq monitor ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt aes xsave avx f16c rdrand "
    "lahf_lm abm 3dnowprefetch ssbd ibrs ibpb stibp fsgsbase bmi1 avx2 smep bmi2 erms invpcid rdseed adx "
    "smap clflushopt clwb sha_ni xsaveopt xsavec xgetbv1 xsaves arat umip pku ospke vaes vpclmulqdq rdpid"
)

PROCESSORS = {
    "intel": Processor(
        "GenuineIntel",
        "12th Gen Intel(R) Core(TM) i7-12700 [Family 6 Model 151 Stepping 2]",
        f"{_X86} vmx est tm2 tsc_deadline_timer tsc_adjust avx_vnni gfni movdiri movdir64b fsrm",
    ),
    "amd": Processor(
        "AuthenticAMD",
        "AMD Ryzen 9 5950X 16-Core Processor [Family 25 Model 33 Stepping 0]",
        f"{_X86} svm mmxext fxsr_opt extd_apicid cmp_legacy sse4a misalignsse osvw topoext clzero fsrm",
    ),
    "arm": Processor(
        "ARM", "[Impl 0x41 Arch 8 Variant 0x0 Part 0xd08 Rev 3]", "fp asimd evtstrm crc32 cpuid"
    ),
    "apple": Processor("ARM", "Apple M2", "neon fp16 crc32"),
}


def _opencl(name: str, vendor: str, memory: float, units: int, version: str, driver: str) -> OpenCL:
    double_precision = vendor != "Apple"
    return OpenCL(
        name=name,
        vendor=vendor,
        global_mem_size=memory,
        double_fp_config=63 if double_precision else 0,
        max_compute_units=units,
        max_clock_frequency=1700,
        extensions="cl_khr_byte_addressable_store" + (" cl_khr_fp64" if double_precision else ""),
        opencl_device_version=version,
        opencl_driver_version=driver,
    )


CARDS = {
    "nvidia": Coproc(
        type="NVIDIA",
        name="NVIDIA GeForce RTX 3060",
        peak_flops=12.7e12,
        available_ram=11 * GB,
        have_opencl=True,
        opencl=_opencl(
            "NVIDIA GeForce RTX 3060", "NVIDIA Corporation", 12 * GB, 28, "OpenCL 3.0 CUDA", "550.54"
        ),
        have_cuda=True,
        cuda_version=12040,
        driver_version=55054,
        total_global_mem=12 * GB,
        major=8,
        minor=6,
        clock_rate=1_777_000.0,
        multiprocessor_count=28,
    ),
    "amd": Coproc(
        type="ATI",
        name="AMD Radeon RX 6600",
        peak_flops=8.9e12,
        available_ram=8 * GB,
        have_opencl=True,
        opencl=_opencl(
            "AMD Radeon RX 6600", "Advanced Micro Devices, Inc.", 8 * GB, 14, "OpenCL 2.0", "3617.0"
        ),
        local_ram=8192.0,
        engine_clock=1700.0,
    ),
    "intel": Coproc(
        type="intel_gpu",
        name="Intel(R) UHD Graphics 770",
        peak_flops=0.8e12,
        available_ram=6 * GB,
        have_opencl=True,
        opencl=_opencl(
            "Intel(R) UHD Graphics 770", "Intel(R) Corporation", 6 * GB, 32, "OpenCL 3.0", "31.0.101"
        ),
    ),
    "apple": Coproc(
        type="apple_gpu",
        name="Apple M2",
        peak_flops=3.6e12,
        available_ram=10 * GB,
        have_opencl=True,
        opencl=_opencl("Apple M2", "Apple", 10 * GB, 10, "OpenCL 1.2", "1.2 1.0"),
        ncores=10,
        have_metal=True,
        metal_support=3,
    ),
}
