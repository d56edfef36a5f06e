"""What the Python client can do beside submitting and collecting."""

import asyncio
from asyncio import to_thread

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd import Job, MusterdError
from musterd.model.arguments import check_args, command_line, split_args
from musterd.model.tasks import Outcome
from tests.support.catalog import PLATFORM, add_jobs
from tests.support.web import eventually


async def test_steering(client, backend, connection, app, tmp_path):
    [host] = await backend.add_hosts(1)
    await add_jobs(connection, app, name="j", owner="bob")
    jobs = [Job(name=name, max_errors=0, quorum=1) for name in "abc"]
    batch = await to_thread(client.submit, "app", jobs, name="j")
    a, b, c = await to_thread(list, batch.jobs())
    later = await to_thread(client.submit, "app", [Job(name="d")], name="j")

    def before():
        assert [one.id for one in client.batches(name="j")] == [later.id, batch.id]
        assert (list(client.batches(name="k")), client.batch("j").id) == ([], later.id)
        assert (batch.hold(), client.release("j_a", b), batch.release(), client.hold(c.id)) == (3, 2, 1, 1)
        assert (batch.set_priority(-1), client.set_priority(-2, batch="j"), client.cancel(c)) == (3, 4, 1)
        with pytest.raises(TimeoutError):
            batch.wait(0)
        with pytest.raises(MusterdError, match="there is no job"):
            client.cancel(str(a.id))
        with pytest.raises(MusterdError, match="separate arguments"):
            client.cancel([a.id])

    await to_thread(before)
    await backend.report(await backend.send(a.id, host), b"answer")
    await backend.report(await backend.send(b.id, host), outcome=Outcome.ERROR)
    await connection.execute("UPDATE ended_task SET stderr = job_id || repeat('.', 5000)")
    await backend.settle()

    def after():
        assert batch.wait(0) is False
        done, failed, cancelled = batch.results_in_order()
        assert (done.version, done.platform, done.host, done.user, failed.host) == (
            "1.00",
            PLATFORM,
            host,
            1,
            None,
        )
        assert [one.stderr() for one in (done, failed, cancelled)] == [
            f"{a.id}{'.' * 5000}",
            f"{b.id}{'.' * 5000}",
            "",
        ]
        assert [job.name for job in client.jobs(state="failed", app="app")] == ["j_b"]
        assert client.job(failed).history[0].outcome == "error"
        assert (client.fetch(tmp_path / "a", batch=batch), client.fetch_replicas(tmp_path / "b", done)) == (
            1,
            1,
        )
        assert (client.retry(failed), batch.retry(), client.status().waiting) == (1, 0, 2)
        with pytest.raises(MusterdError, match="force"):
            batch.delete()
        assert batch.delete(force=True) == 3

    await to_thread(after)
    assert (
        (tmp_path / "a/j_a/out").read_bytes() == (tmp_path / "b/j_a/replica_0/out").read_bytes() == b"answer"
    )


async def test_map(client, backend, connection, app, stored_jobs, tmp_path):
    (path := tmp_path / "my data.txt").write_text("data")
    items = [7, "-a -b", ["two words", 0.5], {"in": b"x"}, path, Job(args="last", max_errors=0)]
    assert await to_thread(client.map, "app", []) == []
    mapping = asyncio.create_task(
        to_thread(client.map, "app", items, shared=Job(args=["it's"], quorum=1), timeout=20)
    )
    stored = (await eventually(stored_jobs)).values()
    assert [(split_args(job.args), [file.open_name for file in job.inputs]) for job in stored] == [
        (["it's", "7"], []),
        (["it's", "-a", "-b"], []),
        (["it's", "two words", "0.5"], []),
        (["it's"], ["in"]),
        (["it's", "my data.txt"], ["my data.txt"]),
        (["it's", "last"], []),
    ]
    [host] = await backend.add_hosts(1)
    for job in 3, 1, 5, 2, 4:
        await backend.run(job, host, b"%d" % job)
    await backend.run(6, host, outcome=Outcome.ERROR)
    *done, failed = await mapping
    with pytest.raises(MusterdError, match="too many errors"):
        failed.read("out")
    for number, result in enumerate(done, 1):
        assert await connection.fetchval("SELECT fetched FROM batch_progress") == 0
        assert await to_thread(result.read, "out") == b"%d" % number
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 6


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.text(" \t\"'\\ab\N{NO-BREAK SPACE}", max_size=4), max_size=3))
def test_words_reach_the_program_unchanged_or_are_refused(words):
    try:
        check_args(line := command_line(words))
    except MusterdError:
        assert any(not word or ('"' in word and "'" in word) for word in words)
    else:
        assert split_args(line) == words
