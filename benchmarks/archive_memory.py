"""Archives a large file on synthetic hosts, drops the server's copy, wipes hosts, and gets the file back.

python benchmarks/archive_memory.py [--gigabytes 10] [--hosts 100]

It prints the peak memory of the commands and of the server's processes. It needs five times the file's size
in free disk space.
"""

import argparse
import asyncio
import hashlib
import os
import random
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import aiohttp
from rig import LINUX, scratch_rig

from musterd.boinc.request import HostInfo, Report, ReportedFile, SchedulerRequest
from musterd.synthetic.replies import FileInfo, parse_reply
from musterd.synthetic.server_process import MUSTERD
from musterd.synthetic.writer import render_request

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--gigabytes", type=float, default=10)
parser.add_argument("--hosts", type=int, default=100)
arguments = parser.parse_args()
at_once = asyncio.Semaphore(8)


async def transfer(session: aiohttp.ClientSession, file: FileInfo, path: Path) -> None:
    if file.upload_url:
        header = (
            f"<data_server_request>\n<file_upload>\n<name>{file.name}</name>\n"
            f"<xml_signature>{file.xml_signature}</xml_signature>\n<max_nbytes>{file.max_nbytes}</max_nbytes>\n"
            f"<nbytes>{path.stat().st_size}</nbytes>\n<data>\n"
        )
        for _ in range(3):  # as a client does after a transient refusal
            async with session.post(file.upload_url, data=header.encode() + path.read_bytes()) as answer:
                if b"<status>0<" in await answer.read():
                    return
        print("an upload was refused three times", flush=True)
    else:
        async with session.get(file.download_url, raise_for_status=True) as answer:
            path.write_bytes(await answer.read())


async def play_host(session: aiohttp.ClientSession, url: str, key: str, folder: Path) -> None:
    folder.mkdir()
    info = HostInfo(host_cpid=secrets.token_hex(16), os_name="Linux", p_vendor="x", d_total=1e12, d_free=1e12)
    request = SchedulerRequest(
        authenticator=key, platform_name=LINUX, major_version=8, host_info=info, held=()
    )
    while True:
        request.sticky_files = tuple(
            ReportedFile(path.name, path.stat().st_size) for path in folder.iterdir()
        )
        async with session.post(f"{url}cgi", data=render_request(request)) as answer:
            reply = parse_reply(await answer.read())
        request.hostid = reply.hostid or request.hostid
        request.rpc_seqno = 0 if reply.hostid else request.rpc_seqno + 1
        request.reports = tuple(Report(name=result.name, state=5) for result in reply.results)
        for file in reply.files:
            async with at_once:
                await transfer(session, file, folder / file.name)
        await asyncio.sleep(5)


def peak_megabytes(*command: object) -> float:
    process = subprocess.Popen([*MUSTERD, "-C", str(rig.project.folder), *map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def main(url: str, folder: Path) -> None:
    source, nbytes, rng = folder / "source", int(arguments.gigabytes * 1e9), random.Random(1)
    with source.open("wb") as file:  # mostly holes, which encryption makes as dense as any data
        for at in range(0, nbytes - 8, 10**6):
            file.seek(at)
            file.write(rng.randbytes(8))
        file.truncate(nbytes)
    keys = rig.key_file.read_text().split()[: arguments.hosts]
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        hosts = {folder / key: group.create_task(play_host(session, url, key, folder / key)) for key in keys}
        count = "SELECT count(*) FROM host_description"
        while await asyncio.to_thread(rig.run, lambda connection: connection.fetchval(count)) < len(keys):
            await asyncio.sleep(1)
        put = await asyncio.to_thread(peak_megabytes, "archive", "put", source, "--drop", "--wait")
        while await asyncio.to_thread(lambda: any(rig.project.files_folder.glob("download/*/in_*"))):
            await asyncio.sleep(1)
        query = "SELECT repair_at - needed FROM archive_file"
        wiped = await asyncio.to_thread(rig.run, lambda connection: connection.fetchval(query))
        for host in rng.sample(list(hosts), wiped):
            hosts[host].cancel()
            shutil.rmtree(host)
        get = await asyncio.to_thread(peak_megabytes, "archive", "get", "source", folder / "copy")
        for task in hosts.values():
            task.cancel()
    assert sha256(folder / "copy") == sha256(source)
    print(f"The file came back bit for bit, with {wiped} of {len(keys)} hosts wiped.")
    print(f"Peak resident MB: put {put:.0f}, get {get:.0f}")
    for role in "backend", "worker":
        statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in rig.processes()[role])
        print(role, max(int(re.search(r"VmHWM:\s*(\d+)", each)[1]) for each in statuses) * 1024 // 10**6)


with scratch_rig() as rig, rig.serving() as master_url:
    rig.add_app("any")  # a project without a version turns hosts away
    for stray in rig.project.files_folder.glob("download/*/in_*"):
        stray.unlink()
    (hosts_folder := rig.project.folder / "hosts").mkdir()
    asyncio.run(main(master_url, hosts_folder))
