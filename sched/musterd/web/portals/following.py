"""Shows a portal its batches and jobs, in BOINC's words."""

from collections.abc import AsyncIterator

from musterd.boinc.remote_submission import amount, block, fields, whole
from musterd.boinc.xml_files import text, texts
from musterd.db.connections import Connection
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import MusterdError
from musterd.jobs import remote_batches
from musterd.jobs.listing import describe_job
from musterd.jobs.remote_batches import BatchState, JobRow, RemoteBatch
from musterd.model.tasks import Ending
from musterd.model.views import TaskDetail
from musterd.results.delivery import read_result
from musterd.validation.scripts import ERROR_MASKS, result_id
from musterd.web.portals.calls import Call
from musterd.web.services import Services

_ERRORS = {
    1: "couldnt_send_result",
    2: "too_many_error_results",
    4: "too_many_success_results",
    8: "too_many_total_results",
    16: "cancelled",
}
_OUTCOMES = {
    "running": "In progress",
    "error": "Error while computing",
    "no_reply": "Timed out - no response",
    "lost": "Abandoned",
    "user_abort": "Aborted",
    "project_abort": "Cancelled by server",
}
_VERDICTS = {
    "valid": "Completed and validated",
    "invalid": "Completed, marked as invalid",
    "inconclusive": "Completed, validation inconclusive",
    "none": "Completed, can't validate",
}


async def jobs_of(services: Services, batch: RemoteBatch) -> AsyncIterator[JobRow]:
    """No connection is held between pages."""
    after = 0
    while after < batch.last_job:
        async with services.briefly_connected() as connection:
            page = await remote_batches.page_of_jobs(connection, batch, after)
        for job in page:
            yield job
        after = page[-1].id if page else batch.last_job


def _error_mask(job: JobRow) -> int:
    return ERROR_MASKS.get(Ending(job.ending), 0) if job.ending else 0


def _canonical_id(job: JobRow) -> int:
    return 0 if job.canonical is None else result_id(job.id, job.canonical)


async def _batch_fields(call: Call, batch: RemoteBatch) -> str:
    async with call.services.briefly_connected() as connection:
        totals = await remote_batches.batch_totals(connection, batch.id)
    return fields(
        id=batch.id,
        create_time=int(batch.created_at),
        expire_time=batch.expire_time,
        est_completion_time=0,
        njobs=batch.jobs,
        fraction_done=(batch.done + batch.errors) / max(batch.jobs, 1),
        nerror_jobs=batch.errors,
        state=batch.state,
        completion_time=totals.last_ended_at if batch.state >= BatchState.COMPLETE else 0,
        credit_estimate=0,
        credit_canonical=totals.credit,
        name=batch.name,
        app_name=batch.app,
        total_cpu_time=totals.cpu_time if whole(call.xml, "get_cpu_time") else None,
    )


async def query_batches(call: Call) -> str:
    async with call.services.briefly_connected() as connection:
        batches = await remote_batches.list_remote_batches(connection, call.owner)
    return "".join([block("batch", await _batch_fields(call, batch)) for batch in batches])


def _details(job: JobRow) -> str:
    if mask := _error_mask(job):
        return fields(error=_ERRORS[mask], exit_status=job.exit_status, status="error")
    if job.ending:
        return fields(cpu_time=job.cpu_time, status="done")
    return fields(status="in_progress" if job.is_running else "queued")


async def query_batch(call: Call) -> str:
    async with call.services.briefly_connected() as connection:
        batch = await call.batch(connection)
    parts, with_details = [await _batch_fields(call, batch)], whole(call.xml, "get_job_details")
    async for job in jobs_of(call.services, batch):
        names = fields(id=job.id, name=job.name, canonical_instance_id=_canonical_id(job))
        parts.append(block("job", names, _details(job) if with_details else ""))
    return "".join(parts)


def _status(job: JobRow) -> str:
    if job.ending:
        return "DONE" if job.ending == Ending.DONE else "ERROR"
    return "IN_PROGRESS" if job.was_sent else "UNSENT"


async def query_batch2(call: Call) -> str:
    """A job that has not ended counts as changed. The margin covers an end that is still being committed."""
    parts, since = [fields(server_time=call.services.clock())], amount(call.xml, "min_mod_time") - 60
    for name in texts(call.xml, "batch_name"):
        async with call.services.briefly_connected() as connection:
            batch = await remote_batches.find_remote_batch(connection, call.owner, 0, name)
        jobs = [
            block("job", fields(job_name=job.name, status=_status(job)))
            async for job in jobs_of(call.services, batch)
            if job.ended_at is None or job.ended_at > since
        ]
        parts += [fields(batch_size=len(jobs)), *jobs]
    return "".join(parts)


async def _tasks(call: Call, connection: Connection, job: JobRow) -> dict[int, TaskDetail]:
    """By replica."""
    detail = await describe_job(
        connection, job.id, job_explainer(call.services.project, call.services.clock())
    )
    return dict(enumerate(detail.history, detail.tasks - len(detail.history))) if detail else {}


async def query_job(call: Call) -> str:
    job_id = whole(call.xml, "job_id")
    async with call.services.briefly_connected() as connection:
        found = await remote_batches.jobs_with_id(connection, job_id)
        if not found or (job := found[0]).owner != call.owner:
            raise MusterdError(f"you have no job {job_id}")
        tasks, result = await _tasks(call, connection, job), await read_result(connection, job_id)
    outputs = [block("outfile", fields(size=one.output.nbytes)) for one in (result.outputs if result else ())]
    parts = []
    for replica, task in tasks.items():
        state = _OUTCOMES.get(task.outcome) or _VERDICTS.get(
            task.verdict, "Completed, waiting for validation"
        )
        names = fields(name=task.name, id=result_id(job_id, replica), state=state)
        parts.append(block("instance", names, *outputs * (replica == job.canonical)))
    return "".join(parts)


async def query_completed_job(call: Call) -> str:
    async with call.services.briefly_connected() as connection:
        [job] = await call.jobs(connection, [text(call.xml, "job_name")])
        tasks = await _tasks(call, connection, job)
    reported = [replica for replica, task in tasks.items() if task.outcome in ("success", "error")]
    replica = max(reported, default=None) if job.canonical is None else job.canonical
    parts = [fields(error_mask=_error_mask(job))]
    if replica is not None and (task := tasks.get(replica)):
        kind = "error_resultid" if job.canonical is None else "canonical_resultid"
        parts.append(fields(**{kind: result_id(job.id, replica)}, exit_status=task.exit_status))
        parts.append(fields(elapsed_time=task.elapsed, cpu_time=task.cpu_time, stderr_out=task.stderr))
    return block("completed_job", *parts)
