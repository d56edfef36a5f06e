"""Writes a scheduler request with the elements, order and number formats of the stock client."""

from collections.abc import Iterable

from msgspec import Struct

from musterd.boinc.request import (
    HeldTask,
    HostInfo,
    HostVersion,
    Preferences,
    QueuedTask,
    Report,
    ReportedFile,
    SchedulerRequest,
    Trickle,
)
from musterd.model.launcher import API_VERSION
from musterd.synthetic.markup import block, elements, escaped
from musterd.synthetic.writer_coprocs import coproc_text, opencl_cpu_text


class Origin(Struct, gc=False):
    """What a report repeats from the reply that brought its task."""

    platform: str = ""
    version_num: int = 100
    plan_class: str = ""
    upload_url: str = ""
    max_nbytes: float = 0.0


class Details(Struct, gc=False):
    """What a client writes and musterd does not read."""

    now: float = 1_700_000_000.0
    uptime: float = 3600.0
    resource_share_fraction: float = 1.0
    rrs_fraction: float = 1.0
    prrs_fraction: float = 1.0
    duration_correction_factor: float = 1.0
    work_buf_additional_days: float = 0.0
    origins: dict[str, Origin] = {}
    """By the name of the reported task."""


def render_request(request: SchedulerRequest, details: Details | None = None) -> bytes:
    details = details or Details()
    version = f"{request.major_version}.{request.minor_version}.{request.release}"
    usual = Origin(platform=request.platform_name)
    parts = [
        _opening(request, details),
        _preferences(request, details),
        _statistics(request, details),
        _host_info(request.host_info, request),
        _disk_usage(request, details),
        block("coprocs", "".join(map(coproc_text, request.coprocs)), 4) if request.coprocs else "",
        *(report_text(each, details.origins.get(each.name, usual), version) for each in request.reports),
        *map(_trickle, request.trickles),
        *map(_sticky_file, request.sticky_files),
        _raw("time_stats_log", request.time_stats_log),
        _raw("job_log", request.job_log),
        block("app_versions", "".join(_app_version(each, request) for each in request.app_versions)),
        "" if request.held is None else block("other_results", "".join(map(_held, request.held))),
        "" if request.workload is None else _workload(request.workload),
        _keywords(request),
    ]
    return block("scheduler_request", "".join(parts)).encode()


def _raw(tag: str, text: str) -> str:
    return block(tag, text.strip("\n") + "\n") if text else ""


def _opening(request: SchedulerRequest, details: Details) -> str:
    text = elements(
        4,
        authenticator=request.authenticator,
        hostid=request.hostid,
        rpc_seqno=request.rpc_seqno,
        core_client_major_version=request.major_version,
        core_client_minor_version=request.minor_version,
        core_client_release=request.release,
        resource_share_fraction=float(details.resource_share_fraction),
        rrs_fraction=float(details.rrs_fraction),
        prrs_fraction=float(details.prrs_fraction),
        duration_correction_factor=float(details.duration_correction_factor),
        allow_multiple_clients=request.allow_multiple_clients,
        sandbox=0,
        dont_send_work=request.dont_send_work,
        dont_use_docker=... if request.dont_use_docker else None,
        dont_use_wsl=... if request.dont_use_wsl else None,
        work_req_seconds=float(request.work_req_seconds),
        cpu_req_secs=float(request.cpu_req_secs),
        cpu_req_instances=float(request.cpu_req_instances),
        estimated_delay=float(request.estimated_delay),
        client_cap_plan_class=request.client_cap_plan_class,
        platform_name=request.platform_name,
    )
    text += "".join(block("alt_platform", elements(8, name=name), 4) for name in request.alt_platforms)
    return text + (f"    {_raw('code_sign_key', request.code_sign_key)}" if request.code_sign_key else "")


def _preferences(request: SchedulerRequest, details: Details) -> str:
    text = ""
    if request.working_preferences is not None:
        working = _working(request.working_preferences, request.client_version, details)
        text = block("working_global_preferences", block("global_preferences", working))
    return (
        text
        + _raw("global_preferences", request.global_preferences)
        + elements(
            0,
            global_prefs_source_email_hash=request.global_prefs_source_email_hash or None,
            cross_project_id=request.cross_project_id or ("" if request.client_version < 72200 else None),
        )
    )


