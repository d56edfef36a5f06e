"""What a reply tells the volunteer."""

from msgspec import Struct


class Message(Struct, frozen=True, gc=False):
    text: str
    notice: bool = False
    """Shown among the client's notices, not only in its event log."""
