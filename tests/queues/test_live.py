"""Queue policies on a real `musterd serve`."""

import re
import time
from contextlib import ExitStack

import aiohttp
import pytest

from musterd.accounts.users import create_account
from musterd.server.resources import slots_path
from musterd_ext.slots import SlotArray
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for
from tests.support.scheduler import Host
from tests.support.stock_client import StockClient, require_stock_client


async def test_late_owners_get_their_shares_and_a_starving_job_is_sent(project, connection, serve):
    (project.folder / "resource_group").write_text("early 1 root 1\nequal 2 root 1\ntriple 3 root 3\n")
    app = await add_app(connection)
    await add_jobs(connection, app, 10_000, name="early", owner="early", priority=1, now=time.time())
    server = serve(fair_share=True, max_starve="1:00:00", daily_result_quota=100_000, ignore_delay_bound=True)
    account = await create_account(connection, "ada@example.org", now=time.time())
    slots = SlotArray.open(str(slots_path(project)))

    def let_change(name, times):
        """Shares are kept over seconds, and one host unchecked would take all of these jobs in less."""
        for _ in range(times):
            before = getattr(slots, name)
            wait_for(lambda before=before: getattr(slots, name) != before)

    async with aiohttp.ClientSession() as session:

        async def post(body):
            async with session.post(f"{server.url}cgi", data=body) as response:
                return await response.read()

        host = Host(post, account.authenticator)

        async def take(until):
            names = []
            while not until(names):
                reply = await host.call(10, list(host.held))
                names += [result.name.partition("_")[0] for result in reply.results]
                assert len(names) < 4000
                let_change("passes", 1)
            return names

        await take(lambda names: len(names) >= 300)
        for owner, part in (("equal", 0.5), ("triple", 0.75)):
            await add_jobs(connection, app, 300, name=owner, owner=owner, now=time.time())
            let_change("queues_scanned_at", 4)
            names = await take(lambda names, owner=owner: names.count(owner) == 300)
            assert 300 / len(names[names.index(owner) :]) == pytest.approx(part, abs=0.05)

        await add_jobs(connection, app, name="starving", owner="early", priority=-1, now=time.time() - 3601)
        await take(lambda names: "starving" in names)


SCRIPT = """#!/bin/sh
echo "start $1 $2 $PWD" >> {log}
trap 'echo "end $1 $2 $PWD" >> {log}' EXIT
trap 'exit 1' TERM
until [ -e {folder}/go-$1 ]; do sleep 0.2; done
"""


def test_two_stock_clients_run_a_cluster_queue(cli, serve, tmp_path):
    require_stock_client()
    log = tmp_path / "events"
    log.touch()
    (tmp_path / "work.sh").write_text(SCRIPT.format(log=log, folder=tmp_path))
    cli("app", "add", "work", tmp_path / "work.sh")
    cli("queue", "add", "batch", "--cluster")
    cli("queue", "stop", "batch")
    rows = ["huge,huge 3,3,", "a,a 1,1,", "b,b 1,1,", "wide,wide 2,2,", "endless,endless 1,1,2", "c,c 1,1,"]
    (tmp_path / "jobs.csv").write_text("\n".join(["name,args,ncpus,walltime", *rows]))
    cli(
        "submit",
        "work",
        "--queue",
        "batch",
        "--memory",
        "1e7",
        "--disk",
        "1e7",
        "--from",
        tmp_path / "jobs.csv",
    )
    key = cli("user", "add", "ada@example.org").stdout.strip()
    with (cli.folder / "musterd.toml").open("a") as settings:
        settings.write("strict_fifo = true\nload_balancing = true\nnode_timeout = 25\n")
    server = serve()

    def events():
        """(start or end, job, CPUs, node)"""
        words = map(str.split, log.read_text().splitlines())
        return [(kind, job, int(cpus), folder.split("/")[-4]) for kind, job, cpus, folder in words]

    def starts():
        return [(job, node) for kind, job, _, node in events() if kind == "start"]

    def jobs():
        return {job["name"]: job for job in cli.json("jobs")}

    with ExitStack() as stack:
        clients = {}
        for name in ("n1", "n2"):
            client = clients[name] = stack.enter_context(StockClient(tmp_path / name, ncpus=2))
            client.add_account(server.url, key)
            client.start()
            client.wait_for_log("Scheduler request completed")
            (host,) = re.findall(rb"<hostid>(\d+)", client.last_reply(server.url))
            cli("node", "add", int(host), "--name", name)
        cli("queue", "start", "batch")
        for client in clients.values():
            client.update(server.url)

        wait_for(lambda: len(starts()) == 2)
        assert sorted(starts()) == [("a", "n1"), ("b", "n2")]
        comments = {name: job["comment"] for name, job in jobs().items()}
        assert comments["huge"].startswith("can never run: no node has 3 CPUs")
        assert comments["a"].startswith("started on n1 at ")
        assert (comments["wide"], comments["c"]) == (
            "every node is too busy",
            "waiting behind an earlier job",
        )

        (tmp_path / "go-wide").touch()
        (tmp_path / "go-a").touch()
        wait_for(lambda: "c" in dict(starts()), 120)
        assert ("wide", "n1") in starts()
        wait_for(lambda: ended(cli, "endless"), 120)

        clients["n2"].stop()
        (tmp_path / "go-b").touch()
        (tmp_path / "go-c").touch()
        wait_for(lambda: "node n2 is down" in server.log, 120)
        clients["n1"].update(server.url)
        wait_for(lambda: ("b", "n1") in starts(), 120)
        assert [node["state"] for node in cli.json("node", "list")] == ["up", "down"]
        wait_for(lambda: ended(cli, "b") and ended(cli, "c"), 120)

    ending = jobs()
    assert {name for name, job in ending.items() if job["state"] == "failed"} == {"huge", "endless"}
    assert "walltime" in ending["endless"]["comment"]
    placed = re.findall(r"job (\w+): started on", server.log)
    assert placed[:5] == ["a", "b", "wide", "endless", "c"]
    load = {"n1": 0, "n2": 0}
    for kind, job, cpus, node in events():
        load[node] += cpus if kind == "start" else -cpus
        assert load[node] <= 2, job


def ended(cli, name):
    time.sleep(2)  # a command costs too much to run all the time
    return cli.json("jobs", name)["state"] in ("done", "failed")
