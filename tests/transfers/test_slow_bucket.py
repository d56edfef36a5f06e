"""A bucket that is slow to take uploads holds up nothing else."""

import asyncio
import re
import time
from contextlib import suppress

from musterd.model.jobs import OutputFile
from musterd.server.worker import ROUTE_CONNECTIONS
from tests.support.catalog import add_app, add_jobs
from tests.support.uploads import LARGE, upload_body
from tests.support.web import eventually, fetch, new_host

UPLOADS = 3 * ROUTE_CONNECTIONS


class HeldPuts:
    """A TCP relay to the bucket that holds each PUT of an output until `go_on` is set."""

    def __init__(self, port):
        self._port, self.held, self.go_on = port, 0, asyncio.Event()

    async def relay(self, reader, writer):
        bucket_reader, bucket_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(reader, bucket_writer), self._copy(bucket_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                if re.match(rb"PUT \S*/upload/", data):
                    self.held += 1
                    await self.go_on.wait()
                writer.write(data)
        writer.close()


async def test_slow_puts_hold_no_connection_and_no_report(in_bucket, seaweed, connection, serve):
    outputs = tuple(OutputFile(open_name=f"out{number}") for number in range(UPLOADS + 1))
    await add_jobs(connection, await add_app(connection), outputs=outputs, now=time.time())
    puts = HeldPuts(int(seaweed.endpoint.rpartition(":")[2]))
    async with await asyncio.start_server(puts.relay, "127.0.0.1", 0) as relay:
        endpoint = f"http://127.0.0.1:{relay.sockets[0].getsockname()[1]}"
        server = await asyncio.to_thread(serve, "--no-backend", "--workers", "1", s3_endpoint=endpoint)
        host = await new_host(server, connection, "a@example.org")
        reply = await host.call(1)
        small, *large = (file for file in reply.files if file.upload_url)

        async def upload(file, content):
            body = upload_body(file.name, file.xml_signature, int(file.max_nbytes), content)
            return "<status>0<" in (await fetch(file.upload_url, data=body)).text

        async def all_are_held():
            return puts.held >= UPLOADS

        uploads = asyncio.gather(*(upload(file, LARGE) for file in large))
        await eventually(all_are_held, 25)
        assert (await fetch(f"{server.url}readyz")).status == 200
        assert await upload(small, b"small")
        assert (await host.call(0, [reply.results[0].name])).acked
        assert not uploads.done()
        puts.go_on.set()
        assert await uploads == [True] * UPLOADS
        await asyncio.to_thread(server.stop)
