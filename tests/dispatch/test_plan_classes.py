import random

import pytest

from musterd.boinc.host_description import stored_description
from musterd.boinc.request import WslDistro
from musterd.boinc.request_parser import parse_request
from musterd.dispatch.plan_classes import PlanClasses
from musterd.dispatch.usage import Usage
from musterd.model.tasks import Resource
from tests.support.requests import GB, coproc, nvidia, opencl, request

SPEED = 4e9
MB = 2**20


def spec(body):
    xml = f"<plan_classes>\n<plan_class><name>c</name>\n{body}\n</plan_class>\n</plan_classes>"
    return PlanClasses.parse(xml.encode(), "spec.xml")


def usage(classes, name="c", *, usable_cpus=4, user_id=1, prefs="", venue="", seed=0, **host):
    return classes.usage(
        name,
        request(**host),
        speed=SPEED,
        usable_cpus=usable_cpus,
        user_id=user_id,
        project_prefs=prefs,
        venue=venue,
        rng=random.Random(seed),
    )


def tags(**values):
    return "".join(
        f"<{tag}/>" if value is True else f"<{tag}>{value}</{tag}>" for tag, value in values.items()
    )


def having(*coprocs):
    return {"coprocs": coprocs}


def android(version):
    return {"os_name": "Android", "os_version": f"3.4.0 (Android {version})"}


def windows(build="10.00.19045.00", **distro):
    return {
        "os_name": "Microsoft Windows 10",
        "os_version": f"Professional x64 Edition, ({build})",
        "wsl_distros": (WslDistro(**distro),) if distro else (),
    }


def vbox(version="7.0.14r161095", **host):
    return {"virtualbox_version": version, **host}


def cal(**fields):
    return having(coproc("ATI", **{"have_cal": True, "cal_version": "1.4.1720", "target": 8} | fields))


def amd(**device):
    return having(coproc("ATI", opencl=opencl(**device)))


def mac(minor):
    return {"os_name": "Darwin", "docker_version": "5", "minor_version": minor, "release": 6}


CUDA = {"gpu_type": "nvidia", "cuda": True}
OPENCL = {"gpu_type": "amd", "opencl": True}
VBOX = {"virtualbox": True, "is64bit": True}
LONG_FEATURES = " ".join(f"flag{number}" for number in range(400))

