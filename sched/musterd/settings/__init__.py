"""The settings in musterd.toml. The file is flat; here they are grouped by who reads them."""

from msgspec import Struct

from musterd.errors import MusterdError
from musterd.settings.archive import ArchiveSettings
from musterd.settings.dispatch import DispatchSettings
from musterd.settings.lifecycle import LifecycleSettings
from musterd.settings.monitoring import MonitoringSettings
from musterd.settings.queues import QueueSettings
from musterd.settings.server import ServerSettings
from musterd.settings.storage import StorageSettings
from musterd.settings.volunteers import VolunteerSettings


class Settings(Struct, frozen=True):
    server: ServerSettings = ServerSettings()
    storage: StorageSettings = StorageSettings()
    dispatch: DispatchSettings = DispatchSettings()
    lifecycle: LifecycleSettings = LifecycleSettings()
    queues: QueueSettings = QueueSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
    volunteers: VolunteerSettings = VolunteerSettings()
    archive: ArchiveSettings = ArchiveSettings()

    def __post_init__(self) -> None:
        if self.volunteers.smtp_host and not (self.volunteers.mail_from and self.server.master_url):
            raise MusterdError(
                "the settings disagree: smtp_host needs mail_from, and master_url for the links in mail"
            )
