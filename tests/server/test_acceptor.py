"""The front and aiohttp behind it serve one port, however a request is cut up."""

import http.client
import re
import socket
import time
from contextlib import closing

import pytest

from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob
from musterd.model.small_inputs import small_input
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request
from tests.support.catalog import PLATFORM, add_app
from tests.support.scheduler import first_request

BODY = render_request(first_request("0" * 32))


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve("--no-backend")


def head(*headers, length=None):
    length = len(BODY) if length is None else length
    return b"POST /cgi HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%b\r\n" % (length, b"".join(headers))


def connect(server):
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def message_from(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    assert response.status == 200
    return parse_reply(response.read()).messages[0].text


@pytest.mark.parametrize("piece", [1, 7, 1000, 100_000])
def test_a_request_in_pieces(server, piece):
    data = head() + BODY
    with connect(server) as connection:
        for at in range(0, len(data), piece):
            connection.sendall(data[at : at + piece])
        assert "account key" in message_from(connection)


def test_one_connection_carries_scheduler_requests_and_others(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    ports = set()
    for path, body in ("/cgi", BODY), ("/cgi", BODY), ("/get_project_config.php", None), ("/cgi", BODY):
        connection.request("POST" if body else "GET", path, body)
        ports.add(connection.sock.getsockname())
        assert (b"account key" if body else b"<project_config>") in connection.getresponse().read()
    connection.close()
    assert len(ports) == 1


def test_a_client_that_expects_to_be_told_to_go_on(server):
    with connect(server) as connection:
        connection.sendall(head(b"Expect: 100-continue\r\n"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(BODY)
        assert "account key" in message_from(connection)


def test_a_client_that_closes_its_side_still_gets_the_reply(server):
    with connect(server) as connection:
        connection.sendall(head() + BODY)
        connection.shutdown(socket.SHUT_WR)
        assert "account key" in message_from(connection)


@pytest.mark.parametrize("header", [b"Content-Length: 5\r\n", b"Bad Header\r\n"])
def test_broken_http_is_refused(server, header):
    with connect(server) as connection:
        connection.sendall(head(header) + BODY)
        assert b" 400 " in connection.recv(100)


def test_a_reply_that_the_socket_cannot_take_at_once_arrives_whole(project, cli, serve):
    program = project.folder / "job.sh"
    program.write_text("#!/bin/sh\n")
    cli("app", "add", "wordy", program, "--platform", PLATFORM)
    cli("submit", "wordy", "--args", "x" * 65_000)
    key = cli("user", "add", "a@example.org").stdout.strip()
    body = render_request(first_request(key, cpu_req_secs=1))
    with socket.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # keeps the server's buffer small
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", serve("--no-backend").port))
        connection.sendall(head(length=len(body)) + body)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert b"x" * 65_000 in response.read()


async def test_the_small_inputs_of_a_reply_are_read_ahead(project, connection, cli, serve):
    app = await add_app(connection)
    jobs = [NewJob(inputs=(small_input(content, "in"),)) for content in (b"one", b"two")]
    await submit(connection, JobSpec(app_id=app.id), jobs, now=time.time())
    key = cli("user", "add", "a@example.org").stdout.strip()
    with closing(http.client.HTTPConnection("127.0.0.1", serve("--no-backend").port, timeout=30)) as host:

        def call(path, body=None):
            host.request("POST" if body else "GET", path, body)
            return host.getresponse().read()

        reply = call("/cgi", render_request(first_request(key, cpu_req_secs=1e6, cpu_req_instances=2)))
        first, second = re.findall(r"/download/in_\w+", reply.decode())
        contents = {call(first)}
        await connection.execute("DELETE FROM small_input")
        assert contents | {call(second)} == {b"one", b"two"}