_WHEN_TO_RUN = elements(
    3,
    battery_charge_min_pct=90.0,
    battery_max_temperature=40.0,
    run_on_batteries=1,
    run_if_user_active=1,
    run_gpu_if_user_active=1,
    suspend_if_no_recent_input=0.0,
    suspend_cpu_usage=0.0,
    start_hour=0.0,
    end_hour=0.0,
    net_start_hour=0.0,
    net_end_hour=0.0,
    leave_apps_in_memory=0,
    confirm_before_connecting=1,
    hangup_if_dialed=0,
    dont_verify_images=0,
)
_WHEN_NOT_IN_USE = elements(3, niu_max_ncpus_pct=100.0, niu_cpu_usage_limit=100.0, niu_suspend_cpu_usage=0.0)
_THROTTLES = elements(
    3,
    idle_time_to_run=3.0,
    max_bytes_sec_up=0.0,
    max_bytes_sec_down=0.0,
    cpu_usage_limit=100.0,
    daily_xfer_limit_mb=0.0,
    daily_xfer_period_days=0,
    override_file_present=1,
    network_wifi_only=0,
)


def _working(preferences: Preferences, client_version: int, details: Details) -> str:
    return "".join(
        (
            elements(3, source_project="", mod_time=float(preferences.mod_time)),
            _WHEN_TO_RUN,
            elements(
                3,
                work_buf_min_days=float(preferences.work_buf_min_days),
                work_buf_additional_days=float(details.work_buf_additional_days),
                max_ncpus_pct=float(preferences.max_ncpus_pct),
            ),
            _WHEN_NOT_IN_USE if client_version >= 72200 else "",
            elements(
                3,
                cpu_scheduling_period_minutes=60.0,
                disk_interval=60.0,
                disk_max_used_gb=float(preferences.disk_max_used_gb),
                disk_max_used_pct=float(preferences.disk_max_used_pct),
                disk_min_free_gb=float(preferences.disk_min_free_gb),
                vm_max_used_pct=75.0,
                ram_max_used_busy_pct=float(preferences.ram_max_used_busy_pct),
                ram_max_used_idle_pct=float(preferences.ram_max_used_idle_pct),
            ),
            _THROTTLES,
        )
    )


def _statistics(request: SchedulerRequest, details: Details) -> str:
    times, network = request.time_stats, request.net_stats
    now, uptime = float(details.now), float(details.uptime)
    time_stats = elements(
        4,
        on_frac=float(times.on_frac),
        connected_frac=-1.0,
        cpu_and_network_available_frac=float(times.active_frac),
        active_frac=float(times.active_frac),
        gpu_active_frac=float(times.gpu_active_frac),
        client_start_time=now - uptime,
        total_start_time=now - uptime,
        total_duration=uptime,
        total_active_duration=uptime * times.active_frac,
        total_gpu_active_duration=uptime * times.gpu_active_frac,
        now=now,
        previous_uptime=0.0,
        session_active_duration=uptime * times.active_frac,
        session_gpu_active_duration=uptime * times.gpu_active_frac,
    )
    net_stats = elements(
        4,
        bwup=float(network.bwup),
        avg_up=float(network.bwup),
        avg_time_up=now,
        bwdown=float(network.bwdown),
        avg_down=float(network.bwdown),
        avg_time_down=now,
    )
    return block("time_stats", time_stats) + block("net_stats", net_stats)


def _host_info(info: HostInfo, request: SchedulerRequest) -> str:
    text = elements(
        4,
        timezone=info.timezone,
        domain_name=info.domain_name or None,
        ip_addr=info.ip_addr or None,
        host_cpid=info.host_cpid,
        p_ncpus=info.p_ncpus,
        p_vendor=escaped(info.p_vendor),
        p_model=escaped(info.p_model),
        p_features=escaped(info.p_features),
        p_fpops=float(info.p_fpops),
        p_iops=float(info.p_iops),
        p_membw=1e9,
        p_calculated=1_700_000_000.0,
        p_vm_extensions_disabled=info.p_vm_extensions_disabled,
        m_nbytes=float(info.m_nbytes),
        m_cache=524288.0,
        m_swap=float(info.m_swap),
        d_total=float(info.d_total),
        d_free=float(info.d_free),
        os_name=escaped(info.os_name),
        os_version=escaped(info.os_version),
        n_usable_coprocs=sum(coproc.count for coproc in request.coprocs),
        wsl_available=bool(info.wsl_distros) if request.client_version < 80100 else None,
        product_name=escaped(info.product_name) or None,
        virtualbox_version=escaped(info.virtualbox_version) or None,
        docker_version=info.docker_version or None,
    )
    distros = "".join(
        block(
            "distro",
            elements(
                12,
                distro_name=distro.distro_name,
                os_name=distro.os_name,
                os_version=distro.os_version,
                libc_version=distro.libc_version or None,
                docker_version=distro.docker_version or None,
                boinc_buda_runner_version=distro.boinc_buda_runner_version or None,
                disallowed=... if distro.disallowed else None,
            ),
            8,
        )
        for distro in info.wsl_distros
    )
    text += block("wsl", distros, 4) if distros else ""
    text += elements(4, use_wslc=... if info.use_wslc else None)
    return block("host_info", text + "".join(map(opencl_cpu_text, info.opencl_cpus)))


