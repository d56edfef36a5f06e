"""Makes, estimates and ends a portal's batches."""

import asyncio
import hashlib
import io
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

from msgspec.structs import replace

from musterd.apps.catalog import find_offer
from musterd.boinc.create_work import Templates, WorkMaker, named_by_size
from musterd.boinc.remote_submission import (
    SUCCESS,
    RemoteJob,
    amount,
    batch_of,
    block,
    fields,
    read_jobs,
    template_name,
    whole,
)
from musterd.boinc.templates import InputTemplate, OutputTemplate, read_input_template, read_output_template
from musterd.boinc.xml_files import Element, text, texts
from musterd.clock import DAY
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import MusterdError
from musterd.files.staged import find_staged
from musterd.files.store import SMALL_BYTES
from musterd.jobs import remote_batches
from musterd.jobs.listing import describe_job
from musterd.jobs.owners import load_limits
from musterd.jobs.remote_batches import BatchState
from musterd.jobs.submit import submit
from musterd.lifecycle.credit import CREDIT_PER_FPOP
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.limits import MAX_BATCH_NAME, is_file_name
from musterd.model.owner_limits import OwnerLimits
from musterd.model.small_inputs import small_input
from musterd.model.submission import VersionedApp
from musterd.project.folder import STAGED_FOLDER
from musterd.results import cancel, delivery
from musterd.text_files import read_text
from musterd.web.portals.calls import Call
from musterd.web.portals.files import store_input

_LEAST_FLOPS = 1e9
_EVERY_POSITION = 2**62  # a batch with retries has more positions than jobs
_RECENT_CREDIT = (
    f"SELECT coalesce(sum(expavg_credit), 0) FROM account WHERE expavg_time > $1::float8 - {30 * DAY}"
)

_Described = tuple[RemoteJob, InputTemplate | None, OutputTemplate]


async def _offer(call: Call, name: str) -> VersionedApp:
    call.check_app(name)
    async with call.services.briefly_connected() as connection:
        return await find_offer(connection, name)


def _own_input_template(content: str) -> InputTemplate:
    template = read_input_template(Path("<input_template>"), content)
    if template.batch is not None:  # scripts would file its results with that batch's
        raise MusterdError("a job's own <input_template> cannot name a <batch>; leave that out")
    return template


def _with_templates(call: Call, offer: VersionedApp, batch: Element) -> list[_Described]:
    templates = Templates(offer.app, call.services.project.folder)
    inputs, outputs = (template_name(batch, f"{kind}_template_filename") for kind in ("input", "output"))
    own_input = lru_cache(100)(_own_input_template)
    own_output = lru_cache(100)(partial(read_output_template, Path("<output_template>")))
    return [
        (
            job,
            own_input(job.input_template) if job.input_template else templates.input(inputs),
            own_output(job.output_template) if job.output_template else templates.output(outputs),
        )
        for job in read_jobs(batch)
    ]


async def _find_files(call: Call, jobs: list[_Described]) -> dict[str, InputFile]:
    """The owner's uploads, and else the files that the operator has put in the project's folder."""
    names: set[str] = set()
    for job, template, _ in jobs:
        names.update(file for file in job.work.files if isinstance(file, str) and file not in job.inline)
        names.update(slot.physical_name for slot in (template.slots if template else ()))
    async with call.services.briefly_connected() as connection:
        files = await find_staged(connection, call.owner, names)
    staged = call.services.project.folder / STAGED_FOLDER
    for path in await asyncio.to_thread(list, staged.glob("*")):
        if path.name in names and path.name not in files and path.is_file():
            with path.open("rb") as content:
                files[path.name] = replace(await store_input(call.services, content), open_name=path.name)
    return files


async def _store_inline(call: Call, job: RemoteJob) -> None:
    """Puts each such file in the place of its key."""
    for number, source in enumerate(job.work.files):
        if isinstance(source, str) and (content := job.inline.get(source)) is not None:
            is_small = len(content) <= SMALL_BYTES
            file = small_input(content) if is_small else await store_input(call.services, io.BytesIO(content))
            job.work.files[number] = replace(file, open_name=f"jf_{hashlib.md5(content).hexdigest()}")


def _new_jobs(
    call: Call, offer: VersionedApp, jobs: list[_Described], files: dict[str, InputFile], limits: OwnerLimits
) -> Iterator[NewJob]:
    def find_file(name: str) -> InputFile:
        if name not in files:
            raise MusterdError(f"there is no file {name}; upload it with job_file.php")
        return files[name]

    hr_type = call.services.project.settings.dispatch.homogeneous_redundancy
    maker = WorkMaker(offer, call.owner, find_file, hr_type)
    if call.submitter.own_hosts:
        limits = replace(limits, targets=True)
    for number, (job, inputs, outputs) in enumerate(jobs, 1):
        if call.submitter.own_hosts:
            job.work.options["target"] = f"user:{call.submitter.user}"
        try:
            made = maker.job(job.work, inputs, outputs, job.name, f"job {number}")
            if made.spec and (excess := limits.excess(made.spec, made.priority or 0)):
                raise MusterdError(excess)
        except MusterdError as error:
            raise MusterdError(f"job {number}: {error}") from None
        yield replace(made, inputs=tuple(map(named_by_size, made.inputs)))


