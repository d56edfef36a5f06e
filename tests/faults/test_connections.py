"""Connections that are too many, too slow, or open while the server reloads or stops."""

import asyncio
import io
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, asynccontextmanager, suppress

import psutil
import pytest

from musterd.accounts.users import create_account
from musterd.files.store import FileStore
from musterd.model.jobs import OutputFile
from musterd.server import worker
from musterd.server.context import ProcessContext
from musterd.server.http import acceptor, limits
from musterd.synthetic.replies import parse_reply
from musterd.transfers import pace
from musterd_ext.slots import SlotArray
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for
from tests.support.scheduler import Host
from tests.support.uploads import upload_body

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs a Linux kernel")


def post(path, body):
    return b"POST /%b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (path, len(body), body)


@asynccontextmanager
async def caller(port, text):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(text)
        yield reader, writer
    finally:
        writer.transport.abort()


async def until_closed(reader):
    text = b""
    async with asyncio.timeout(60):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**20):
                text += chunk
    return text


@pytest.fixture
async def impatient_port(project, tmp_path, monkeypatch):
    """A worker in this process. For its bare sockets 0.03 s stand for 5; other time-outs are short."""
    monkeypatch.setattr(acceptor, "SWEEP_SECONDS", 0.03)
    monkeypatch.setattr(worker, "KEEP_ALIVE_SECONDS", 2)
    monkeypatch.setattr("musterd.transfers.upload_body.HEADER_SECONDS", 2)
    monkeypatch.setattr(limits, "STALL_SECONDS", 1)
    monkeypatch.setattr(worker.gc, "freeze", lambda: None)
    SlotArray.create(tmp_path / "slots", 10)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # as on a slow link
        port = listener.getsockname()[1]
        task = asyncio.create_task(
            worker.run(ProcessContext(project, float, str(tmp_path / "slots"), listener))
        )
        async with caller(port, b"GET /none HTTP/1.0\r\n\r\n") as (reader, _):
            await reader.read()
        yield port
        task.cancel()
        await asyncio.wait([task])


async def test_slow_and_idle_connections_are_closed(impatient_port, monkeypatch):
    monkeypatch.setattr(pace, "PAUSE_SECONDS", 2)

    async def closed_after(text):
        async with caller(impatient_port, text) as (reader, _):
            return await until_closed(reader)

    async def answered_after(text):
        async with caller(impatient_port, text) as (reader, _), asyncio.timeout(60):
            return await reader.readuntil(b"_reply>\n") + await reader.readuntil(b"_reply>\n")

    *unanswered, idle, large, upload = await asyncio.gather(
        closed_after(b""),
        closed_after(post(b"cgi", bytes(100))[:-50]),
        closed_after(post(b"file_upload_handler", bytes(100))[:-50]),
        closed_after(b"GET / HTTP/1.1\r\n" + b"Padding: %b\r\n" % (b"x" * 500) * 20),
        closed_after(b"GET /none HTTP/1.1\r\nHost: x\r\n\r\n"),
        answered_after(post(b"cgi", bytes(10**6))[:1000]),
        answered_after(post(b"file_upload_handler", bytes(10**5))[:1000]),
    )
    assert unanswered == [b""] * 4
    assert idle.startswith(b"HTTP/1.1 404") and b"did not arrive whole" in large and b"cut short" in upload


async def test_a_slow_request_is_answered_while_it_keeps_coming(impatient_port, connection):
    """182 kB at 2 kB/s."""
    account = await create_account(connection, "a@example.org", now=0)
    request = post(b"cgi", Host(None, account.authenticator).body().ljust(182_000))
    async with caller(impatient_port, b"") as (reader, writer):
        for start in range(0, len(request), 10_000):
            writer.write(request[start : start + 10_000])
            await asyncio.sleep(acceptor.SWEEP_SECONDS)
        assert b"<userid>" in await reader.readuntil(b"</scheduler_reply>")


async def test_a_reply_is_sent_whole_while_a_slow_host_keeps_taking_it(impatient_port, connection):
    account, loop = await create_account(connection, "a@example.org", now=0), asyncio.get_running_loop()
    request = Host(None, account.authenticator).body(0, [f"{number:0>250}" for number in range(200)])
    with socket.socket() as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        link.setblocking(False)
        await loop.sock_connect(link, ("127.0.0.1", impatient_port))
        await loop.sock_sendall(link, post(b"cgi", request))
        reply = b""
        while not reply.endswith(b"</scheduler_reply>\n") and (chunk := await loop.sock_recv(link, 1000)):
            reply += chunk
            await asyncio.sleep(acceptor.SWEEP_SECONDS)
    assert reply.count(b"</result_ack>") == 200


async def test_a_request_that_is_slower_than_any_client_is_cut(impatient_port):
    async with caller(impatient_port, post(b"cgi", bytes(10**5))[:100]) as (reader, writer):
        closed = asyncio.create_task(until_closed(reader))
        while not closed.done():
            writer.write(b" ")
            await asyncio.sleep(acceptor.SWEEP_SECONDS)
        assert closed.result() == b""