def _disk_usage(request: SchedulerRequest, details: Details) -> str:
    used = float(request.disk_usage.d_boinc_used_total)
    usage = elements(
        8,
        d_boinc_used_total=used,
        d_boinc_used_project=used * details.resource_share_fraction,
        d_project_share=float(request.host_info.d_free * details.resource_share_fraction),
    )
    return block("disk_usage", usage, 4)


def report_text(report: Report, origin: Origin, client_version: str) -> str:
    text = elements(
        4,
        name=report.name,
        final_cpu_time=float(report.final_cpu_time),
        final_elapsed_time=float(report.final_elapsed_time),
        exit_status=report.exit_status,
        state=report.state,
        platform=origin.platform,
        version_num=origin.version_num,
        plan_class=origin.plan_class or None,
        final_peak_disk_usage=8192 if report.final_elapsed_time else None,
        app_version_num=origin.version_num,
    )
    stderr = elements(0, core_client_version=client_version)
    if report.stderr:
        printed = "".join(chr(byte) if byte < 128 else f"&#{byte};" for byte in report.stderr.encode())
        stderr += f"<![CDATA[\n<stderr_txt>\n{printed}\n</stderr_txt>\n]]>\n"
    text += block("stderr_out", stderr)
    for file in report.files:
        described = elements(
            4,
            name=file.name,
            nbytes=float(file.nbytes),
            max_nbytes=float(origin.max_nbytes or file.nbytes),
            md5_cksum=file.md5_cksum,
            upload_url=escaped(origin.upload_url),
        )
        text += block("file_info", described)
    return block("result", text)


def _trickle(trickle: Trickle) -> str:
    head = elements(6, result_name=trickle.result_name, time=int(trickle.time))
    return block("msg_from_host", f"{head}{elements(0, variety=trickle.variety)}{trickle.text}\n", 2)


def _sticky_file(file: ReportedFile) -> str:
    return block("file_info", elements(8, name=file.name, nbytes=float(file.nbytes), status=file.status), 4)


def _app_version(version: HostVersion, request: SchedulerRequest) -> str:
    text = elements(4, app_name=version.app_name, version_num=version.version_num, platform=version.platform)
    plan_class = elements(4, plan_class=version.plan_class or None)
    speed = elements(4, avg_ncpus=float(version.avg_ncpus), flops=float(version.flops))
    text += speed + plan_class if request.client_version < 80100 else plan_class + speed
    text += elements(4, api_version=API_VERSION)
    if version.coproc_type:
        text += block("coproc", elements(8, type=version.coproc_type, count=float(version.coproc_count)), 4)
        text += elements(4, dont_throttle=...)
    return block("app_version", text)


def _held(task: HeldTask) -> str:
    index = task.app_version if task.app_version >= 0 else None
    return block(
        "other_result", elements(8, name=task.name, app_version=index, plan_class=task.plan_class or None), 4
    )


def _workload(tasks: Iterable[QueuedTask]) -> str:
    entries = (
        elements(
            8,
            name=f"task_{number}",
            report_deadline=f"{task.report_deadline:.0f}",
            time_remaining=f"{task.time_remaining:.2f}",
            avg_ncpus=float(task.avg_ncpus),
            ncudas=float(task.ncudas) or None,
            natis=float(task.natis) or None,
            nintel_gpus=float(task.nintel_gpus) or None,
        )
        for number, task in enumerate(tasks)
    )
    return block("in_progress_results", "".join(block("ip_result", entry, 4) for entry in entries))


def _keywords(request: SchedulerRequest) -> str:
    choices = [elements(3, yes=keyword) for keyword in request.keywords_yes]
    choices += [elements(3, no=keyword) for keyword in request.keywords_no]
    return block("user_keywords", "".join(choices)) if choices else ""
