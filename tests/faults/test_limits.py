"""Each limit on what the network may bring, at its value and just past it, on a worker with capped memory."""

import asyncio
import io
import resource
import sys

import psutil
import pytest

from musterd.accounts.api_tokens import add_token
from musterd.accounts.users import create_account
from musterd.boinc import request_parser as parser
from musterd.boinc.request_parser import MAX_TASKS
from musterd.boinc.uploads import MAX_HEADER_BYTES
from musterd.db.connections import connect
from musterd.dispatch.reports import MAX_REPORTS
from musterd.model.api import JSON_LINES, KEY_HEADER
from musterd.model.jobs import OutputFile
from musterd.settings.server import ServerSettings
from musterd.synthetic.replies import parse_reply
from musterd.web.api.calls import MAX_JSON_BYTES
from musterd.web.api.submitting import MAX_INPUT_BYTES, MAX_SUBMISSION_BYTES
from musterd.web.routes.scheduler import MAX_DISCARDED_BYTES
from tests.support.catalog import add_app, add_jobs
from tests.support.postgres import run_apart
from tests.support.scheduler import Host, report
from tests.support.uploads import upload_body

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="capping another process's memory needs Linux"
)

SPARE_MEMORY = 512 * 2**20
LARGEST_REQUEST = ServerSettings().max_request_bytes
LARGEST_OUTPUT = 10**6

COUNTS = {
    "reports": ("", "<result><name>x_%d</name></result>", "", MAX_TASKS),
    "held": ("<other_results>", "<other_result>%d</other_result>", "</other_results>", MAX_TASKS),
    "queued": ("<in_progress_results>", "<ip_result>%d</ip_result>", "</in_progress_results>", MAX_TASKS),
    "sticky": ("", "<file_info><name>%d</name></file_info>", "", MAX_TASKS),
    "trickles": ("", "<msg_from_host>%d</msg_from_host>", "", MAX_TASKS),
    "versions": ("<app_versions>", "<app_version>%d</app_version>", "</app_versions>", parser.MAX_VERSIONS),
    "files": ("<result>", "<file_info><name>%d</name></file_info>", "</result>", parser.MAX_VERSIONS),
    "keywords": ("<user_keywords>", "<yes>%d</yes>", "</user_keywords>", parser.MAX_VERSIONS),
    "coprocs": ("<coprocs>", "<coproc><type>t%d</type></coproc>", "</coprocs>", parser.MAX_DEVICES),
    "platforms": ("", "<alt_platform><name>p%d</name></alt_platform>", "", parser.MAX_DEVICES),
}  # fmt: skip


@pytest.fixture(scope="module")
def server(module_project, module_serve):
    async def prepare():
        async with connect(module_project) as connection:
            app = await add_app(connection, outputs=(OutputFile(open_name="out", max_nbytes=LARGEST_OUTPUT),))
            await add_jobs(connection, app, 50)
            account = await create_account(connection, "a@example.org", now=0)
            return account.authenticator, await add_token(connection, "test", None, 0)

    key, token = run_apart(prepare())
    server = module_serve("--no-backend")
    server.key, server.token = key, token
    (worker,) = server.pids("worker")
    cap = psutil.Process(worker).memory_info().data + SPARE_MEMORY
    resource.prlimit(worker, resource.RLIMIT_DATA, (cap, cap))
    return server


@pytest.fixture
async def host(server, poster):
    """It has a task. The worker must still serve it after the test."""
    host = Host(poster(server.url + "cgi"), server.key)
    host.reply = await host.call(1)
    yield host
    assert (await host.call()).userid
    assert len(server.pids("worker")) == 1 and "Error" not in server.log


async def call_with(host, text):
    body = host.body().replace(b"</scheduler_request>", text.encode() + b"</scheduler_request>")
    host.request.rpc_seqno += 1  # a number that came twice would be a clone's
    return parse_reply(await host.post(io.BytesIO(body)))


def refusal(reply):
    assert not reply.userid and not reply.acks
    return reply.messages[0].text


@pytest.mark.parametrize("kind", COUNTS)
async def test_counts_in_a_request(host, kind):
    opening, item, closing, most = COUNTS[kind]
    most -= kind == "held"  # its own task
    items = [item % n for n in range(most + 1)]
    served = await call_with(host, opening + "".join(items[:-1]) + closing)
    assert served.userid and len(served.acks) == {"reports": MAX_REPORTS, "files": 1}.get(kind, 0)
    assert "cannot be read" in refusal(await call_with(host, opening + "".join(items) + closing))


