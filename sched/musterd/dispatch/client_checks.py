"""The checks on a request that need no database: the client's version, and banned systems and processors."""

from musterd.boinc.request import SchedulerRequest
from musterd.clock import DAY, HOUR
from musterd.model.messages import Cause, Message
from musterd.model.transfers import CHUNK_PREFIX
from musterd.model.version_numbers import dotted, with_release
from musterd.settings.dispatch import DispatchSettings
from musterd.settings.patterns import Pattern

_LOUD_WARNING = 3 * DAY
_UNDESCRIBED = Message("This computer did not name its operating system or its processor.", notice=True)


class ClientChecks:
    def __init__(self, settings: DispatchSettings) -> None:
        self._minimum = with_release(settings.min_core_client_version)
        self._announced = with_release(settings.min_core_client_version_announced)
        self._upgrade_by = settings.min_core_client_upgrade_deadline
        self._banned_systems = [Pattern(text) for text in settings.ban_os]
        self._banned_cpus = [Pattern(text) for text in settings.ban_cpu]
        self._unwanted_files = [Pattern(text) for text in settings.file_delete_regex]

    def check(self, request: SchedulerRequest, now: float) -> tuple[Message | None, bool]:
        """A message for the volunteer, and whether the host may get no work."""
        if refusal := self._refusal(request):
            return Message(refusal, notice=True, cause=Cause.BANNED), True
        if now < self._upgrade_by and request.client_version < self._announced:
            return self._warning(request.client_version, self._upgrade_by - now), False
        host = request.host_info
        if not host.os_name or not (host.p_vendor or host.p_model):
            return _UNDESCRIBED, False
        return None, False

    def files_to_delete(self, request: SchedulerRequest) -> list[str]:
        if not self._unwanted_files:
            return []
        names = (file.name for file in request.sticky_files if not file.name.startswith(CHUNK_PREFIX))
        return [name for name in names if any(pattern.occurs_in(name) for pattern in self._unwanted_files)]

    def _refusal(self, request: SchedulerRequest) -> str:
        if self._minimum and request.client_version < self._minimum:
            return (
                f"This project needs BOINC {dotted(self._minimum)} or later, "
                f"and this computer has {dotted(request.client_version)}. Please upgrade."
            )
        host = request.host_info
        for pattern in self._banned_systems:
            if pattern.occurs_in(f"{host.os_name}\t{host.os_version}"):
                return f"This project does not support the system {host.os_name:.60} {host.os_version:.120}."
        for pattern in self._banned_cpus:
            if pattern.occurs_in(f"{host.p_vendor}\t{host.p_model}"):
                return f"This project does not support the processor {host.p_vendor:.60} {host.p_model:.120}."
        return ""

    def _warning(self, version: int, left: float) -> Message:
        return Message(
            f"In {left // DAY:.0f} days and {left % DAY // HOUR:.0f} hours this project will need BOINC "
            f"{dotted(self._announced)} or later, and this computer has {dotted(version)}. Please upgrade.",
            notice=left < _LOUD_WARNING,
        )