# A requirement, a host that meets it, one that does not, and part of the reason.
REQUIREMENTS = [
    (tags(min_core_client_version=80004), {}, {"release": 3}, "8.0.4 or higher, and this computer has 8.0.3"),
    (tags(max_core_client_version=80004), {}, {"release": 5}, "8.0.4 or lower"),
    (tags(user_id=7), {"user_id": 7}, {}, "another account"),
    (tags(infeasible_random=0.5), {"seed": 0}, {"seed": 1}, "50%"),
    (tags(cpu_feature="AVX"), {"p_features": "SSE avx"}, {"p_features": "avx2"}, "avx"),
    (tags(cpu_feature="avx512f"), {"p_features": f"{LONG_FEATURES} avx512f"}, {}, "avx512f"),
    (tags(cpu_feature="sse4"), {"p_model": "Old [Family 6][fpu sse4]"}, {"p_model": "sse4"}, "sse4"),
    (tags(cpu_feature="fma") + tags(cpu_feature="pni"), {"p_features": "pni fma"}, {}, "fma"),
    (tags(cpu_vendor_regex="AMD$"), {"p_vendor": "AuthenticAMD"}, {}, "GenuineIntel"),
    (tags(cpu_model_regex="i[[:digit:]]-"), {}, {"p_model": "Xeon"}, "Xeon"),
    (tags(min_ncpus=4), {}, {"usable_cpus": 3}, "needs 4 CPUs, and this computer offers 3"),
    (tags(mem_usage_base_mb=1024, mem_usage_per_cpu_mb=1024), {}, {"m_nbytes": GB}, "2048 MB"),
    (tags(os_regex="bookworm"), {}, {"os_version": "trixie"}, "trixie"),
    (tags(min_os_version=60100), {}, {"os_version": "5.15.0-generic"}, "has 51500"),
    (tags(max_os_version=60100), {}, {"os_version": "rolling"}, "can be read"),
    (tags(min_os_version=601760100), windows("06.01.7601.00"), windows("06.00.6002.00"), "has 600600200"),
    (tags(min_android_version=40100), android("4.1"), android("4.0.4"), "has 4.0.4"),
    (tags(max_android_version=40099), android("4"), {}, "needs Android"),
    (tags(min_libc_version=236), {}, {"os_version": "X [5.4|libc 2.31 (GNU)]"}, "2.36 or higher"),
    (
        tags(project_prefs_tag="big", project_prefs_regex="^1$"),
        {"prefs": '<big>0</big><venue name="work"><big>1</big></venue>', "venue": "work"},
        {"prefs": '<venue name="work"><big>1</big></venue>'},
        "preference big",
    ),
    (
        tags(project_prefs_tag="big", project_prefs_regex="1", project_prefs_default_true=True),
        {},
        {"prefs": "<project_specific><big>0</big></project_specific>"},
        "preference big",
    ),
    (tags(**CUDA), having(nvidia()), having(coproc("ATI")), "needs an NVIDIA GPU"),
    (tags(**CUDA), having(nvidia()), having(nvidia(count=0)), "needs an NVIDIA GPU"),
    (tags(**CUDA), having(nvidia()), having(coproc("NVIDIA")), "CUDA"),
    (tags(**CUDA, ngpus=2), having(nvidia(count=2)), having(nvidia()), "needs 2 GPUs"),
    (tags(**CUDA, min_cuda_version=12000), having(nvidia()), having(nvidia(cuda_version=11080)), "11080"),
    (tags(**CUDA, max_nvidia_compcap=806), having(nvidia()), having(nvidia(minor=9)), "8.6 or lower"),
    (tags(**CUDA, min_gpu_ram_mb=4096), having(nvidia()), having(nvidia(total_global_mem=GB)), "has 1024 MB"),
    (tags(**CUDA, min_gpu_peak_flops=1e12), having(nvidia()), having(nvidia(peak_flops=5e11)), "has 500"),
    (
        tags(**CUDA, min_driver_version=-41839),
        having(nvidia(driver_version=0)),
        having(nvidia(driver_version=39000)),
        "41839",
    ),
    (tags(gpu_type="ati", cal=True), cal(), amd(), "CAL"),
    (tags(gpu_type="ati", min_driver_version=10041720), cal(), cal(cal_version="1.4.900"), "10040900"),
    (tags(gpu_type="ati", min_cal_target=8), cal(), cal(target=7), "CAL target"),
    (tags(gpu_type="ati", need_ati_libs=True), cal(atirt_detected=True), cal(), "ATI runtime"),
    (tags(gpu_type="ati", need_amd_libs=True), cal(amdrt_detected=True), cal(), "AMD runtime"),
    (tags(gpu_type="ati", without_opencl=True), cal(have_opencl=False), cal(), "without OpenCL"),
    (tags(**OPENCL), amd(), cal(have_opencl=False), "OpenCL"),
    (tags(**OPENCL, min_opencl_version=200), amd(), amd(version="OpenCL 1.2 AMD-APP"), "has 1.2"),
    (tags(**OPENCL, double_precision_fp=True), amd(double_fp_config=63), amd(), "double precision"),
    (
        tags(**OPENCL, min_opencl_driver_revision=93820),
        amd(version="OpenCL 1.2 AMD-APP (938.2)"),
        amd(version="OpenCL 1.2 AMD-APP (938.19)"),
        "has 93819",
    ),
    (tags(opencl=True), {"opencl_cpus": (opencl(),)}, {}, "OpenCL driver for the CPU"),
    (tags(gpu_type="intel", min_gpu_ram_mb=512), having(coproc("intel_gpu")), {}, "Intel GPU"),
    (
        tags(gpu_type="apple", min_metal_support=3),
        having(coproc("apple_gpu", metal_support=3)),
        having(coproc("apple_gpu", metal_support=2)),
        "Metal 3",
    ),
    (tags(gpu_type="miner_asic"), having(coproc("miner_asic")), having(coproc("miner")), "miner_asic"),
    (tags(gpu_type_regex="^Mali"), having(nvidia(), coproc("Mali-G76")), having(nvidia()), "^Mali"),
    (tags(**VBOX), vbox(), {}, "not installed"),
    (tags(**VBOX), vbox(), vbox("7.0.14 unusable"), "not usable"),
    (tags(**VBOX), vbox(), vbox(major_version=6), "BOINC 7"),
    (tags(**VBOX), vbox(), vbox(platform_name="windows_intelx86"), "64-bit"),
    (tags(**VBOX, min_vbox_version=70000), vbox(), vbox("6.1.50"), "has 6.1.50"),
    (tags(**VBOX, exclude_vbox_version=70012), vbox(), vbox("7.0.12"), "7.0.12"),
    (tags(**VBOX, vm_accel_required=True), vbox(), vbox(p_vm_extensions_disabled=True), "virtualization"),
    (tags(docker=True), {"docker_version": "27"}, {}, "not installed"),
    (
        tags(docker=True),
        {"docker_version": "27"},
        {"docker_version": "27", "dont_use_docker": True},
        "forbids",
    ),
    (tags(docker=True), mac(2), mac(1), "8.2.6"),
    (tags(docker=True), windows(docker_version="5"), windows(docker_version="5", disallowed=True), "WSL"),
    (
        tags(docker=True, min_boinc_wsl_distro_version=4),
        windows(boinc_buda_runner_version=4),
        windows(boinc_buda_runner_version=3),
        "has 3",
    ),
    (tags(docker=True), windows() | {"use_wslc": True}, windows(), "WSL"),
    (
        tags(docker=True),
        windows(docker_version="5"),
        windows(docker_version="5") | {"dont_use_wsl": True},
        "forbids",
    ),
    (tags(wsl=True), windows(distro_name="U"), windows(distro_name="U") | {"dont_use_wsl": True}, "forbids"),
    (tags(wsl=True), windows(distro_name="Ubuntu"), windows() | {"use_wslc": True}, "WSL"),
    (
        tags(wsl=True, min_libc_version=235),
        windows(libc_version="2.35"),
        windows(libc_version="2.31"),
        "2.31",
    ),
]


