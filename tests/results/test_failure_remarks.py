"""A failed task's remark names the output at fault."""

from musterd.model.jobs import OutputFile
from musterd.model.launcher import FAILURE_MARK
from musterd.model.tasks import Outcome
from tests.support.catalog import add_app, add_jobs

OUTPUTS = (OutputFile(open_name="log"), OutputFile(open_name="out/traj.csv"))


def clients_message(number, code):
    return (
        "<message>\nupload failure: <file_xfer_error>\n"
        f"  <file_name>j_0-3fa9c01b2e77_0_1_{number}</file_name>\n"
        f"  <error_code>{code}</error_code>\n</file_xfer_error>\n</message>"
    )


async def test_remarks(backend, connection):
    cases = {
        f"text\n{FAILURE_MARK}0: its output a\x1b is missing": "its output a\\x1b is missing",
        "text\n" + clients_message(1, "-161 (not found)"): "its output out/traj.csv is missing",
        clients_message(0, "-131 (file size too big)"): "its output log is larger than its limit",
        clients_message(2, "-161 (not found)"): None,
        "text": None,
    }
    jobs = await add_jobs(connection, await add_app(connection), len(cases), outputs=OUTPUTS)
    [host] = await backend.add_hosts(1)
    for job, stderr in zip(jobs, cases, strict=True):
        await backend.report(await backend.send(job, host), outcome=Outcome.ERROR)
        await connection.execute("UPDATE ended_task SET stderr = $2 WHERE job_id = $1", job, stderr)
    await backend.settle()
    assert [(await backend.tasks(job))[0]["remark"] for job in jobs] == list(cases.values())
    assert [(await backend.tasks(job))[0]["stderr"] for job in jobs] == ["text", *list(cases)[1:]]
