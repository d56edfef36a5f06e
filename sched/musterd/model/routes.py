"""The calls that commands, the Python client and the HTTP API share. `steering.handlers` carries them out.

The request of a GET is its query, and that of a POST its body. A field may be added but never renamed.
"""

from dataclasses import dataclass
from typing import Annotated, Generic, Literal, Protocol, TypeVar

from msgspec import Meta, Struct

from musterd.model.api import BatchPage, Cancelled, Id, JobPage, Limit
from musterd.model.troubles import CaughtHost, CodeFailure, StorageFault
from musterd.model.views import BatchStatus, Counts, JobDetail, Output, State

Q = TypeVar("Q", bound=Struct)
R = TypeVar("R", bound=Struct)

Text = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00\ud800-\udfff]*$")]
Reference = Annotated[Text, Meta(description="A name or an id. `name:` or `id:` before it says which.")]


@dataclass(frozen=True)
class Route(Generic[Q, R]):
    method: Literal["GET", "POST"]
    path: str
    request: type[Q]
    reply: type[R]


class Access(Protocol):
    """A project, reached through its database or its server."""

    def ask(self, route: Route[Q, R], request: Q) -> R: ...


class Request(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    owner: Annotated[Text | None, Meta(description="Only this owner's. An owner's token implies it.")] = None


class BatchRequest(Request, kw_only=True):
    batch: Reference | None = None


class NamedBatchRequest(Request, kw_only=True):
    batch: Reference


class BatchesRequest(Request, kw_only=True):
    name: Text | None = None
    before: Id = 2**62
    limit: Limit = 100


class StatusRequest(BatchRequest, kw_only=True):
    limit: Annotated[int, Meta(ge=0, le=2**31, description="How many of the newest batches to list.")] = 0


class Status(Struct):
    """An owner's token gets the last three empty."""

    jobs: Counts
    batches: list[BatchStatus] = []
    troubles: list[CodeFailure] = []
    storage_faults: list[StorageFault] = []
    caught_hosts: list[CaughtHost] = []


class JobsRequest(BatchRequest, kw_only=True):
    state: State | None = None
    app: Text | None = None
    after: Id = 0
    limit: Limit = 1000


class JobRequest(Request, kw_only=True):
    job: Reference


class FetchRequest(BatchRequest, kw_only=True):
    new: Annotated[bool, Meta(description="Only what has not been fetched will be taken.")] = False


class BatchResults(Struct):
    id: int
    ended: Annotated[int, Meta(description="The position of its last result so far.")]
    fetched: Annotated[int, Meta(description="The position up to which results count as fetched.")]


class OpenBroadcast(Struct):
    id: int
    name: str
    outputs: list[Output]


class FetchPlan(Struct):
    batches: list[BatchResults]
    broadcasts: list[OpenBroadcast]


class Selection(BatchRequest, kw_only=True):
    jobs: list[Reference] = []


class PriorityRequest(Selection, kw_only=True):
    priority: int


class DeleteRequest(NamedBatchRequest, kw_only=True):
    force: Annotated[bool, Meta(description="Even if jobs have not ended, or are not fetched.")] = False


class Changed(Struct):
    changed: int


class Retried(Struct):
    retried: int


class Deleted(Struct):
    deleted: int


STATUS = Route("GET", "/status", StatusRequest, Status)
COUNTS = Route("GET", "/counts", BatchRequest, Counts)
BATCH = Route("GET", "/batch", NamedBatchRequest, BatchPage)
JOBS = Route("GET", "/jobs", JobsRequest, JobPage)
JOB = Route("GET", "/job", JobRequest, JobDetail)
FETCH_PLAN = Route("GET", "/results", FetchRequest, FetchPlan)
CANCEL = Route("POST", "/cancel", Selection, Cancelled)
HOLD = Route("POST", "/hold", Selection, Changed)
RELEASE = Route("POST", "/release", Selection, Changed)
RETRY = Route("POST", "/retry", Selection, Retried)
PRIORITY = Route("POST", "/priority", PriorityRequest, Changed)
DELETE = Route("POST", "/delete", DeleteRequest, Deleted)
