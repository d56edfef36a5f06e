"""An HTTP relay between a client and a test's server, which records POST bodies and may damage them."""

import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    """Attach to `url`. `posts` lists (path, body) as the client sent them; `alter` gives what goes on."""

    def __init__(self, server, alter=lambda body: body):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port, self.alter, self.posts = server.port, alter, []
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._forward(None)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, body))
        self._forward(self.server.alter(body))

    def log_message(self, *arguments):
        """Keeps the tests' output clean."""

    def _forward(self, body):
        with closing(HTTPConnection("127.0.0.1", self.server.target_port, timeout=60)) as connection:
            connection.request(self.command, self.path, body, {"Host": self.headers["Host"]})
            response = connection.getresponse()
            content = response.read()
        self.send_response(response.status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)