@pytest.mark.parametrize(("body", "meets", "fails", "reason"), REQUIREMENTS, ids=lambda v: str(v)[:40])
def test_requirement(body, meets, fails, reason):
    classes = spec(body)
    assert isinstance(usage(classes, **meets), Usage)
    assert reason in usage(classes, **fails)


def test_threads_follow_cpus_and_memory():
    classes = spec(
        tags(max_threads=6, nthreads_cmdline=True, mem_usage_base_mb=500, mem_usage_per_cpu_mb=2000)
    )
    tight = usage(classes, usable_cpus=16)
    assert (tight.ncpus, tight.memory, tight.flops) == (3, 6500 * MB, 3 * SPEED)
    assert tight.cmdline == "--memory_size_mb 6500 --nthreads 3"
    assert usage(classes, usable_cpus=16, m_nbytes=64 * GB).ncpus == 6
    assert usage(classes, usable_cpus=2).ncpus == 2


def test_a_vm_without_acceleration_gets_one_cpu():
    classes = spec(tags(**VBOX, max_threads=8))
    assert usage(classes, **vbox()).ncpus == 4
    assert usage(classes, **vbox(p_features="sse2")).ncpus == 1


def test_gpu_speed_and_cpu_share():
    body = tags(**CUDA, ngpus=0.5, cpu_frac=0.1, gpu_peak_flops_scale=0.2, projected_flops_scale=2)
    used = usage(spec(body + tags(gpu_ram_used_mb=300)), **having(nvidia()))
    gpu = 1e12 * 0.2 * 0.5
    mixed = 0.1 * gpu + 0.9 * SPEED
    assert (used.resource, used.coproc, used.ngpus, used.gpu_ram) == (
        Resource.NVIDIA,
        "NVIDIA",
        0.5,
        300 * MB,
    )
    assert used.flops == pytest.approx(2 * SPEED * gpu / mixed)
    assert used.ncpus == pytest.approx(0.1 * gpu / mixed)
    assert used.peak_flops == pytest.approx(gpu + used.ncpus * SPEED)


def test_gpu_share_by_memory_or_by_preference():
    assert usage(spec(tags(**CUDA, ngpus=-1, gpu_ram_used_mb=1000)), **having(nvidia())).ngpus == 0.25
    chosen = spec(tags(**CUDA, gpu_utilization_tag="share"))
    for share, ngpus in ("0.5", 0.5), ("nan", 1), ("-1", 1), ("1e-300", 0.01):
        assert usage(chosen, prefs=f"<share>{share}</share>", **having(nvidia())).ngpus == ngpus


@pytest.mark.parametrize(
    ("gpu_type", "reported", "resource"),
    [
        ("amd", "ATI", Resource.AMD),
        ("ATI", "ATI", Resource.AMD),
        ("apple", "apple_gpu", Resource.APPLE),
        ("apple_gpu", "apple_gpu", Resource.APPLE),
        ("intel_gpu", "intel_gpu", Resource.INTEL),
        ("miner_asic", "miner_asic", Resource.OTHER),
    ],
)
def test_every_gpu_type_is_booked_on_the_gpu(gpu_type, reported, resource):
    classes = spec(tags(gpu_type=gpu_type))
    used = usage(classes, **having(coproc(reported)))
    assert (used.resource, used.coproc, used.ngpus) == (resource, reported, 1)
    assert classes.resource("c") == reported


