"""Transfers and the archive with stock clients, from the command line and the API."""

import json
import random
import shutil
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from tests.support.catalog import PLATFORM
from tests.support.commands import Cli, Server, wait_for
from tests.support.stock_client import StockClient

CONTENT = random.Random(1).randbytes(3_000_000)


def api(url, token, path, body=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(f"{url}api/v1/{path}", data, {"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
        return answer.read() if path.endswith("/file") else json.load(answer)


def test_files_go_to_stock_clients_and_come_back_after_half_are_wiped(tmp_path):
    cli, source = Cli(tmp_path / "project"), tmp_path / "data set.bin"
    source.write_bytes(CONTENT)
    cli("init", cli.folder)
    cli("app", "add", "echo", shutil.which("echo"), "--platform", PLATFORM)
    keys = [cli("user", "add", f"{number}@example.org").stdout.split()[-1] for number in range(4)]
    token, owners = (
        cli("token", "add", *words).stdout.split()[0] for words in (["a"], ["b", "--owner", "b"])
    )
    with ExitStack() as stack:
        url = stack.enter_context(Server(cli.folder)).url
        clients = [stack.enter_context(StockClient(tmp_path / key[:8])) for key in keys]
        for client, key in zip(clients, keys, strict=True):
            client.add_account(url, key)
            client.start()
        wait_for(lambda: all(b"<userid>" in reply for reply in replies(clients, url)), 120)

        def kept(pattern):
            return [
                [path.read_bytes() for path in each.project_folder(url).glob(pattern)] for each in clients
            ]

        assert "too few for a durability" in cli.refused("archive", "put", source)
        assert "any 2 of which" in cli("archive", "put", source, "--durability", 0.4, "--drop").stdout
        cli("host", "put", "all", source, "--wait")
        assert kept("in_*") == [[CONTENT]] * 4
        assert source.name in cli("host", "files", 1).stdout
        cli("archive", "drop", source.name, "--wait")

        with pytest.raises(urllib.error.HTTPError, match="403"):
            api(url, owners, "hosts/1/files")
        upload = api(url, token, "inputs", b"small")["id"]
        api(url, token, "transfers", {"kind": "put", "hosts": [2], "upload": upload, "name": "note"})
        asked = [
            api(url, token, "transfers", {"kind": "get", "hosts": [2], "name": name})["transfers"][0]["id"]
            for name in ("note", "absent")
        ]
        cli("host", "get", 1, source.name, tmp_path / "fetched")
        assert (tmp_path / "fetched").read_bytes() == CONTENT
        wait_for(lambda: api(url, token, f"transfers/{asked[0]}")["state"] == "done", 120)
        assert api(url, token, f"transfers/{asked[0]}/file") == b"small"
        assert api(url, token, f"transfers/{asked[1]}")["reason"] == "the host does not have this file"
        assert all(CONTENT in files for files in kept("in_*"))
        cli("host", "delete-file", "1-4", source.name)
        wait_for(lambda: not any(CONTENT in files for files in kept("in_*")), 120)

        cli("backup", tmp_path / "backup")
        [status] = cli.json("archive", "status")
        assert (status["state"], status["margin"], status["server_copy"]) == ("durable", 2, "dropped")
        chunks = {path.name[4:] for each in clients for path in each.project_folder(url).glob("arc_*")}
        wait_for(lambda: not chunks & {path.name[3:] for path in (cli.folder / "files").rglob("in_*")})
        for client in clients[:2]:
            client.stop()
            shutil.rmtree(client.project_folder(url))
        cli("archive", "get", source.name, tmp_path / "retrieved")
        assert (tmp_path / "retrieved").read_bytes() == CONTENT
        cli("archive", "delete", source.name, "--yes")
        wait_for(lambda: not any(kept("arc_*")), 120)
        assert not any("error" in client.log.lower() for client in clients)
        cli("check")

    cli("restore", tmp_path / "backup", tmp_path / "restored")
    assert Cli(tmp_path / "restored").json("archive", "status") == [status]


@pytest.mark.slow
def test_a_job_finds_a_file_that_was_put_and_it_can_be_fetched_again_and_again(project, cli, serve, tmp_path):
    (source := tmp_path / "data.bin").write_bytes(CONTENT)
    cli("app", "add", "echo", shutil.which("echo"), "--platform", PLATFORM)
    key, url = cli("user", "add", "a@example.org").stdout.split()[-1], serve().url
    with StockClient(tmp_path / "client") as client:
        client.add_account(url, key)
        client.start().wait_for_log("Scheduler request completed")

        def get(number):
            arguments = "host", "get", 1, source.name, tmp_path / f"copy{number}", "--timeout", 3
            return lambda: cli(*arguments, check=False)

        cli("host", "put", 1, source)
        client.hurry(url, lambda: cli.json("host", "files", 1)["files"])
        get(1)()
        client.hurry(url, lambda: cli.json("host", "transfers")[-1]["state"] == "done")
        for path in (project.files_folder / "upload").rglob("0_*"):
            path.unlink()
        assert "no longer stored; run this again" in get(1)().stderr
        client.hurry(url, lambda: get(1)().returncode == 0)
        cli("submit", "echo", source, "--sticky", source.name, "--quorum", 1)
        client.hurry(url, lambda: "Computation for task" in client.log)
        client.hurry(url, lambda: get(2)().returncode == 0)
        assert [path.read_bytes() for path in tmp_path.glob("copy*")] == [CONTENT] * 2
        [kept] = client.project_folder(url).glob("in_" + "?" * 40)
        assert client.log.count(f"Started download of {kept.name}") == 1


def replies(clients, url):
    for client in clients:
        try:
            yield client.last_reply(url)
        except FileNotFoundError:
            yield b""
