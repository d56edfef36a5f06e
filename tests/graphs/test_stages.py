import pytest

from musterd.clock import DAY
from musterd.files.open import open_files
from musterd.files.store import FileStore, OutputKey
from musterd.jobs.dependencies import blocked_reasons, load_campaign
from musterd.jobs.queues import count_by_queue
from musterd.model import submission
from musterd.model.jobs import decode_inputs
from musterd.model.views import StageLink
from musterd.retention.purge import purge_jobs
from tests.graphs.conftest import LARGE


@pytest.fixture
async def pipeline(submit):
    await submit("a", "--count", 2)
    await submit("b", "--each", "a", "--priority", 4)
    await submit("c", "--gather", "b")


async def test_each_job_follows_its_own_parent_and_the_last_gathers_them(
    campaign, pipeline, connection, musterd
):
    assert await campaign.sendable() == ["a_0", "a_1"]
    assert await blocked_reasons(connection, [1, 3, 5]) == {
        3: "waiting for job a_0",
        5: "waiting for batch 2 (b): 2 of its 2 jobs have not ended",
    }
    assert (await musterd.json("jobs", "b_0"))["comment"] == "waiting for job a_0"
    assert await count_by_queue(connection) == {"default": (5, 0, 0)}
    assert await load_campaign(connection, 3) == [StageLink(2, 1, "each"), StageLink(3, 2, "gather")]
    await campaign.finish("a_1", LARGE)
    assert await campaign.sendable() == ["a_0", "b_1"]
    assert await campaign.inputs("b_1") == {"a.out": LARGE}
    await campaign.finish("b_1", LARGE + b"b")
    await campaign.finish("a_0")
    assert await campaign.inputs("b_0") == {"a.out": b"a_0"}
    await campaign.finish("b_0")
    assert await campaign.inputs("c_0") == {"b_0/b.out": b"b_0", "b_1/b.out": LARGE + b"b"}
    await campaign.finish("c_0")
    assert await connection.fetchval("SELECT count(*) FROM followed_batch") == 0


async def test_a_stage_can_follow_a_batch_that_has_ended_and_takes_its_names(campaign, submit, tmp_path):
    (tmp_path / "jobs.csv").write_text("name,args\nsmall,1\nlarge,2\n")
    await submit("a", "--from", "jobs.csv")
    await campaign.finish("a_small")
    await submit("b", "--each", "a")
    await submit("c", "--after", "a", "--count", 2)
    assert await campaign.sendable() == ["a_large", "b_small"]
    await campaign.finish("a_large")
    await submit("c", "--after", "a")
    assert await campaign.sendable() == ["b_large", "b_small", "c_0", "c_1", "c_2"]
    assert await campaign.inputs("c_0") == {}


@pytest.mark.parametrize("named", ["a_0", "c_0"], ids=["from the cause", "from the end"])
async def test_a_failure_marks_its_dependants_and_a_retry_revives_them(campaign, pipeline, musterd, named):
    await musterd("hold", "b_0")
    await campaign.fail("a_0")
    cause = "depends on a_0, which failed: too many errors"
    assert await campaign.failures() == {"a_0": None, "b_0": cause, "c_0": cause}
    assert (await musterd.json("jobs", "c_0"))["comment"] == cause
    await campaign.finish("a_1")
    await campaign.finish("b_1")

    assert await campaign.retry(named) == 3
    assert await campaign.failures() == {} and await campaign.sendable() == ["a_0"]
    await campaign.finish("a_0")
    row = await campaign.backend.open_job(await campaign.id("b_0"))
    assert (row["place"], row["held"]) == (-4, True)
    await musterd("release", "b_0")
    await campaign.fail("b_0")
    assert await campaign.retry("b_0") == 2
    assert await campaign.inputs("b_0") == {"a.out": b"a_0"}
    await campaign.finish("b_0")
    assert await campaign.inputs("c_0") == {"b_0/b.out": b"b_0", "b_1/b.out": b"b_1"}


async def test_a_dependant_of_a_cancelled_job_stays_failed(campaign, pipeline, musterd, submit):
    await campaign.fail("a_0")
    await musterd("cancel", "a_1")
    await campaign.backend.settle()
    assert await campaign.retry("a_0") == 2
    cause = "depends on a_1, which was cancelled"
    assert await campaign.failures() == {"b_1": cause, "c_0": cause}
    await submit("c", "--gather", "b", "--even-if-failed")
    await campaign.finish("a_0")
    await campaign.finish("b_0")
    assert await campaign.inputs("c_1") == {"b_0/b.out": b"b_0"}