async def create_batch(call: Call) -> str:
    app = (await _offer(call, text(call.xml, "app_name"))).app
    name, expire_time = text(call.xml, "batch_name"), amount(call.xml, "expire_time")
    async with call.services.briefly_connected() as connection:
        now = call.services.clock()
        return fields(
            batch_id=await remote_batches.add_remote_batch(
                connection, call.owner, app.name, name, now, expire_time
            )
        )


async def submit_batch(call: Call) -> str:
    """All of its jobs or none."""
    services, xml = call.services, batch_of(call.xml)
    offer = await _offer(call, text(xml, "app_name"))
    jobs = await asyncio.to_thread(_with_templates, call, offer, xml)
    files = await _find_files(call, jobs)
    for number, (job, _, _) in enumerate(jobs):
        await _store_inline(call, job)
        if number % 100 == 0:
            await asyncio.sleep(0)  # hosts wait meanwhile
    async with services.connected_for_long() as connection, connection.transaction():
        batch_id = whole(xml, "batch_id") or await remote_batches.add_remote_batch(
            connection, call.owner, offer.app.name, text(xml, "batch_name"), services.clock()
        )
        batch = await remote_batches.lock_remote_batch(connection, call.owner, batch_id)
        if batch.state != BatchState.EMPTY or batch.app != offer.app.name:
            raise MusterdError(f"batch {batch_id} is not an empty batch of {offer.app.name}; create another")
        await submit(
            connection,
            JobSpec(app_id=offer.app.id, owner=call.owner),
            _new_jobs(call, offer, jobs, files, await load_limits(connection, call.owner)),
            now=services.clock(),
            name=batch.name if is_file_name(batch.name) and len(batch.name) <= MAX_BATCH_NAME else "",
            batch_id=batch_id,
            files=services.files,
            database_folder=services.project.database_folder,
        )
        await remote_batches.advance_state(connection, batch_id, BatchState.IN_PROGRESS)
    return fields(batch_id=batch_id)


async def estimate_batch(call: Call) -> str:
    """As if the batch had all the project's hosts to itself."""
    xml, fpops = batch_of(call.xml), 0.0
    offer = await _offer(call, text(xml, "app_name"))
    for job, template, _ in await asyncio.to_thread(_with_templates, call, offer, xml):
        if not (estimate := job.work.options.get("fpops") or (template and template.options.get("fpops"))):
            raise MusterdError("give each job, or the input template, an <rsc_fpops_est>")
        fpops += estimate
    async with call.services.briefly_connected() as connection:
        credit_a_day = await connection.fetchval(_RECENT_CREDIT, call.services.clock())
    return fields(seconds=fpops / max(credit_a_day / DAY / CREDIT_PER_FPOP, _LEAST_FLOPS))


async def get_templates(call: Call) -> str:
    services, name = call.services, text(call.xml, "app_name")
    if not name:
        async with services.briefly_connected() as connection:
            [job] = await call.jobs(connection, [text(call.xml, "job_name")])
            detail = await describe_job(connection, job.id, job_explainer(services.project, services.clock()))
        name = detail.app if detail else ""
    app = (await _offer(call, name)).app
    paths = [services.project.folder / f"templates/{app.name}_{kind}" for kind in ("in", "out")]
    if not all(map(Path.is_file, paths)):
        raise MusterdError(f"the project lacks templates/{app.name}_in or templates/{app.name}_out")
    return block("templates", *(f"{read_text(path)}\n" for path in paths))


async def _end_batch(call: Call, state: BatchState) -> str:
    async with call.services.connected_for_long() as connection:
        batch = await call.batch(connection)
        await remote_batches.advance_state(connection, batch.id, state)  # waits for a submission to it
        await cancel.cancel_batch(connection, batch.id, call.services.clock())
        if state is BatchState.RETIRED:
            await delivery.mark_fetched(connection, batch.id, _EVERY_POSITION)
    return SUCCESS


abort_batch = partial(_end_batch, state=BatchState.ABORTED)
retire_batch = partial(_end_batch, state=BatchState.RETIRED)


async def abort_jobs(call: Call) -> str:
    async with call.services.connected_for_long() as connection:
        jobs = await call.jobs(connection, list(texts(call.xml, "job_name")))
        await cancel.cancel_jobs(connection, (job.id for job in jobs), call.services.clock())
    return SUCCESS


async def set_expire_time(call: Call) -> str:
    async with call.services.briefly_connected() as connection:
        batch = await call.batch(connection)
        await remote_batches.set_expire_time(connection, batch.id, amount(call.xml, "expire_time"))
    return SUCCESS
