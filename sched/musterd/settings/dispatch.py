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
    learn: bool = True  # Dispatch by what hosts and batches have shown. Off: by BOINC's rules alone.
    policy: Literal["score", "array", "matchmaker"] = "score"  # How a host's jobs are chosen.
    mm_min_slots: Count = 0  # The matchmaker examines this many slots for a pick once it has a job.
    mm_max_slots: Count = 0  # The most slots that the matchmaker examines for a pick.

    min_core_client_version: Count = 0  # As 70216 for 7.2.16. Older clients may report, but get no work.
    min_core_client_version_announced: Count = 0  # Clients older than this are warned to upgrade.
    min_core_client_upgrade_deadline: Amount = 0.0  # Until this Unix time; then raise the minimum yourself.
    ban_os: tuple[str, ...] = ()  # Patterns for "name TAB version" of systems to refuse.
    ban_cpu: tuple[str, ...] = ()  # Patterns for "vendor TAB model" of processors to refuse.
    dont_send_jobs: bool = False  # Take reports, but send no work.
    nowork_skip: bool = False
    """While no job waits, skip the database. Targeted jobs and trickle messages may then take 60 s."""
    ended: bool = False  # Tell clients that the project has ended.
    min_sendwork_interval: Amount = 0.0  # Seconds that must pass between a host's request and its next work.
    next_rpc_delay: Amount = 0.0  # Hosts call again after this many seconds. 0 lets the server choose.
    max_polls_per_second: Amount = 50.0  # What that choice may cost the whole project. 0 turns polling off.
    max_results_accepted: Count = 0  # Reports taken from one request, 10,000 at most. The rest come again.

    max_wus_to_send: Count = 10  # Tasks per reply, times (usable CPUs + `gpu_multiplier` x GPUs).
    max_wus_in_progress: Count = 0  # CPU tasks that a host may hold, per usable CPU.
    max_wus_in_progress_gpu: Count = 0  # GPU tasks that a host may hold, per GPU.
    max_jobs_in_progress: tuple[JobLimit, ...] = ()  # Further limits on the tasks held, by app or resource.
    daily_result_quota: Count = 500  # Tasks per day, version and processor. A host's results change its own.
    gpu_multiplier: Count = 0  # How many CPUs a GPU counts for. 0 is none per reply, and one per day.
    max_ncpus: Annotated[int, Meta(ge=1, le=4096)] = 64  # The most usable CPUs of one host.
    default_disk_min_free_gb: Amount = 1.0  # Disk space to leave free on every host.

    one_result_per_user_per_wu: bool = True  # A job's tasks go to different users.
    one_result_per_host_per_wu: bool = True  # Failing that, a job's tasks go to different hosts.
    homogeneous_redundancy: Literal[0, 1, 2] = 0  # For apps without `--hr`: 0 is off, 1 fine and 2 coarse.

    workload_sim: bool = False  # Check deadlines by simulating the host's tasks, earliest deadline first.
    ignore_delay_bound: bool = False  # Do not check whether a host can meet the deadline.
    report_grace_period: Amount = 0.0  # Seconds past the deadline that a host was told, until it is overdue.

    reliable_on_priority: Count = 0  # Jobs of this priority or more go only to reliable hosts.
    reliable_max_avg_turnaround: Amount = 0.0  # Seconds. A slower host is not reliable.
    reliable_reduced_delay_bound: Fraction = 0.0  # Scales such jobs' deadline, if the host can still meet it.

    version_select_random_factor: Amount = 1.0  # How much chance goes into the choice of version.
    prefer_primary_platform: bool = False  # Use the first of the host's platforms that has a version.
    distinct_beta_apps: bool = False  # A user's selection of apps applies to beta apps too.
    keyword_sched: bool = True  # Heed users' keyword preferences.
    size_classes: Annotated[int, Meta(ge=0, le=10)] = 0  # Speed classes of hosts, for jobs with a size class.
    locality_scheduling: bool = True  # Prefer jobs whose sticky files the host has.
    send_result_abort: bool = True  # Tell hosts to drop tasks that are no longer needed.

    file_delete_regex: tuple[str, ...] = ()  # Patterns for sticky files that hosts should delete.
    request_time_stats_log: bool = False  # Ask hosts for their log of when they were available.
    request_job_log: bool = False  # Ask hosts for their log of finished tasks.
    dont_store_success_stderr: bool = False  # Keep the stderr of failed tasks only.

    def __post_init__(self) -> None:
        for name in ("ban_os", "ban_cpu", "file_delete_regex"):
            for text in getattr(self, name):
                if not text:
                    raise ValueError(f"{name}: an empty pattern would match everything; remove it")
                try:
                    Pattern(text)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
