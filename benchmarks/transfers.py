"""Uploads and downloads, alone or in turn with another BOINC server, and a 2 GB upload beside requests.

python benchmarks/transfers.py [--peer URL --peer-keys FILE --peer-large-file URL --peer-small-files URL]
"""

import asyncio
import hashlib
import os
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import uvloop
from msgspec.structs import replace
from rig import LINUX, Rig, load_test, options, scratch_rig, spread

from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.model.jobs import OutputFile
from musterd.synthetic.load.address import AddressBook
from musterd.synthetic.load.network import Exchange, Network
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request

MB = 2**20
SMALL, LARGE, HUGE = 1024, 4 * MB, 2048 * MB
LARGE_AT_ONCE = 16
BLOCK = bytes(range(256)) * (MB // 256)

parser = options(__doc__)
parser.add_argument("--small-files", type=int, default=10_000, help="in each run")
parser.add_argument("--large-files", type=int, default=32)
parser.add_argument("--at-once", type=int, default=64, help="small transfers")
parser.add_argument("--peer", metavar="URL", help="the other server's master URL, on this machine")
parser.add_argument("--peer-keys", type=Path, help="its account keys, one a line")
parser.add_argument("--peer-large-file", metavar="URL", help="a file of 4 MB that it serves")
parser.add_argument(
    "--peer-small-files", metavar="URL", help="with 0, 1, ... after it, distinct files of 1 kB"
)
parser.add_argument("--skip-huge", action="store_true", help="leave out the 2 GB upload")
parser.add_argument("--storage", type=Path, help="an empty folder for the files, as on a disk of their own")
arguments = parser.parse_args()


async def get_files(session: aiohttp.ClientSession, url: str, key: str, count: int) -> tuple[list, list[str]]:
    """The outputs of `count` new tasks, and the addresses of their inputs."""
    outputs, inputs = [], []
    for _ in range(10 * count):
        info = HostInfo(host_cpid=secrets.token_hex(16), p_ncpus=16, m_nbytes=1e11, d_total=1e13, d_free=1e13)
        # BOINC sends a host of no speed one task at a time.
        info.p_vendor, info.os_name, info.p_fpops = "GenuineIntel", "Linux", 1e10
        asking = {
            "work_req_seconds": 1,
            "cpu_req_secs": 1,
            "cpu_req_instances": min(150, count - len(outputs)),
        }
        request = SchedulerRequest(key, major_version=8, platform_name=LINUX, host_info=info, **asking)
        async with session.post(f"{url}cgi", data=render_request(request)) as response:
            files = parse_reply(await response.read()).files
        outputs += [file for file in files if file.upload_url]
        inputs += [file.download_url for file in files if file.nbytes == SMALL]
        if outputs and not outputs[0].xml_signature:  # without certificates, a server takes any name
            return [replace(outputs[0], name=f"{outputs[0].name}_{n}") for n in range(count)], inputs
        if len(outputs) >= count:
            return outputs[:count], inputs[:count]
        await asyncio.sleep(0 if files else 0.2)
    raise SystemExit(f"{url} has too few jobs")


def blocks(size: int) -> Iterable[bytes]:
    return (BLOCK[: size - at] for at in range(0, size, MB))


def md5_of(size: int) -> str:
    digest = hashlib.md5()
    for block in blocks(size):
        digest.update(block)
    return digest.hexdigest()


def upload_head(file, size: int, md5: str) -> bytes:
    return (
        f"<data_server_request>\n<file_upload>\n<file_info>\n<name>{file.name}</name>\n"
        f"<xml_signature>\n{file.xml_signature}\n</xml_signature>\n<max_nbytes>{file.max_nbytes:.0f}</max_nbytes>\n"
        f"</file_info>\n<nbytes>{size}</nbytes>\n<md5_cksum>{md5}</md5_cksum>\n<offset>0</offset>\n<data>\n"
    ).encode()


async def upload(session: aiohttp.ClientSession, file, size: int, md5: str) -> None:
    head = upload_head(file, size, md5)

    async def parts():
        yield head
        for block in blocks(size):
            yield block

    async with session.post(
        file.upload_url, data=parts(), headers={"Content-Length": str(len(head) + size)}
    ) as reply:
        assert b"<status>0</status>" in (text := await reply.read()), text


async def download(session: aiohttp.ClientSession, url: str) -> None:
    async with session.get(url, raise_for_status=True) as response:
        while await response.content.readany():
            pass


async def per_second(transfer: Callable[..., Awaitable[None]], items: list) -> float:
    async def work() -> None:
        while left:
            await transfer(left.pop())

    os.sync()  # no figure pays for what an earlier one left unwritten
    left, began = list(items), time.perf_counter()
    await asyncio.gather(*(work() for _ in range(LARGE_AT_ONCE)))
    return len(items) / (time.perf_counter() - began)


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True), read_bufsize=MB)


class SmallTransfer(Exchange):
    def finished(self, error: str) -> None:
        assert not error and (b"<status>0<" in self.body if self.parts else self.size == SMALL), (
            error or self.body
        )
        self.latencies.append(self.ended_at - self.began)
        self.start_next()


