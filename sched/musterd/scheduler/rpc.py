"""One scheduler request on its way through a worker."""

from collections.abc import Callable

from msgspec import Struct

from musterd.boinc.host_state import HostState
from musterd.boinc.request import SchedulerRequest


class Rpc(Struct, eq=False):
    request: SchedulerRequest
    master_url: bytes
    respond: Callable[[bytes], object]
    host_id: int
    arrived: float
    """On the monotonic clock."""
    nbytes: int
    identified: bool = False
    """`host_id` was looked up for it, and the reply must tell the host."""
    needs_own_look_up: bool = False
    """It could not be registered along with others."""
    waits: int = 0
    """How often it has waited for the feeder."""
    earlier: HostState | None = None
    """The state before an attempt that was committed, but whose claims were all refused."""
    answered: bool = False
