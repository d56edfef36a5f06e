"""Takes what `musterd --server URL create-work` sends."""

import re
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path

from msgspec.structs import replace

from musterd.apps.catalog import find_offer
from musterd.boinc.create_work import Templates, WorkMaker, make_jobs, named_by_size, parse_work
from musterd.boinc.xml_files import MAX_BYTES
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.batch_writer import refusal
from musterd.jobs.owners import load_limits
from musterd.jobs.submit import submit
from musterd.model.api import CreatedWork, Template, TemplateQuery, WorkCommand, WorkFiles, WorkLine
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.owner_limits import OwnerLimits
from musterd.model.submission import JobEntry, entry_inputs
from musterd.text_files import read_text
from musterd.web.api.calls import Call, Refusal, decode
from musterd.web.api.submitting import (
    MAX_SUBMISSION_BYTES,
    body_lines,
    owner_of,
    store_once,
    uploaded_file,
)

MAX_TEMPLATES = 100
_MAX_NOTES = 1000

_TEMPLATE = re.compile(r"templates(/[\w+=@,-][\w.+=@,-]{0,200}){1,5}", re.ASCII)
_CREATED = """
SELECT b.id, b.name, jobs, first_job, coalesce((SELECT name FROM job WHERE id = first_job), '')
FROM batch b WHERE b.id = $1
"""


async def get_template(call: Call) -> Template:
    """Read one of the project's job templates."""
    name = call.query(TemplateQuery).name
    path = call.services.project.folder / name
    return Template(read_text(path, MAX_BYTES) if _TEMPLATE.fullmatch(name) and path.is_file() else None)


class _Sent:
    """The templates of the body so far, and the files of its command and of the line being read."""

    def __init__(self, call: Call, command: WorkCommand) -> None:
        self._find_upload = partial(uploaded_file, call.services.keys.upload_secret)
        self._command = command
        self._line: WorkFiles = command
        self.templates = dict(command.templates)

    def texts(self, lines: Iterator[tuple[str, bytes]]) -> Iterator[str]:
        for origin, content in lines:
            self._line = line = decode(content, WorkLine, origin)
            self.templates |= line.templates
            if len(self.templates) > MAX_TEMPLATES:
                raise MusterdError(f"one batch may use at most {MAX_TEMPLATES} templates; split it")
            yield line.text

    def input(self, path: str) -> InputFile:
        if (source := self._line.inputs.get(path) or self._command.inputs.get(path)) is None:
            raise MusterdError(f"cannot store {path}: with --server, it must be a file on your machine")
        return entry_inputs(JobEntry(inputs={Path(path).name: source}), self._find_upload)[0]


def _permitted(jobs: Iterator[NewJob], limits: OwnerLimits) -> Iterator[NewJob]:
    for job in jobs:
        assert job.spec
        excess = limits.excess(job.spec, job.priority or 0)
        if job.spec.batch_number >= 0:  # scripts would file its results with that batch's
            excess = "only the operator may give a batch's number; leave it out"
        if excess:
            raise Refusal(HTTPStatus.FORBIDDEN, str(refusal(job, excess)))
        yield replace(job, inputs=tuple(map(named_by_size, job.inputs)))


async def create_work(call: Call) -> CreatedWork:
    """Submit a batch with the flags and templates of BOINC's create_work, all or none."""
    services = call.services
    notes: list[str] = []

    def note(text: str) -> None:
        if len(notes) <= _MAX_NOTES:
            notes.append(text if len(notes) < _MAX_NOTES else "further notes are left out")

    async def store(connection: Connection) -> int:
        offer, sent = await find_offer(connection, work.flags.get("appname", "")), _Sent(call, command)
        maker = WorkMaker(offer, owner, sent.input, services.project.settings.dispatch.homogeneous_redundancy)
        jobs = make_jobs(work, sent.texts(lines), Templates(offer.app, texts=sent.templates), maker, note)
        if call.token.owner is not None:
            jobs = _permitted(jobs, await load_limits(connection, owner))
        batch = await submit(
            connection,
            JobSpec(app_id=offer.app.id, owner=owner),
            jobs,
            now=services.clock(),
            name=work.batch_name,
            files=services.files,
            database_folder=services.project.database_folder,
        )
        return batch.id

    async with call.spooled_body(MAX_SUBMISSION_BYTES) as (body, digest):
        lines = body_lines(body)
        origin, first = next(lines, ("the body", b""))
        command = decode(first, WorkCommand, origin)
        work = parse_work(command.words)
        owner = owner_of(call, work.flags.get("owner"))
        async with services.connected_for_long() as connection, connection.transaction():
            batch_id = await store_once(call, connection, owner, digest, partial(store, connection))
            [created] = await connection.fetch(_CREATED, batch_id)
    return replace(CreatedWork(*created), notes=notes)