def small_transfers(name: str, requests: list[tuple[str, list[bytes] | None]]) -> dict[str, float]:
    """Half on kept connections and half on new ones. aiohttp's client would be slower than either server."""
    figures = {}
    for kind, share in ("kept", requests[::2]), ("new", requests[1::2]):
        network, latencies = Network(AddressBook(False), 60, keep_alive=kind == "kept"), []
        left = [SmallTransfer(network.addresses.locate(url), parts) for url, parts in share]

        def start_next(network=network, latencies=latencies, left=left) -> None:
            if left:
                transfer = left.pop()
                transfer.began, transfer.latencies, transfer.start_next = (
                    time.monotonic(),
                    latencies,
                    start_next,
                )
                network.start(transfer)

        os.sync()
        began = time.perf_counter()
        for _ in range(arguments.at_once):
            start_next()
        while network.busy:
            network.poll(1)
        figures[f"{name} a second, {kind} connections"] = len(share) / (time.perf_counter() - began)
        figures[f"{name}, {kind} connections, p99 in ms"] = 1000 * statistics.quantiles(latencies, n=100)[-1]
        network.close()
    return figures


async def one_run(url: str, key: str, large_url: str, small_url: str = "") -> dict[str, float]:
    few, many = arguments.large_files, arguments.small_files
    async with new_session() as session:
        outputs, inputs = await get_files(session, url, key, few + many)
        inputs = [f"{small_url}{number}" for number in range(many)] if small_url else inputs[few:]
        small, large = md5_of(SMALL), md5_of(LARGE)
        bodies = [(f.upload_url, [upload_head(f, SMALL, small) + BLOCK[:SMALL]]) for f in outputs[few:]]
        return {
            **small_transfers("1 kB downloads", [(address, None) for address in inputs]),
            **small_transfers("1 kB uploads", bodies),
            "4 MB uploads, MB/s": 4
            * await per_second(lambda f: upload(session, f, LARGE, large), outputs[:few]),
            "4 MB downloads, MB/s": 4
            * await per_second(lambda u: download(session, u), [large_url] * few * 4),
        }


async def upload_huge(url: str, key: str, md5: str) -> None:
    async with new_session() as session:
        (file,), _ = await get_files(session, url, key, 1)
        await upload(session, file, HUGE, md5)


def disk_speed(folder: Path) -> float:
    """MB a second of large files that are only written and synced, which no durable server can pass."""

    def write(number: int) -> None:
        with (folder / f"probe{number}").open("wb") as file:
            file.writelines(blocks(LARGE))
            file.flush()
            os.fsync(file.fileno())

    os.sync()
    began = time.perf_counter()
    with ThreadPoolExecutor(LARGE_AT_ONCE) as threads:
        list(threads.map(write, range(arguments.large_files)))
    seconds = time.perf_counter() - began
    for probe in folder.glob("probe*"):
        probe.unlink()
    return arguments.large_files * LARGE / MB / seconds


def beside_requests(rig: Rig, url: str, key: str) -> None:
    workers, md5 = rig.processes()["worker"], md5_of(HUGE)
    requests = (url, rig.key_file, "steady", 5, "--rate=200", "--hosts=50")
    alone, beside, growth, speed = [], [], [], []
    with ThreadPoolExecutor() as threads:
        for _ in range(arguments.runs):
            alone.append(load_test(*requests).p99_ms)
            before = peak = sum(worker.memory_info().rss for worker in workers)
            began, sending = time.perf_counter(), threads.submit(uvloop.run, upload_huge(url, key, md5))
            load = threads.submit(load_test, *requests)
            while not sending.done():
                peak = max(peak, sum(worker.memory_info().rss for worker in workers))
                time.sleep(0.05)
            sending.result()
            speed.append(HUGE / MB / (time.perf_counter() - began))
            beside.append(load.result().p99_ms)
            growth.append((peak - before) / MB)
    print(f"a 2 GB upload: {spread(speed)} MB/s; the workers grow by {spread(growth, 1)} MB")
    print(f"p99 of 200 requests a second: {spread(beside, 1)} ms beside it, {spread(alone, 1)} ms without")


with scratch_rig() as rig:
    if arguments.storage:
        rig.project.files_folder.rename(rig.project.folder / "unused")
        rig.project.files_folder.symlink_to(arguments.storage.resolve())
    rig.add_app("app", outputs=(OutputFile(open_name="out", max_nbytes=2 * HUGE),))
    large_name = rig.store_file("large", BLOCK * (LARGE // MB)).name
    with rig.serving("--no-backend") as url:
        rig.top_up(url, "app", arguments.runs * (arguments.small_files + arguments.large_files + 3000))
        servers = {"musterd": (url, rig.key_file.read_text().split()[0], f"{url}download/{large_name}")}
        if arguments.peer:
            servers["peer"] = (
                arguments.peer,
                arguments.peer_keys.read_text().split()[0],
                arguments.peer_large_file,
                arguments.peer_small_files,
            )
        runs = [{name: uvloop.run(one_run(*s)) for name, s in servers.items()} for _ in range(arguments.runs)]
        for figure in runs[0]["musterd"]:
            print(
                f"{figure}:",
                "; ".join(f"{name} {spread([run[name][figure] for run in runs])}" for name in servers),
            )
        disk = [disk_speed(rig.project.files_folder) for _ in range(arguments.runs)]
        print(f"4 MB files, written and synced with no server, MB/s: {spread(disk)}")
        if not arguments.skip_huge:
            beside_requests(rig, *servers["musterd"][:2])
