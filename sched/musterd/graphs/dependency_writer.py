"""Checks and stores what the jobs of one submission wait for, inside its transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.graphs.archive import GATHERED, MAX_SEPARATE, NAMED
from musterd.jobs.batch_writer import refusal
from musterd.jobs.dependencies import examine_later
from musterd.jobs.specs import load_specs
from musterd.model import limits
from musterd.model.archives import delivered_name
from musterd.model.jobs import ARCHIVE_SUFFIX, InputFile, JobSpec, NewJob, Source
from musterd.model.launcher import STATUS_FILE
from musterd.model.small_inputs import SHARED_PREFIX
from musterd.model.submission import JobMaker

MAX_SOURCES = 10_000

_FIND = """
SELECT id, name, batch_id, spec_id FROM job WHERE id = ANY ($1) AND batch_owner = $3
UNION ALL SELECT id, name, batch_id, spec_id FROM job WHERE name = ANY ($2::text[]) AND batch_owner = $3
"""
_KEEP_BATCHES = "SELECT FROM batch WHERE id = ANY ($1) ORDER BY id FOR KEY SHARE"


class _Parent(NamedTuple):
    id: int
    name: str
    spec: JobSpec


def delivered_names(spec: JobSpec) -> list[str]:
    """Of the outputs that its jobs may have."""
    return [delivered_name(output) for output in spec.outputs if output.open_name != STATUS_FILE]


def _to_come(open_names: Iterable[str]) -> tuple[InputFile, ...]:
    """Stand-ins that take as much room in a job's description as the inputs will."""
    name = SHARED_PREFIX + "0" * 40
    return tuple(InputFile(name=name, open_name=each, nbytes=0, md5="0" * 32) for each in open_names)


class DependencyWriter:
    def __init__(self, connection: Connection, maker: JobMaker) -> None:
        self._connection, self._maker = connection, maker
        self._links: dict[tuple[int, str], tuple[bool, bool]] = {}
        """By parent batch and kind: `even_if_failed` and `packed`."""
        self._gathered: tuple[InputFile, ...] = ()
        self.blocks_all = bool(maker.sources)

    def wait_for(
        self, batch_ids: Sequence[int], kind: str, even_if_failed: bool, packed: bool = False
    ) -> None:
        self._links |= {(batch_id, kind): (even_if_failed, packed) for batch_id in batch_ids}
        self.blocks_all |= bool(batch_ids)

    def gather(self, batch_ids: Sequence[int], even_if_failed: bool, names: list[str] | None) -> None:
        """`names` are those of the gathered files, unless they travel as an archive."""
        self.wait_for(batch_ids, "gather", even_if_failed, packed=names is None)
        self._gathered = _to_come([GATHERED] if names is None else names)

    def take_all_outputs(self, batch_id: int, parent: JobSpec) -> None:
        """Says that a job's whole parent, whose id is then taken on trust, may have this spec."""
        self._links[batch_id, "each"] = False, False
        shared = (source.open_name or "" for source in self._maker.sources)
        try:
            self._check(NewJob(), self._maker.spec, [*delivered_names(parent), *shared])
        except MusterdError as error:
            raise MusterdError(f"with the outputs of batch {batch_id} as inputs, {error}") from None

    async def write(self, batch_id: int, ids: range, jobs: Sequence[NewJob]) -> None:
        shared = self._maker.sources
        named = {source.job for job in jobs for source in job.sources if source.output is not None}
        parents = await self._find(batch_id, named | {source.job for source in shared})
        rows: list[tuple[object, ...]] = []
        checked: NewJob | None = None
        for job_id, job in zip(ids, jobs, strict=True):
            sources = shared + job.sources
            if len(sources) == 1 and sources[0].output is None:
                rows.append((job_id, sources[0].job, None, None))
            elif sources or self._gathered:
                try:
                    limits.check_range("the number of outputs that a job names", len(sources), 0, MAX_SOURCES)
                    resolved = [self._resolve(source, parents) for source in sources]
                    if job is not checked:
                        names = [open_name for *_, open_name in resolved if open_name is not None]
                        self._check(checked := job, job.spec or self._maker.spec, names)
                except MusterdError as error:
                    raise refusal(job, error) from None
                rows += [(job_id, *source) for source in resolved]
        if rows:
            await self._connection.copy_records_to_table("job_dependency", records=rows)

    async def finish(self, batch_id: int) -> None:
        if self._links:
            rows = [(batch_id, *link, *options) for link, options in self._links.items()]
            await self._connection.copy_records_to_table("batch_dependency", records=rows)
            await examine_later(self._connection, [batch_id])

    async def _find(self, batch_id: int, references: set[int | str]) -> dict[int | str, _Parent]:
        """The jobs of earlier batches among these, by id and by name."""
        if not references:
            return {}
        ids = [each for each in references if isinstance(each, int)]
        names = [each for each in references if isinstance(each, str) and each.isprintable()]
        rows = await self._connection.fetch(_FIND, ids, names, self._maker.spec.owner)
        rows = [row for row in rows if row["batch_id"] != batch_id]
        if new := {row["batch_id"] for row in rows if (row["batch_id"], "outputs") not in self._links}:
            await self._connection.execute(_KEEP_BATCHES, new)
            self._links |= {
                (parent_id, "outputs"): (False, self._maker.offer.unpacks_archives) for parent_id in new
            }
        specs = await load_specs(self._connection, (row["spec_id"] for row in rows))
        parents = [_Parent(row["id"], row["name"], specs[row["spec_id"]]) for row in rows]
        return {key: parent for parent in parents for key in (parent.id, parent.name)}

    def _resolve(
        self, source: Source, parents: dict[int | str, _Parent]
    ) -> tuple[int | str, str | None, str | None]:
        if source.output is None:
            return source.job, None, None
        if (parent := parents.get(source.job)) is None:
            raise MusterdError(
                f"{self._maker.spec.owner} has no job {source.job!r:.150} in an earlier batch; "
                "submit it first"
            )
        if parent.spec.broadcast:
            raise MusterdError(f"{parent.name} is a broadcast, which is never done; use another job's output")
        for output in parent.spec.outputs:
            if output.archive and source.output in (output.open_name, delivered_name(output)):
                return parent.id, delivered_name(output), f"{source.open_name}/files{ARCHIVE_SUFFIX}"
        if source.output not in (names := delivered_names(parent.spec)):
            listed = ", ".join(names[:10]) or "none"
            raise MusterdError(f"{parent.name} has no output {source.output!r:.200}; it has {listed}")
        return parent.id, source.output, source.open_name

    def _check(self, job: NewJob, spec: JobSpec, open_names: Sequence[str]) -> None:
        inputs, offer = _to_come(open_names) + self._gathered, self._maker.offer
        offer.check_inputs(inputs)
        if len(open_names) > MAX_SEPARATE and offer.unpacks_archives:
            limits.check_open_names(
                [file.open_name or file.name for file in spec.inputs + job.inputs + inputs]
            )
            inputs = _to_come([NAMED]) + self._gathered
        limits.check_job(NewJob(args=job.args, inputs=job.inputs + inputs), spec)
