"""What a version with the launcher is sent, and what its reports mean."""

import pytest

from musterd.model.apps import Launch
from musterd.model.jobs import OutputFile
from musterd.model.launcher import FAILURE_MARK, LAUNCHER_REVISION
from musterd.model.tasks import Outcome
from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import report

OUTPUTS = (
    OutputFile(open_name="out/é 1.csv", max_nbytes=9),
    OutputFile(open_name="frames/", max_nbytes=9, archive=True, optional=True),
)


def launched(**fields):
    return {"launcher_revision": LAUNCHER_REVISION, "launch": Launch(program="p", **fields)}


async def test_only_the_current_launcher_is_told_the_outputs(start, db):
    for name, version in (("new", launched()), ("script", {"launcher_revision": 1})):
        await add_jobs(db, await add_app(db, name, [version]), args="-x", outputs=OUTPUTS, walltime=10)
    reply = await (await (await start()).host()).call(2)
    jobs = {job.name: job for job in reply.workunits}
    sent = {
        jobs[one.wu_name].app_name: (
            jobs[one.wu_name].command_line.split(),
            [(file.open_name, file.optional) for file in one.files],
        )
        for one in reply.results
    }
    assert sent["script"] == (["--musterd-time-limit=10", "-x"], [("out/é 1.csv", False), ("frames/", True)])
    assert sent["new"] == (
        ["--musterd-outputs=9:out/%C3%A9%201.csv,oa:frames/", "--musterd-time-limit=10", "-x"],
        [("musterd_output_0", True), ("musterd_output_1", True)],
    )


@pytest.mark.parametrize(
    ("version", "added"), [({}, True), (launched(takes_nthreads=True), True), (launched(), False)]
)
async def test_an_ordinary_program_gets_no_nthreads_argument(start, db, version, added):
    await add_jobs(db, await add_app(db, versions=[version | {"plan_class": "mt"}]))
    [sent] = (await (await (await start()).host(client_cap_plan_class=True)).call(1)).versions
    assert sent.avg_ncpus > 1
    assert ("--nthreads" in sent.cmdline) is added


async def test_a_failure_that_the_client_took_for_a_success_is_recorded(start, db):
    await add_jobs(db, await add_app(db, versions=[launched()]), 3, name="job")
    host = await (await start()).host()
    await host.call(3)
    failure = f"{FAILURE_MARK}-1073741819: its program exited with status -1073741819"
    texts = (f"oops\n{failure}", f"{FAILURE_MARK}0: its output a is missing", f"{failure}\nwas only quoted")
    await host.call(0, [report(f"job_{n}_0", stderr=text) for n, text in enumerate(texts)])
    rows = await db.fetch("SELECT outcome, exit_status FROM ended_task ORDER BY job_id")
    assert list(map(tuple, rows)) == [(Outcome.ERROR, -1073741819), (Outcome.ERROR, 0), (Outcome.SUCCESS, 0)]