async def test_all_counts_together(host):
    full_report = "<result>" + "<file_info></file_info>" * (parser.MAX_VERSIONS - 1) + "</result>"
    reports = [full_report] * (parser.MAX_ITEMS // parser.MAX_VERSIONS)
    assert (await call_with(host, "".join(reports[1:]))).userid
    assert "cannot be read" in refusal(await call_with(host, "".join(reports)))


async def test_long_texts_are_cut(host, module_project):
    host.request.host_info.domain_name = "n" * (parser.MAX_NAME_BYTES + 1)
    host.request.host_info.p_model = "m" * (parser.MAX_DESCRIPTION_BYTES + 1)
    host.request.host_info.p_features = "f" * (parser.MAX_LIST_BYTES + 1)
    (task,) = host.held
    text = "t" * (parser.MAX_TRICKLE_BYTES + 1)
    trickle = f"<msg_from_host><result_name>{task}</result_name>{text}</msg_from_host>"
    preferences = f"<global_preferences>{' ' * parser.MAX_PREFERENCES_BYTES}x</global_preferences>"
    log = f"<job_log>{'l' * parser.MAX_LOG_BYTES}\n</job_log>"
    assert (await call_with(host, trickle + preferences + log)).message_ack
    assert (await host.call(0, [report(task, stderr="e" * (parser.MAX_STDERR_BYTES + 1))])).acked == [task]
    async with connect(module_project) as connection:
        kept = await connection.fetchrow(
            """SELECT length(info ->> 'domain_name'), length(info ->> 'p_model'),
                length(info ->> 'p_features'), length(body), length(stderr)
            FROM (SELECT host_id, request -> 'host_info' AS info FROM host_description) d
            JOIN trickle_up USING (host_id) JOIN ended_task USING (host_id) WHERE host_id = $1""",
            host.id,
        )
    assert kept[:4] == (255, 1024, 16 * 1024, 256 * 1024) and 65_000 < kept[4] <= 65_536


async def test_the_size_of_a_request(host):
    padding = LARGEST_REQUEST - len(host.body())
    assert (await call_with(host, " " * padding)).userid
    assert "limit of 64 MB" in refusal(await call_with(host, " " * (padding + 1)))


async def test_more_large_requests_than_memory_would_hold(host):
    body, all_begun = host.body().ljust(LARGEST_REQUEST), asyncio.Barrier(SPARE_MEMORY // LARGEST_REQUEST + 2)

    async def in_parts():
        for start in range(0, len(body), 2**20):
            if start + 2**20 >= len(body):
                await all_begun.wait()
            yield body[start : start + 2**20]

    texts = await asyncio.gather(*(host.post(in_parts()) for _ in range(all_begun.parties)))
    busy = [reply for reply in map(parse_reply, texts) if reply.project_is_down]
    assert all_begun.parties - 2 <= len(busy) < all_begun.parties


async def test_uploads(server, host, poster):
    post, file = poster(server.url + "file_upload_handler"), host.reply.files[-1]

    def body(size, header_bytes=0):
        text = upload_body(file.name, file.xml_signature, LARGEST_OUTPUT, bytes(size))
        return b" " * (header_bytes - len(text) + size) + text

    assert b"<status>0<" in await post(body(LARGEST_OUTPUT, MAX_HEADER_BYTES))
    assert b"the job allows" in await post(body(LARGEST_OUTPUT + 1))
    assert b"header is over" in await post(body(1, MAX_HEADER_BYTES + 1))


@pytest.mark.parametrize(
    ("path", "kind", "size", "answer"),
    [
        ("cgi", "text/xml", LARGEST_REQUEST + MAX_DISCARDED_BYTES, b"200"),
        ("api/v1/batches", "application/json", MAX_JSON_BYTES, b"413"),
        ("api/v1/batches", "application/x-ndjson", MAX_SUBMISSION_BYTES, b"413"),
        ("api/v1/inputs", "application/octet-stream", MAX_INPUT_BYTES, b"413"),
        ("?" + "q" * 8190, "text/plain", 0, b"400"),
        ("", "x" * 8191, 0, b"400"),
    ],
    ids=["request", "JSON", "JSON Lines", "input", "URL", "header"],
)
async def test_refusals_that_wait_for_no_body(server, host, path, kind, size, answer):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = f"POST /{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
    writer.write(f"{head}Content-Type: {kind}\r\nContent-Length: {size + 1}\r\n\r\n".encode())
    async with asyncio.timeout(30):
        assert (await reader.readline()).split()[1] == answer
    writer.close()


SUBMISSION = b'{"app": "app", "jobs": [{}]}'
API_LIMITS = {
    "body": (MAX_JSON_BYTES, lambda n: ("batches", {}, SUBMISSION.ljust(n)), 413, "at most 1000000 bytes"),
    "line": (
        MAX_JSON_BYTES,
        lambda n: ("batches", {"Content-Type": JSON_LINES}, SUBMISSION + b"\n" + b"{}".ljust(n)),
        400, "line 2 is longer than 1000000 bytes",
    ),
    "key": (200, lambda n: ("batches", {KEY_HEADER: "k" * n}, SUBMISSION), 400, "1 to 200"),
    "arguments": (
        65_536, lambda n: ("batches", {}, b'{"app": "app", "jobs": [{}, {"args": "%b"}]}' % (b"x" * n)),
        400, "jobs[1]: a client takes arguments of up to 65536 bytes",
    ),
    "batches": (1000, lambda n: (f"batches?limit={n}", {}, None), 400, "<= 1000"),
    "jobs": (1000, lambda n: (f"batches/1/jobs?limit={n}", {}, None), 400, "<= 1000"),
    "results": (1000, lambda n: (f"batches/1/results?limit={n}", {}, None), 400, "<= 1000"),
}  # fmt: skip


@pytest.fixture
def api(server, host, http):
    async def call(path, headers=(), body=None):
        headers = {"Authorization": f"Bearer {server.token}", **dict(headers)}
        url = f"{server.url}api/v1/{path}"
        async with http.request("POST" if body else "GET", url, headers=headers, data=body) as response:
            return response.status, await response.json()

    return call


@pytest.mark.parametrize("name", API_LIMITS)
async def test_the_api(api, name):
    most, request, refused, words = API_LIMITS[name]
    before = len((await api("batches"))[1]["batches"])
    status, answer = await api(*request(most + 1))
    assert status == refused and words in answer["error"]
    assert len((await api("batches"))[1]["batches"]) == before
    assert (await api(*request(most)))[0] == 200


async def test_a_count_and_a_body_of_unstated_size(api):
    async def in_chunks():
        yield SUBMISSION.ljust(MAX_JSON_BYTES + 1)

    assert (await api("batches", body=in_chunks()))[0] == 413
    status, answer = await api("batches", body=b'{"app": "app", "count": 10000001}')
    assert status == 400 and "1 and 10,000,000" in answer["error"]
