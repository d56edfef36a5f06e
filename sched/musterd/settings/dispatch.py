"""Who gets which tasks, under the names that BOINC's config.xml gives them. A limit of 0 is no limit."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from musterd.settings.kinds import Amount, Count, Fraction
from musterd.settings.patterns import Pattern


class JobLimit(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One entry of `max_jobs_in_progress`."""

    jobs: Count
    app: str = ""
    """Empty: all apps together."""
    resource: Literal["total", "cpu", "gpu"] = "total"
    per_proc: bool = False


class DispatchSettings(Struct, frozen=True, kw_only=True):
    policy: Literal["score", "array", "matchmaker"] = "score"
    mm_min_slots: Count = 0
    mm_max_slots: Count = 0

    min_core_client_version: Count = 0
    min_core_client_version_announced: Count = 0
    min_core_client_upgrade_deadline: Amount = 0.0
    ban_os: tuple[str, ...] = ()
    ban_cpu: tuple[str, ...] = ()
    dont_send_jobs: bool = False
    nowork_skip: bool = False
    ended: bool = False
    min_sendwork_interval: Amount = 0.0
    next_rpc_delay: Amount = 0.0
    max_results_accepted: Count = 0

    max_wus_to_send: Count = 10
    max_wus_in_progress: Count = 0
    max_wus_in_progress_gpu: Count = 0
    max_jobs_in_progress: tuple[JobLimit, ...] = ()
    daily_result_quota: Count = 500
    gpu_multiplier: Count = 0
    max_ncpus: Annotated[int, Meta(ge=1, le=4096)] = 64
    default_disk_min_free_gb: Amount = 1.0

    one_result_per_user_per_wu: bool = True
    one_result_per_host_per_wu: bool = True
    homogeneous_redundancy: Literal[0, 1, 2] = 0

    workload_sim: bool = False
    ignore_delay_bound: bool = False
    report_grace_period: Amount = 0.0

    reliable_on_priority: Count = 0
    reliable_max_avg_turnaround: Amount = 0.0
    reliable_reduced_delay_bound: Fraction = 0.0

    version_select_random_factor: Amount = 1.0
    prefer_primary_platform: bool = False
    distinct_beta_apps: bool = False
    keyword_sched: bool = True
    size_classes: Annotated[int, Meta(ge=0, le=10)] = 0
    locality_scheduling: bool = True
    send_result_abort: bool = True

    file_delete_regex: tuple[str, ...] = ()
    request_time_stats_log: bool = False
    request_job_log: bool = False
    dont_store_success_stderr: bool = False

    def __post_init__(self) -> None:
        for name in ("ban_os", "ban_cpu", "file_delete_regex"):
            for text in getattr(self, name):
                if not text:
                    raise ValueError(f"{name}: an empty pattern would match everything; remove it")
                try:
                    Pattern(text)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