@pytest.mark.parametrize(("rate", "every", "lasts"), [(10, 1, 8 * 3600), (10**4, 299, 8 * 3600), (5, 1, 130)])
def test_pace_allows_what_clients_do_within_a_bound(rate, every, lasts):
    now, kept = 0, pace.Pace(0)
    while now < kept.deadline:
        kept.advance(rate * every, now)
        now += every
    assert kept.deadline == lasts


@linux_only
async def test_a_download_that_nobody_reads_is_ended(project, impatient_port):
    file = FileStore(project.files_folder).add_input(io.BytesIO(bytes(30 * 10**6)))
    request = b"GET /download/%b HTTP/1.1\r\nHost: x\r\n\r\n" % file.name.encode()
    async with caller(impatient_port, request) as (reader, writer):
        await reader.readline()
        far_end = ":{:04X} 0100007F:{:04X} 01".format(impatient_port, writer.get_extra_info("sockname")[1])
        async with asyncio.timeout(60):
            while far_end in established():
                await asyncio.sleep(0.1)
        assert len(await until_closed(reader)) < file.nbytes


def established():
    with open("/proc/net/tcp") as table:
        return table.read()


async def start_work(connection, server, poster):
    await add_jobs(connection, await add_app(connection, outputs=(OutputFile(open_name="out"),)), 5)
    account = await create_account(connection, "a@example.org", now=0)
    host = Host(poster(server.url + "cgi"), account.authenticator)
    while not (reply := await host.call(1)).results:
        await asyncio.sleep(0.05)
    return host, reply.results[0].name, next(file for file in reply.files if file.upload_url)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
async def test_requests_on_their_way_outlive_a_reload_or_a_stop(connection, serve, poster, http, number):
    server = serve("--no-backend")
    host, task, file = await start_work(connection, server, poster)
    upload = post(
        b"file_upload_handler", upload_body(file.name, file.xml_signature, int(file.max_nbytes), b"x" * 99)
    )
    small, large = post(b"cgi", host.body()), post(b"cgi", host.body(0, [task]).ljust(10**6))
    async with (
        caller(server.port, upload[:-9]) as first,
        caller(server.port, small[:-9]) as second,
        caller(server.port, large[:-9]) as third,
    ):
        await http.head(server.url)  # accepted after those three
        os.kill(server.pid, number)
        wait_for(lambda: "stopping" in server.log or len(server.pids("worker")) == 2)
        answers = []
        for (reader, writer), text in zip((second, first, third), (small, upload, large), strict=True):
            await asyncio.sleep(0.2)
            writer.write(text[-9:])
            answers.append(await until_closed(reader))
    assert b"<userid>" in answers[0] and b"<status>0<" in answers[1] and b"<result_ack>" in answers[2]


@linux_only
async def test_too_many_connections_leave_files_for_the_rest(connection, serve, poster):
    server = serve("--no-backend")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (164, 164))  # room for 70 calls and 10 transfers
    os.kill(server.pid, signal.SIGHUP)
    wait_for(
        lambda: len(server.pids("worker")) == 2 and not os.path.exists(f"/proc/{server.pids('worker')[0]}")
    )
    host, task, _ = await start_work(connection, server, poster)
    request = post(b"cgi", host.body(0, [task]))
    async with caller(server.port, request[:-9]) as (reader, writer):
        upload = post(b"file_upload_handler", bytes(100)).replace(b"Host", b"Expect: 100-continue\r\nHost")
        for count, text in ((10, upload[:-100]), (200, b"")):
            with ExitStack() as stack:
                for _ in range(count):
                    one = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
                    one.sendall(text)
                    assert not text or one.recv(100).startswith(b"HTTP/1.1 100")  # it has its place
                async with caller(server.port, text) as (refusal, _):
                    assert (await until_closed(refusal)).startswith(b"HTTP/1.1 503")
                if not text:
                    writer.write(request[-9:])
                    assert b"<result_ack>" in await reader.readuntil(b"</scheduler_reply>")
    process = psutil.Process(server.pids("worker")[1])
    async with asyncio.timeout(60):  # until the worker has seen them close, and only listens
        while sum(each.laddr.port == server.port for each in process.net_connections("tcp")) > 1:
            await asyncio.sleep(0.05)
    host.held.clear()
    assert (await host.call(1)).userid


@linux_only
async def test_a_refusal_is_the_same_whether_the_request_came_at_once_or_in_pieces(serve):
    server = serve(maintenance=True)
    (worker_pid,) = server.pids("worker")
    call = post(b"cgi", Host(None, "0" * 32).body(1))
    os.kill(worker_pid, signal.SIGSTOP)  # so that all is there when it accepts
    async with caller(server.port, call) as (whole, _), caller(server.port, call[:-30]) as (pieces, writer):
        os.kill(worker_pid, signal.SIGCONT)
        head, _, body = (await until_closed(whole)).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"Content-Length: %d" % len(body))
        writer.write(call[-30:])
        _, _, other = (await pieces.readuntil(b"</scheduler_reply>\n")).partition(b"\r\n\r\n")
    for reply in map(parse_reply, (body, other)):
        assert reply.project_is_down and reply.request_delay >= 30 and "maintenance" in reply.messages[0].text