async def test_retention_keeps_what_waiting_and_retriable_jobs_need(campaign, submit, musterd, connection):
    backend = campaign.backend
    await backend.restart(purge_after_days=0, purge_unfetched=False)
    await submit("a", "--count", 2)
    await submit("b", "--gather", "a")
    await campaign.finish("a_0", LARGE)
    await musterd("fetch", "results")
    await backend.settle(40 * DAY)
    assert "wait for it, or cancel it" in await musterd.refused("delete", "--batch", "a", "--yes")
    await campaign.fail("a_1")
    await musterd("fetch", "results", "--batch", "a")
    await backend.settle(DAY)
    await campaign.retry("a_1")
    await campaign.finish("a_1")
    await musterd("delete", "--batch", "b", "--yes")
    await submit("c", "--each", "a")
    await musterd("fetch", "results")
    await backend.settle(DAY)
    assert await campaign.inputs("c_0") == {"a.out": LARGE}
    for name in "c_0", "c_1":
        await campaign.finish(name)
    await backend.settle(DAY)
    assert await campaign.id("a_0") is None


async def test_a_lost_output_fails_its_dependant_but_a_full_disk_delays_it(
    campaign, submit, monkeypatch, musterd
):
    await submit("a", "--count", 2)
    for name in "a_0", "a_1":
        await campaign.finish(name, LARGE)
    await musterd("fetch", "results")
    campaign.backend.files.path(OutputKey(1, 0, 0)).unlink()
    await submit("b", "--each", "a")
    with monkeypatch.context() as patch:
        patch.setattr(FileStore, "_keep", lambda *_: open("/dev/full", "wb", buffering=0).write(b"x"))  # noqa: SIM115
        assert await campaign.sendable() == []
        assert "No space left" in (await musterd.json("jobs", "b_1"))["comment"]
    await campaign.backend.settle(10)
    assert await campaign.sendable() == ["b_1"]
    assert await campaign.failures() == {
        "b_0": "depends on a_0, an output of which is missing or damaged in the storage"
    }


@pytest.mark.slow
async def test_a_large_output_is_passed_on_in_a_bucket(in_bucket, campaign, submit, connection):
    files = campaign.backend.files = open_files(in_bucket)
    await campaign.backend.restart()
    await submit("a")
    await submit("b", "--each", "a")
    await campaign.finish("a_0", LARGE)
    [file] = decode_inputs(await connection.fetchval("SELECT inputs FROM job WHERE name = 'b_0'"))
    assert not files.is_local and files.read(file.name, 0, file.nbytes) == LARGE


async def test_a_default_disk_grows_with_the_inputs(campaign, submit, stored_jobs, monkeypatch):
    monkeypatch.setattr(submission, "DEFAULT_DISK", 2.0**16)
    await submit("a")
    await submit("b", "--each", "a")
    await submit("c", "--each", "a", "--disk", 1000)
    await campaign.finish("a_0", LARGE)
    assert [spec.disk for spec in (await stored_jobs()).values()] == [2**16, 2**18, 1000]


async def test_what_could_never_run_is_refused(campaign, submit, musterd, connection, tmp_path):
    await submit("a")
    await musterd("submit", "a", "--name", "all", "--broadcast")
    await musterd("submit", "a", "--name", "many", "--count", 2001)
    (tmp_path / "a.out").write_text("")
    for flags, problem in (
        (["--each", "a", "--count", 2], "give no count"),
        (["--each", "a", "a.out"], "outputs of batch 1 as inputs, two files are named 'a.out'"),
        (["--after", "all"], "never done"),
        (["--after", "a", "--owner", "ann"], "no batch 'a' of ann"),
        (["--gather", "many"], "only the launcher unpacks"),
        (["--even-if-failed"], "has no effect"),
    ):
        assert problem in await musterd.refused("submit", "b", *flags)
    assert await connection.fetchval("SELECT count(*) FROM batch") == 3


async def test_nothing_gathers_what_an_interrupted_delete_left(campaign, submit, connection):
    await submit("a", "--count", 3)
    await submit("b", "--gather", "a")
    await campaign.finish("a_0")
    await campaign.finish("a_1")
    await campaign.fail("a_2")
    assert "b_0" in await campaign.failures()
    async with connection.transaction():
        await purge_jobs(connection, 1, [await campaign.id("a_0")])
    await campaign.retry("a_2")
    await campaign.finish("a_2")
    assert await campaign.sendable() == []
    assert await campaign.failures() == {
        "b_0": "depends on batch 1 (a), of which some jobs have been deleted"
    }
