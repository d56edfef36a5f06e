"""The Python client against a server that fails in known ways."""

import errno
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from musterd import MusterdError
from musterd.client.connection import Connection


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        step = self.server.script.pop(0) if self.server.script else "hang up"
        self.close_connection = step in ("hang up", "cut")
        if step != "hang up":
            self.send_response(200 if step == "cut" else step)
            self.send_header("Content-Length", "200000" if step == "cut" else "5")
            self.end_headers()
            self.wfile.write(b"x" * 100_000 if step == "cut" else b"whole")


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.bodies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.client = Connection(f"http://127.0.0.1:{server.server_port}/", "token", patience=20)
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
    return taken


def post(server, *script, body=None):
    server.script, reply = list(script), io.BytesIO()
    server.client.transfer("POST", "/inputs", reply, body or io.BytesIO(b"sent"))
    return reply.getvalue()


def test_each_try_sends_the_whole_body_and_starts_the_reply_afresh(server):
    assert post(server, 503, "hang up", "cut", 200) == b"whole"
    assert server.bodies == [b"sent"] * 4


def test_an_outage_is_waited_out_only_after_an_answer_and_within_the_patience(server, pauses):
    with pytest.raises(MusterdError, match="no answer from"):
        post(server)
    assert not pauses
    with pytest.raises(MusterdError, match="no answer from"):
        post(server, 502)
    assert pauses == [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 5]


def test_a_refusal_is_final_and_a_closed_client_reconnects(server, pauses):
    with pytest.raises(MusterdError, match="answered 403"):
        post(server, 403)
    server.client.close()
    assert (post(server, 200), pauses) == (b"whole", [])


def test_an_unreadable_input_is_no_outage(server, pauses):
    class Damaged(io.BytesIO):
        def read(self, size):
            raise OSError(errno.EIO, "Input/output error")

    post(server, 200)
    with pytest.raises(OSError, match="Input/output error"):
        post(server, body=Damaged(b"sent"))
    assert not pauses


@pytest.mark.parametrize("url", ["", "example", "ftp://127.0.0.1/", "http://["])
def test_what_is_no_address_is_refused(url):
    with pytest.raises(MusterdError, match="not a project's address"):
        Connection(url, "token", 0)
