"""The bodies and queries of the HTTP API. A field may be added but never renamed."""

from typing import Annotated

from msgspec import Meta, Struct

from musterd.model.submission import InlineInput, JobEntry
from musterd.model.views import BatchStatus, EndedJob, JobSummary, State

PREFIX = "/api/v1"
JSON_LINES = "application/x-ndjson"
KEY_HEADER = "Idempotency-Key"

Id = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=1000)]


class Problem(Struct):
    error: str


class Upload(Struct):
    id: Annotated[str, Meta(description="Stands for the file in a submission.")]
    nbytes: int


class Submission(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Give `count`, `jobs` or `each`. As JSON Lines, this is the first line and each further one a job."""

    app: str
    name: str = ""
    owner: Annotated[str | None, Meta(description="Default: the token's owner, or else operator.")] = None
    shared: JobEntry | None = None
    count: int | None = None
    jobs: list[JobEntry] = []
    after: Annotated[list[Id], Meta(description="Batches whose jobs must all be done first.")] = []
    each: Annotated[list[Id], Meta(description="Makes a job for each of theirs, with its outputs.")] = []
    gather: Annotated[list[Id], Meta(description="Batches whose outputs it gets, as <job>/<file>.")] = []
    even_if_failed: Annotated[bool, Meta(description="`after` and `gather` wait only for the end.")] = False


class WorkFiles(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    inputs: Annotated[dict[str, str | InlineInput], Meta(description="By the path that names each.")] = {}
    templates: Annotated[dict[str, str], Meta(description="Their texts by name, each sent once.")] = {}


class WorkCommand(WorkFiles, kw_only=True):
    """The first of a body's JSON Lines. With `--stdin`, each further one has `text` in place of `words`."""

    words: Annotated[list[str], Meta(description="The arguments of `musterd create-work`.")]


class WorkLine(WorkFiles, kw_only=True):
    text: str


class CreatedWork(Struct):
    id: int
    name: str
    jobs: int
    first_job: int
    first_name: str
    notes: Annotated[list[str], Meta(description="Lines that were skipped, and repairs to templates.")] = []


class TemplateQuery(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(description="Such as templates/sim_in.", max_length=1000)]


class Template(Struct):
    text: Annotated[str | None, Meta(description="Null if the project has none of that name.")]


class BatchPage(Struct):
    batches: list[BatchStatus]
    next: Annotated[int | None, Meta(description="The `before` of the next page, if there is one.")]


class ResultQuery(Struct, forbid_unknown_fields=True):
    after: Id = 0
    limit: Limit = 1000


class JobQuery(ResultQuery):
    state: State | None = None


class JobPage(Struct):
    jobs: list[JobSummary]
    next: Annotated[int | None, Meta(description="The `after` of the next page, if there is one.")]


class ResultPage(Struct):
    results: list[EndedJob]
    next: Annotated[int | None, Meta(description="The `after` to ask with next; null once all have ended.")]


class Fetched(Struct, forbid_unknown_fields=True, omit_defaults=True):
    position: Annotated[Id, Meta(description="The caller holds every output of every result up to this one.")]
    after: Annotated[Id, Meta(description="But none up to this one, which must be fetched already.")] = 0


class Cancelled(Struct):
    cancelled: int
