"""The settings in musterd.toml. The file is flat; here they are grouped by who reads them."""

from msgspec import Struct

from musterd.settings.dispatch import DispatchSettings
from musterd.settings.lifecycle import LifecycleSettings
from musterd.settings.monitoring import MonitoringSettings
from musterd.settings.queues import QueueSettings
from musterd.settings.server import ServerSettings
from musterd.settings.storage import StorageSettings


class Settings(Struct, frozen=True):
    server: ServerSettings = ServerSettings()
    storage: StorageSettings = StorageSettings()
    dispatch: DispatchSettings = DispatchSettings()
    lifecycle: LifecycleSettings = LifecycleSettings()
    queues: QueueSettings = QueueSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
