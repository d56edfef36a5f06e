"""A client for the HTTP API: submit batches, steer them, and collect their results."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from musterd.client.batch import Batch, Result, list_jobs
from musterd.client.connection import PATIENCE, Connection
from musterd.client.fetching import Fetched, Fetcher
from musterd.client.server_outputs import ServerOutputs
from musterd.client.submitting import Submitter, find_batch_ids
from musterd.errors import MusterdError
from musterd.model import api, routes
from musterd.model.submission import JobEntry, JobOptions, JobOutput, given_options
from musterd.model.views import Counts, JobDetail, JobSummary, State

__all__ = ["Batch", "Client", "Job", "JobOutput", "Result"]

Inputs = Mapping[str, str | os.PathLike[str] | bytes | JobOutput]
Words = Sequence[str | float | os.PathLike[str]]


class Job(JobOptions, frozen=True, kw_only=True):
    """One job, or what the jobs of a batch share."""

    name: str = ""
    args: str | Words = ""
    """A command line, or its words."""
    inputs: Mapping[str, str | os.PathLike[str] | bytes | JobOutput] = {}
    """The name by which the program opens each file, and its path, its content or another job's output."""


JobReference = Result | JobSummary | int | str
BatchReference = Batch | int | str
Batches = BatchReference | Iterable[BatchReference]


def _reference(thing: JobReference | BatchReference) -> str:
    """Text is always a name, and a number always an id."""
    if isinstance(thing, str):
        return f"name:{thing}"
    if isinstance(number := getattr(thing, "id", thing), int):
        return f"id:{number}"
    raise MusterdError(f"{thing!r:.100} is neither a name nor an id; give several jobs as separate arguments")


def _chosen(batch: BatchReference | None, owner: str | None) -> dict[str, Any]:
    return {"batch": None if batch is None else _reference(batch), "owner": owner}


def _selection(
    jobs: Iterable[JobReference], batch: BatchReference | None, owner: str | None
) -> routes.Selection:
    return routes.Selection(jobs=list(map(_reference, jobs)), **_chosen(batch, owner))


def _as_job(item: "Job | Inputs | os.PathLike[str] | str | float | Words") -> Job:
    if isinstance(item, Job):
        return item
    if isinstance(item, Mapping):
        return Job(inputs=item)
    if isinstance(item, os.PathLike):
        return Job(inputs={Path(item).name: item}, args=[Path(item).name])
    if isinstance(item, bytes | JobOutput):
        raise MusterdError('an input needs the name that the program opens, as in {"in.dat": content}')
    return Job(args=item if isinstance(item, Iterable) else [item])


def _check(job: Job) -> None:
    if not isinstance(job, Job):
        raise MusterdError(f"{job!r:.100} is not a Job; write Job(args=...), or use `map`")
    if not isinstance(job.inputs, Mapping):
        raise MusterdError('`inputs` maps the names that the program opens to files, as in {"in.dat": path}')
    if not isinstance(job.args, Iterable):
        raise MusterdError(f"`args` is text or a list of words, such as [{job.args!r:.100}]")


def _copied(fetched: Fetched) -> int:
    fetched.check()
    return fetched.copied