@pytest.mark.parametrize(
    ("name", "host", "coproc_type", "ncpus"),
    [
        ("", {}, "", 1),
        ("mt", {"usable_cpus": 100}, "", 64),
        ("nci", {}, "", 0.01),
        ("sse3", {}, "", 1),
        ("vbox64_mt", vbox(), "", 4),
        ("vbox32", vbox(platform_name="i686-pc-linux-gnu"), "", 1),
        ("docker", {"docker_version": "27"}, "", 1),
        ("docker_mt", {"docker_version": "27"}, "", 4),
        ("wsl", windows(distro_name="Ubuntu"), "", 1),
        ("opencl_cpu_intel", {"opencl_cpus": (opencl(),)}, "", 4),
        ("cuda", having(nvidia()), "NVIDIA", None),
        ("cuda_fermi", having(nvidia()), "NVIDIA", None),
        ("ati14", cal(atirt_detected=True), "ATI", None),
        ("opencl_amd", amd(), "ATI", None),
        ("opencl_ati_101", amd(), "ATI", None),
        ("opencl_apple_gpu", having(coproc("apple_gpu")), "apple_gpu", None),
        ("coproc_miner_asic", having(coproc("miner_asic")), "miner_asic", None),
    ],
)
def test_built_in_class(name, host, coproc_type, ncpus):
    classes = PlanClasses.builtin()
    used = usage(classes, name, **host)
    assert used.coproc == classes.resource(name) == coproc_type
    assert used.ncpus == ncpus if ncpus else 0 < used.ncpus < 1
    if name not in ("", "nci"):
        assert isinstance(usage(classes, name, usable_cpus=1, p_features="fpu"), str)


@pytest.mark.parametrize("model", ["Apple M1", "Apple M2", "Apple M3 Max"])
def test_an_older_macs_gpu_is_an_apple_gpu_under_its_own_name(model):
    for classes, name in (PlanClasses.builtin(), "opencl_apple_gpu"), (spec(tags(gpu_type="apple")), "c"):
        used = usage(classes, name, **having(coproc(model)))
        assert (used.resource, used.coproc) == (Resource.APPLE, model)
        assert classes.runs_on(name, model) and not classes.runs_on(name, "Mali-G76")


@pytest.mark.parametrize("element", ["<use_wslc/>", "<use_wslc>1</use_wslc>"])
def test_a_host_that_sends_only_use_wslc_gets_containers_while_it_does(element):
    def sent(extra):
        system = "<os_name>Microsoft Windows 11</os_name><p_ncpus>2</p_ncpus><m_nbytes>8e9</m_nbytes>"
        client = "<core_client_major_version>8</core_client_major_version>"
        body = f"<scheduler_request>{client}<host_info>{system}{extra}</host_info></scheduler_request>"
        return parse_request(body.encode())

    known = stored_description(sent(element))
    assert PlanClasses.builtin().could_suit("docker", known)
    assert not PlanClasses.builtin().could_suit("docker", stored_description(sent(""), known))


def test_built_in_names_are_matched_whole():
    classes = PlanClasses.builtin()
    assert classes.resource("native") is None
    assert "does not define" in usage(classes, "native", **amd())
    assert "OpenCL 3.0" in usage(classes, "opencl_amd_300", **amd())


def test_a_file_replaces_the_built_in_classes():
    assert "does not define" in usage(spec(""), "mt")


def test_a_requirement_that_is_not_understood_matches_nothing():
    classes = spec("<min_quantum_bits>4</min_quantum_bits>")
    assert "<min_quantum_bits> (spec.xml, line 3)" in usage(classes)
    assert "min_quantum_bits" in classes.warnings[0]


def test_job_range():
    assert spec("").job_range("c") is None
    assert spec(tags(min_wu_id=2**33, max_batch=9)).job_range("c") == (2**33, 2**63 - 1, 0, 9)


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("max_threads", "four"),
        ("max_threads", 1.5),
        ("cpu_frac", "0,5"),
        ("min_ncpus", "nan"),
        ("cuda", "maybe"),
        ("os_regex", "("),
    ],
)
def test_a_value_that_cannot_be_read_closes_its_class_and_names_its_line(tag, value):
    classes = spec(tags(**{tag: value}))
    [warning] = classes.warnings
    assert f"<{tag}> '{value}' (spec.xml, line 3: " in warning
    assert "does not understand" in usage(classes)


def test_a_host_summary_is_matched():
    classes = spec(tags(host_summary_regex=r"\[CUDA\|[^]]*\|2\|.*\[vbox\|7\."))
    assert isinstance(usage(classes, **vbox(**having(nvidia(count=2)))), Usage)
    assert "[vbox|6.1|" in usage(classes, **vbox("6.1", **having(nvidia(count=2))))
    assert "needs a computer matching" in usage(classes, **vbox())


def test_a_file_as_editors_save_it():
    xml = (
        '<?xml version="1.0"?>\r\n<!-- ours -->\r\n<PLAN_CLASSES><plan_class><name>\r\n c </name>'
        "<docker>0</docker><max_threads> 2.0 </max_threads><nthreads_cmdline>TRUE</nthreads_cmdline>"
        "</plan_class></PLAN_CLASSES>\r\n"
    )
    for encoding in "utf-8-sig", "utf-16":
        assert usage(PlanClasses.parse(xml.encode(encoding), "spec.xml")).cmdline == "--nthreads 2"
