"""The disk space that a container image takes on a host, which no job's `disk` includes."""

from musterd.boinc.host_state import HostState
from musterd.boinc.request import SchedulerRequest
from musterd.model.apps import App, AppVersion
from musterd.model.launcher import launch_of

UNPACKED_RATIO = 3
"""An engine's copy of an image takes about this many times the bytes of the compressed file."""

_MB = 2**20


def image_shortage(
    app: App, version: AppVersion, request: SchedulerRequest, host: HostState, free: float
) -> str:
    """Why the version's image does not fit, or "". A host that holds a task of it has passed this check."""
    image = launch_of(version).image
    nbytes = sum(file.nbytes for file in version.files if file.open_name == image)
    wanted = (app.name, version.version_num, version.platform, version.plan_class)
    is_there = any(
        (one.app_name, one.version_num, one.platform, one.plan_class) == wanted
        for one in request.app_versions
    )
    needed = nbytes * (UNPACKED_RATIO + (not is_there))
    if needed <= free or any(task.version_id == version.id for task in host.running.values()):
        return ""
    return f"needs {needed / _MB:.0f} MB of disk space for its image, and may use {free / _MB:.0f} MB here"
