"""A scheduler request. Field names are the element names, except where `field(name=...)` says otherwise."""

from msgspec import Struct, field


class Preferences(Struct, gc=False):
    """The part of a host's global preferences that scheduling needs."""

    mod_time: float = 0.0
    disk_max_used_gb: float = 0.0
    disk_max_used_pct: float = 0.0
    disk_min_free_gb: float = 0.0
    work_buf_min_days: float = 0.0
    ram_max_used_busy_pct: float = 0.0
    ram_max_used_idle_pct: float = 0.0
    max_ncpus_pct: float = 0.0


class TimeStats(Struct, gc=False):
    on_frac: float = 0.0
    active_frac: float = 0.0
    gpu_active_frac: float = 0.0


class NetStats(Struct, gc=False):
    bwup: float = 0.0
    bwdown: float = 0.0


class DiskUsage(Struct, gc=False):
    d_boinc_used_total: float = 0.0


class OpenCL(Struct, gc=False):
    name: str = ""
    vendor: str = ""
    global_mem_size: float = 0.0
    double_fp_config: int = 0
    max_compute_units: int = 0
    max_clock_frequency: int = 0
    extensions: str = ""
    opencl_device_version: str = ""
    opencl_driver_version: str = ""


class WslDistro(Struct, gc=False):
    distro_name: str = ""
    os_name: str = ""
    os_version: str = ""
    libc_version: str = ""
    docker_version: str = ""
    boinc_buda_runner_version: int = 0
    disallowed: bool = False


class HostInfo(Struct, gc=False):
    timezone: int = 0
    domain_name: str = ""
    ip_addr: str = ""
    host_cpid: str = ""
    p_ncpus: int = 0
    p_vendor: str = ""
    p_model: str = ""
    p_features: str = ""
    p_fpops: float = 0.0
    p_iops: float = 0.0
    p_vm_extensions_disabled: bool = False
    m_nbytes: float = 0.0
    m_swap: float = 0.0
    d_total: float = 0.0
    d_free: float = 0.0
    os_name: str = ""
    os_version: str = ""
    product_name: str = ""
    virtualbox_version: str = ""
    docker_version: str = ""
    opencl_cpus: tuple[OpenCL, ...] = ()  # opencl_cpu_prop/opencl_cpu_info
    wsl_distros: tuple[WslDistro, ...] = ()  # wsl/distro
    use_wslc: bool = False  # WSL 3 runs containers itself, and the client then lists no distribution


class Coproc(Struct, gc=False):
    """One type of coprocessor. `type` is NVIDIA, ATI, intel_gpu, apple_gpu, or a generic device's own."""

    type: str = ""
    count: int = 0
    name: str = ""  # `model` for Apple
    req_secs: float = 0.0
    req_instances: float = 0.0
    estimated_delay: float = 0.0
    peak_flops: float = 0.0
    available_ram: float = 0.0
    have_opencl: bool = False
    opencl: OpenCL | None = field(name="coproc_opencl", default=None)
    have_cuda: bool = False
    cuda_version: int = field(name="cudaVersion", default=0)
    driver_version: int = field(name="drvVersion", default=0)
    total_global_mem: float = field(name="totalGlobalMem", default=0.0)
    major: int = 0
    minor: int = 0
    clock_rate: float = field(name="clockRate", default=0.0)
    multiprocessor_count: int = field(name="multiProcessorCount", default=0)
    have_cal: bool = False
    cal_version: str = field(name="CALVersion", default="")
    target: int = 0
    local_ram: float = field(name="localRAM", default=0.0)
    engine_clock: float = field(name="engineClock", default=0.0)
    simd_count: int = field(name="numberOfSIMD", default=0)
    wavefront_size: int = field(name="wavefrontSize", default=0)
    atirt_detected: bool = False
    amdrt_detected: bool = False
    ncores: int = 0
    have_metal: bool = False
    metal_support: int = 0


class ReportedFile(Struct, gc=False):
    """An uploaded output inside a report, or a sticky file at the top level."""

    name: str = ""
    nbytes: float = 0.0
    md5_cksum: str = ""
    status: int = 1


class Report(Struct, gc=False):
    """A finished task: the `result` element."""

    name: str = ""
    state: int = 0
    exit_status: int = 0
    final_cpu_time: float = 0.0
    final_elapsed_time: float = 0.0
    stderr: str = field(name="stderr_out", default="")  # without its wrapper; the tail, if long
    files: tuple[ReportedFile, ...] = field(name="file_info", default=())


class HeldTask(Struct, gc=False):
    """A task of this project that the host has and is not reporting: the `other_result` element."""

    name: str = ""
    plan_class: str = ""
    app_version: int = -1  # an index into `app_versions`


class HostVersion(Struct, gc=False):
    """An app version that the host has."""

    app_name: str = ""
    version_num: int = 0
    platform: str = ""
    plan_class: str = ""
    avg_ncpus: float = 0.0
    flops: float = 0.0
    coproc_type: str = ""  # coproc/type
    coproc_count: float = 0.0  # coproc/count


class QueuedTask(Struct, gc=False):
    """A task of any project on the host: the `ip_result` element."""

    report_deadline: float = 0.0
    time_remaining: float = 0.0  # `cpu_time_remaining` up to 6.10
    avg_ncpus: float = 0.0
    ncudas: float = 0.0
    natis: float = 0.0
    nintel_gpus: float = 0.0


class Trickle(Struct, gc=False):
    result_name: str = ""
    time: float = 0.0
    variety: str = ""
    text: str = ""  # the rest of the element, raw


class SchedulerRequest(Struct, gc=False):
    authenticator: str = ""
    hostid: int = 0
    rpc_seqno: int = 0
    major_version: int = field(name="core_client_major_version", default=0)
    minor_version: int = field(name="core_client_minor_version", default=0)
    release: int = field(name="core_client_release", default=0)
    platform_name: str = ""
    alt_platforms: tuple[str, ...] = ()  # alt_platform/name
    work_req_seconds: float = 0.0
    cpu_req_secs: float = 0.0
    cpu_req_instances: float = 0.0
    estimated_delay: float = 0.0
    dont_send_work: bool = False
    allow_multiple_clients: bool = False
    client_cap_plan_class: bool = False
    dont_use_docker: bool = False
    dont_use_wsl: bool = False
    code_sign_key: str = ""  # trimmed
    cross_project_id: str = ""
    working_preferences: Preferences | None = None  # working_global_preferences/global_preferences
    global_preferences: str = ""  # raw, without its own tags
    global_prefs_source_email_hash: str = ""
    time_stats: TimeStats = field(default_factory=TimeStats)
    net_stats: NetStats = field(default_factory=NetStats)
    disk_usage: DiskUsage = field(default_factory=DiskUsage)
    host_info: HostInfo = field(default_factory=HostInfo)
    coprocs: tuple[Coproc, ...] = ()
    reports: tuple[Report, ...] = field(name="result", default=())
    held: tuple[HeldTask, ...] | None = None  # other_results; None if the element did not come
    app_versions: tuple[HostVersion, ...] = ()
    workload: tuple[QueuedTask, ...] | None = None  # in_progress_results, likewise
    sticky_files: tuple[ReportedFile, ...] = field(name="file_info", default=())
    trickles: tuple[Trickle, ...] = field(name="msg_from_host", default=())
    time_stats_log: str = ""
    job_log: str = ""
    keywords_yes: tuple[int, ...] = ()  # user_keywords/yes
    keywords_no: tuple[int, ...] = ()  # user_keywords/no

    @property
    def client_version(self) -> int:
        return 10000 * self.major_version + 100 * self.minor_version + self.release
