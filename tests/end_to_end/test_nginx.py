"""The example configuration, with only its ports and paths changed."""

import asyncio
import re

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from musterd.boinc.uploads import UPLOADED
from musterd.transfers.pace import PAUSE_SECONDS
from musterd.web.routes.accounts import CALLS_PER_MINUTE
from musterd.web.services import LONG_CALL_SECONDS, LONG_CALL_WAIT_SECONDS
from tests.support.commands import wait_for
from tests.support.nginx import EXAMPLE, proxy
from tests.support.programs import free_port
from tests.support.replies import short
from tests.support.scheduler import Host
from tests.support.uploads import upload_body

TIMEOUT = r"(\w+_timeout) (\d+)s"
LARGE = b"x" * 3_000_000  # over nginx's default limit


@pytest.fixture
def front(serve, tmp_path):
    """Its URL, the TLS context that trusts it, and the server behind it."""
    port = free_port()
    url = f"https://127.0.0.1:{port}/project/"
    server = serve(master_url=url, trusted_proxies=["127.0.0.1"])
    with proxy(EXAMPLE.read_text(), port, server.port, tmp_path) as context:
        yield url, context, server


def test_it_waits_as_long_as_musterd_and_its_clients_do():
    seconds = {name: int(value) for name, value in re.findall(TIMEOUT, EXAMPLE.read_text())}
    assert seconds["proxy_read_timeout"] > LONG_CALL_WAIT_SECONDS + LONG_CALL_SECONDS
    assert (
        min(seconds[name] for name in ("client_body_timeout", "send_timeout", "proxy_send_timeout"))
        >= PAUSE_SECONDS
    )


async def test_a_call_of_twenty_minutes_is_answered(tmp_path):
    """Here a millisecond stands for a second."""

    async def submit(request):
        await asyncio.sleep(1.2)
        return web.Response(text="done")

    app, port = web.Application(), free_port()
    app.router.add_post("/api/v1/batches", submit)
    async with TestServer(app) as upstream, aiohttp.ClientSession() as session:
        with proxy(
            re.sub(TIMEOUT, r"\1 \2ms", EXAMPLE.read_text()), port, upstream.port, tmp_path
        ) as context:
            async with session.post(f"https://127.0.0.1:{port}/api/v1/batches", ssl=context) as answer:
                assert await answer.text() == "done"


async def test_every_kind_of_request_passes(cli, front, tmp_path):
    url, context, server = front
    (tmp_path / "app.sh").write_text("#!/bin/sh\n")
    (tmp_path / "in").write_bytes(LARGE)
    cli("app", "add", "app", tmp_path / "app.sh", "--output", "out")
    cli("submit", "app", tmp_path / "in", "--name", "job")
    key, token = (
        cli("user", "add", "a@example.org").stdout.strip(),
        cli("token", "add", "t").stdout,
    )
    connector = aiohttp.TCPConnector(ssl=context, force_close=True)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:

        async def call(address, body=None, **headers):
            async with session.request(
                "POST" if body else "GET", address, data=body, headers=headers
            ) as answer:
                return await answer.read()

        assert f"{url}cgi".encode() in await call(url)
        host = Host(lambda body: call(f"{url}cgi", body), key)
        while not (reply := await host.call(1)).results:
            pass
        assert LARGE in [await call(file.download_url) for file in reply.files if file.download_url]
        output = max((file for file in reply.files if file.upload_url), key=lambda file: file.max_nbytes)
        body = upload_body(output.name, output.xml_signature, int(output.max_nbytes), LARGE)
        assert await call(output.upload_url, body) == UPLOADED
        assert short((await host.call(reports=["job_0_0"])).acked) == ["job_0_0"]
        assert b'"job"' in await call(f"{url}api/v1/batches", Authorization=f"Bearer {token.strip()}")

        lookup = f"{url}lookup_account.php?email_addr=b@example.org&passwd_hash={'f' * 32}"
        forged = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in range(2 * CALLS_PER_MINUTE + 1))
        assert any([b"too many" in await call(lookup, **headers) for headers in forged])

    sockets = psutil.Process(server.pids("worker")[0]).net_connections("tcp")
    assert any(each.status == "ESTABLISHED" and each.laddr.port == server.port for each in sockets)
    wait_for(lambda: "lookup_account" in (tmp_path / "musterd.log").read_text())
    assert "passwd_hash" not in (tmp_path / "musterd.log").read_text()
