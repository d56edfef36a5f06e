"""The console and the commands say the same, and say why something is missing."""

import time

import pytest

from musterd.accounts.api_tokens import add_token
from musterd.results.cancel import cancel_jobs
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import Cli
from tests.support.web import eventually, fetch, new_host


async def start_a_job(server, connection):
    app = await add_app(connection, "sieve")
    host = await new_host(server, connection, "ann@example.org", "Ann")
    await host.call(1)
    ids = await add_jobs(connection, app, name="odd", now=time.time())

    async def ask():
        return (await host.call(1)).results

    await eventually(ask)
    return ids


async def test_a_task_that_is_to_be_aborted_reads_the_same_everywhere(project, serve, connection):
    server, cli = serve(), Cli(project.folder)
    token, ids = await add_token(connection, "operator", None, 0), await start_a_job(server, connection)
    for word in "running", "aborting":
        if word == "aborting":
            await cancel_jobs(connection, ids, time.time())
        for path in "jobs/1", "hosts/1":
            page = (await fetch(f"{server.url}console/{path}", token)).text
            assert f'<td><span class="badge is-{word}">' in page
        assert f"\n  {word}\n" in cli("jobs", "id:1").stdout
        [task] = cli.json("jobs", "id:1")["history"]
        assert (task["outcome"], task["aborting"]) == ("running", word == "aborting")


@pytest.mark.parametrize(("learn", "text"), [(True, "not yet known"), (False, "forecasts are off")])
async def test_a_batch_says_why_it_has_no_end(serve, connection, learn, text):
    server, token = serve(learn=learn), await add_token(connection, "operator", None, 0)
    await start_a_job(server, connection)
    for path in "batches", "batches/1":
        assert text in (await fetch(f"{server.url}console/{path}", token)).text
