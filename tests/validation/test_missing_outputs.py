"""An answer has every required output, and no output that its host did not report."""

import pytest

from musterd.model.apps import AppVersion
from musterd.model.jobs import JobSpec, OutputFile
from musterd.model.launcher import LAUNCHER_NAME
from musterd.model.tasks import Ending
from musterd.queues.admission import admit
from musterd.queues.model import Queue
from tests.support.catalog import PLATFORM, add_app, add_jobs, input_file


@pytest.mark.parametrize(
    ("status", "remark"), [(b"exit 0\n", "its output out was not uploaded"), (b"exit 3\n", "with status 3")]
)
async def test_a_cluster_job_fails_without_a_required_output(backend, connection, status, remark):
    launcher = input_file("l", open_name=LAUNCHER_NAME, main_program=True)
    version = AppVersion(app_id=1, platform=PLATFORM, version_num=100, files=(launcher,))
    submitted = JobSpec(app_id=1, outputs=(OutputFile(open_name="out"),), quorum=1)
    outputs = admit(Queue(name="nodes", cluster=True), submitted, [version]).outputs
    [job] = await add_jobs(connection, await add_app(connection), outputs=outputs, max_errors=0, quorum=1)
    task = await backend.send(job, *await backend.add_hosts(1))
    await backend.upload(task, 1, status)
    await backend.report(task)
    await backend.settle()
    assert await backend.ending(job) == Ending.TOO_MANY_ERRORS
    assert remark in (await backend.tasks(job))[0]["remark"]


async def test_an_optional_output_that_the_host_did_not_report_is_not_delivered(
    backend, connection, cli, tmp_path
):
    """A task from a BOINC project without upload certificates lets anyone upload under its names."""
    outputs = (OutputFile(open_name="out"), OutputFile(open_name="extra", optional=True))
    [job] = await add_jobs(connection, await add_app(connection), outputs=outputs, quorum=1, name="j")
    task = await backend.send(job, *await backend.add_hosts(1))
    for number, content in (0, b"forged"), (1, b"forged"), (0, b"honest"), (0, b"forged again"):
        await backend.upload(task, number, content)
    await backend.report(task, b"honest", upload=False)
    await backend.settle()
    cli("fetch", tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("j_0/*")} == {"out": b"honest"}
