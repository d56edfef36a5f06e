"""A host that knows the names of another user's task, host and output can do nothing with them."""

import pytest
from yarl import URL

from musterd.accounts.users import create_account
from musterd.files.store import FileStore, OutputKey
from musterd.model.jobs import OutputFile
from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import Host, report
from tests.support.uploads import size_query, stored_uploads, upload_body

SECRET = b"the owner's own output"


@pytest.fixture
async def server(connection, serve):
    await add_jobs(connection, await add_app(connection, outputs=(OutputFile(open_name="out"),)), 5)
    return serve("--no-backend")


async def test_another_users_task_is_out_of_reach(project, connection, server, poster, http):
    async def host_with_a_task(email):
        account = await create_account(connection, email, now=0)
        host = Host(poster(server.url + "cgi"), account.authenticator)
        reply = await host.call(1)
        return host, reply.results[0].name, reply.files[-1]

    def body(name, certified, content):
        return upload_body(name, certified.xml_signature, int(certified.max_nbytes), content)

    upload = poster(server.url + "file_upload_handler")
    owner, task, file = await host_with_a_task("owner@example.org")
    other, _, others_file = await host_with_a_task("other@example.org")
    assert b"<status>0<" in await upload(body(file.name, file, SECRET))
    job_id = int(file.name.split("_")[-2])
    stored = FileStore(project.files_folder).path(OutputKey(job_id, 0, 0))
    state = "SELECT r.*, s.* FROM running_task r JOIN host_state s USING (host_id) WHERE job_id = $1"
    before = await connection.fetchrow(state, job_id)

    # As itself and under the owner's host id: a success, a failure, two aborts, and not holding the task.
    for hostid in (other.id, owner.id):
        for reports in (*([report(task, status)] for status in (0, 1, 202, 203)), []):
            reply = await other.call(0, reports, hostid=hostid, rpc_seqno=1000)
            assert reply.hostid != owner.id and task not in [result.name for result in reply.results]
    assert await connection.fetchrow(state, job_id) == before
    assert await connection.fetchval("SELECT count(*) FROM ended_task WHERE job_id = $1", job_id) == 0

    assert b"certificate is not valid" in await upload(body(file.name, others_file, b"forged"))
    assert await stored_uploads(connection, FileStore(project.files_folder), job_id) == [SECRET]

    assert SECRET not in await upload(size_query(file.name))
    inside = str(stored.relative_to(project.files_folder))
    for path in (
        f"download/{file.name}",
        f"download/{stored.name}",
        f"download/../{inside}",
        "download/" + f"../../{inside}".replace("/", "%2F"),
        inside,
        f"files/{inside}",
        f"api/v1/jobs/{job_id}",
        f"api/v1/jobs/{job_id}/outputs/out",
    ):
        headers = {"Authorization": f"Bearer {other.request.authenticator}"}
        async with http.get(URL(server.url + path, encoded=True), headers=headers) as response:
            assert response.status in (401, 404), path

    assert (await owner.call(0, [task])).acked == [task]
    assert await connection.fetchval("SELECT host_id FROM ended_task WHERE job_id = $1", job_id) == owner.id
