"""Who is excluded from a job's other tasks by having had one."""

from musterd.settings.dispatch import DispatchSettings


def bar_of(settings: DispatchSettings, user_id: int, host_id: int) -> int:
    """The entry of a job's `barred` list that keeps it from this host, or 0."""
    if settings.one_result_per_user_per_wu:
        return user_id
    return -host_id if settings.one_result_per_host_per_wu else 0
