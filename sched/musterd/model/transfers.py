"""Files that the server sends to a host, fetches from it or deletes there, outside any job."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

MAX_HOSTS = 100_000
"""For one put."""
MAX_GET_BYTES = 2**40
CHUNK_PREFIX = "arc_"
"""Of the names under which hosts keep the archive's chunks."""

Id = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class Kind(StrEnum):
    PUT = "put"
    GET = "get"
    DELETE = "delete"


class State(StrEnum):
    WAITING = "waiting"
    SENT = "sent"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Purpose(StrEnum):
    """All but the first are the archive's."""

    OPERATOR = "operator"
    REPAIR = "repair"
    AUDIT = "audit"
    RETRIEVAL = "retrieval"


class Transfer(Struct, gc=False):
    """What a request needs to know of one that has not ended."""

    id: int
    kind: str
    name: str
    nbytes: int
    md5: str
    source: str
    purpose: str
    state: str
    attempt: int
    due_at: float


class TransferStatus(Struct):
    id: int
    host: int
    kind: Kind
    name: str
    """As the host knows the file."""
    label: str | None
    """The name under which it was put."""
    nbytes: int
    state: State
    reason: str
    """Why it failed."""
    created_at: float
    ended_at: float | None


class HostFile(Struct):
    name: str
    label: str | None
    nbytes: int
    present: bool
    """False while the host is downloading it."""


class HostFiles(Struct):
    listed_at: float | None
    """None until the host's next call."""
    files: list[HostFile]


class NewTransfers(Struct, forbid_unknown_fields=True):
    kind: Kind
    hosts: Annotated[list[Id], Meta(min_length=1, max_length=MAX_HOSTS)]
    name: Annotated[str, Meta(max_length=255)] = ""
    """The file to get or delete, or a label for the one to put."""
    upload: str = ""
    """For a put: the id that posting the file to `inputs` gave."""


class TransferQuery(Struct, forbid_unknown_fields=True):
    host: Id | None = None
    after: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000


class Transfers(Struct):
    transfers: list[TransferStatus]