class Client:
    """Talks to the project at `url`. Use each client from one thread.

    Once the server has answered, an outage is waited out for up to `patience` seconds.
    """

    def __init__(self, url: str, token: str, *, patience: float = PATIENCE) -> None:
        self._connection = Connection(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def status(self, *, owner: str | None = None) -> Counts:
        """How many of all jobs are `waiting`, `running`, `done`, `failed` and `cancelled`."""
        return self._connection.ask(routes.COUNTS, routes.BatchRequest(owner=owner))

    def batch(self, batch_id: int | str, *, owner: str | None = None) -> Batch:
        """The batch with this id, or the newest with this name."""
        request = routes.NamedBatchRequest(batch=_reference(batch_id), owner=owner)
        return Batch(self._connection, self._connection.ask(routes.BATCH, request).batches[0])

    def batches(self, *, name: str | None = None, owner: str | None = None) -> Iterator[Batch]:
        """Newest first."""
        request = routes.BatchesRequest(name=name, owner=owner)
        while True:
            page = self._connection.get("/batches", request, api.BatchPage)
            yield from (Batch(self._connection, status) for status in page.batches)
            if page.next is None:
                return
            request.before = page.next

    def job(self, job: JobReference, *, owner: str | None = None) -> JobDetail:
        """With its tasks as `history`, each with its whole `stderr`."""
        return self._connection.ask(routes.JOB, routes.JobRequest(job=_reference(job), owner=owner))

    def jobs(
        self,
        *,
        batch: BatchReference | None = None,
        state: State | None = None,
        app: str | None = None,
        owner: str | None = None,
    ) -> Iterator[JobSummary]:
        """Oldest first."""
        return list_jobs(self._connection, routes.JobsRequest(state=state, app=app, **_chosen(batch, owner)))

    def cancel(
        self, *jobs: JobReference, batch: BatchReference | None = None, owner: str | None = None
    ) -> int:
        return self._connection.ask(routes.CANCEL, _selection(jobs, batch, owner)).cancelled

    def hold(self, *jobs: JobReference, batch: BatchReference | None = None, owner: str | None = None) -> int:
        return self._connection.ask(routes.HOLD, _selection(jobs, batch, owner)).changed

    def release(
        self, *jobs: JobReference, batch: BatchReference | None = None, owner: str | None = None
    ) -> int:
        return self._connection.ask(routes.RELEASE, _selection(jobs, batch, owner)).changed

    def retry(
        self, *jobs: JobReference, batch: BatchReference | None = None, owner: str | None = None
    ) -> int:
        return self._connection.ask(routes.RETRY, _selection(jobs, batch, owner)).retried

    def set_priority(
        self,
        priority: int,
        *jobs: JobReference,
        batch: BatchReference | None = None,
        owner: str | None = None,
    ) -> int:
        request = routes.PriorityRequest(
            priority=priority, jobs=list(map(_reference, jobs)), **_chosen(batch, owner)
        )
        return self._connection.ask(routes.PRIORITY, request).changed

    def fetch(
        self,
        folder: str | os.PathLike[str],
        *,
        batch: BatchReference | None = None,
        owner: str | None = None,
        new: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Saves the results that there are now, as `musterd fetch` does. Returns how many files it copied."""
        request = routes.FetchRequest(new=new, **_chosen(batch, owner))
        return _copied(self._fetcher(folder, overwrite).fetch(request))

    def fetch_replicas(
        self,
        folder: str | os.PathLike[str],
        job: JobReference,
        *,
        owner: str | None = None,
        overwrite: bool = False,
    ) -> int:
        """Saves the outputs of each of a job's tasks, as `folder/<job>/replica_<n>/<file>`."""
        request = routes.JobRequest(job=_reference(job), owner=owner)
        return _copied(self._fetcher(folder, overwrite).fetch_replicas(request))

    def _fetcher(self, folder: str | os.PathLike[str], overwrite: bool) -> Fetcher[Any]:
        return Fetcher(self._connection, ServerOutputs(self._connection), Path(folder), overwrite=overwrite)

    def map(
        self,
        app: str,
        inputs: "Iterable[Job | Inputs | os.PathLike[str] | str | float | Words]",
        *,
        shared: Job | None = None,
        name: str = "",
        owner: str | None = None,
        key: str | None = None,
        timeout: float | None = None,
    ) -> list[Result]:
        """Runs a job for each item, waits for all, and returns their results in the same order.

        An item is a `Job`; a mapping, for its `inputs`; a `Path`, for a file that it gets with its name as
        the argument; or else its `args`. TimeoutError is raised if no job ends for `timeout` seconds.
        """
        if isinstance(inputs, str | bytes | Mapping):
            raise MusterdError("map takes a list with an item for each job")
        jobs = map(_as_job, inputs)
        if (first := next(jobs, None)) is None:
            return []
        batch = self.submit(
            app, itertools.chain([first], jobs), shared=shared, name=name, owner=owner, key=key
        )
        return batch.results_in_order(timeout)

    def submit(
        self,
        app: str,
        jobs: Iterable[Job] | Job | int | None = None,
        *,
        shared: Job | None = None,
        name: str = "",
        owner: str | None = None,
        key: str | None = None,
        after: Batches = (),
        each: Batches = (),
        gather: Batches = (),
        even_if_failed: bool = False,
    ) -> Batch:
        """Submits all the jobs or none; a number stands for that many alike.

        A job's arguments and inputs follow the `shared` ones, and its options override them.
        Submitting the same jobs again under the same `key` returns the first batch.

        The jobs wait until the batches in `after` and `gather` are done, and get every output of the latter
        as `<job>/<file>`. Without `jobs` there is one, or one for each job of `each`, with its outputs.
        """
        submitter = Submitter(self._connection)

        def entry(job: Job) -> JobEntry:
            _check(job)
            files, outputs = submitter.inputs.send(job.inputs)
            args = job.args if isinstance(job.args, str) else [str(word) for word in job.args]
            return JobEntry(name=job.name, args=args, inputs=files, inputs_from=outputs, **given_options(job))

        after, each, gather = (self._batch_ids(batches, owner) for batches in (after, each, gather))
        if jobs is None:
            jobs = () if each else 1
        elif isinstance(jobs, Job):
            jobs = [jobs]
        count, listed = (jobs, ()) if isinstance(jobs, int) else (None, jobs)
        first = api.Submission(
            app=app,
            name=name,
            owner=owner,
            shared=entry(shared or Job()),
            count=count,
            after=after,
            each=each,
            gather=gather,
            even_if_failed=even_if_failed,
        )
        return Batch(self._connection, submitter.submit(first, map(entry, listed), key))

    def _batch_ids(self, batches: Batches, owner: str | None) -> list[int]:
        """A name stands for all the batches that have it."""
        ids = []
        for batch in [batches] if isinstance(batches, Batch | int | str) else batches:
            if isinstance(batch, str):
                ids += find_batch_ids(self._connection, _reference(batch), owner)
            elif isinstance(batch, Batch | int):
                ids.append(batch.id if isinstance(batch, Batch) else batch)
            else:
                raise MusterdError(f"{batch!r:.100} is neither a Batch nor a batch's name or id")
        return ids
