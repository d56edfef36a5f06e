"""Whose word settles a job that names no quorum. Default settings throughout."""

import time

import pytest

from musterd.clock import DAY, HOUR
from musterd.model.tasks import Ending, Verdict
from tests.support.volunteers import open_volunteers

DONE = Ending.DONE
VALID, INVALID = Verdict.VALID, Verdict.INVALID


@pytest.fixture
async def crowd(project, pool, connection):
    async with open_volunteers(project, pool, connection) as volunteers:
        volunteers.site.now = volunteers.backend.now = time.time()  # commands go by the real clock
        yield volunteers


async def test_a_strangers_results_earn_nothing_and_soon_get_it_no_more_work(crowd, cli):
    await crowd.submit(700)
    stranger = await crowd.join()
    assert [await crowd.work(stranger, 40, b"") for _ in range(3)] == [40, 40, 0]
    assert await crowd.endings() == {}
    assert await crowd.connection.fetchval("SELECT sum(total_credit) FROM account") == 0
    assert (await crowd.backend.record(stranger.id))["quota"] == 0
    comment = cli.json("jobs", "1")["comment"]
    assert "waits for another user's to agree" in comment and "`musterd user trust 1`" in comment

    assert "by trust" in cli("jobs", "1").stdout

    cli("user", "trust", "1@example.org")
    assert cli.json("user", "list")[0]["vouched"]
    await crowd.wait(60)
    assert await crowd.endings() == {DONE: 80}
    assert (await crowd.backend.record(stranger.id))["quota"] == 0

    cli("user", "trust", "1@example.org", "--no-trust")
    assert await crowd.work(stranger) == 1
    assert await crowd.endings() == {DONE: 80}


@pytest.mark.parametrize(("flags", "endings"), [((), {DONE: 1}), (("--no-trust",), {})])
async def test_user_add_vouches(crowd, cli, flags, endings):
    await crowd.submit()
    await crowd.work(await crowd.site.host(cli("user", "add", "me@example.org", *flags).stdout.strip()))
    assert await crowd.endings() == endings


async def test_an_explicit_quorum_keeps_its_meaning(crowd):
    await crowd.submit(quorum=1)
    await crowd.work(await crowd.join())
    await crowd.submit(quorum=2)
    await crowd.work(await crowd.join(vouched=True))
    assert await crowd.endings() == {DONE: 1}


async def test_the_second_opinion_is_another_users(crowd):
    [job] = await crowd.submit(max_tasks=1)
    first = await crowd.join()
    await crowd.work(first)
    assert await crowd.work(await crowd.join(first)) == 0
    await crowd.work(await crowd.join())
    assert await crowd.backend.verdicts(job) == [VALID, VALID]


@pytest.mark.parametrize("options", [{}, {"quorum": 2, "replicas": 2}])
async def test_a_late_result_and_its_retry_by_the_same_user_are_one_opinion(crowd, options):
    await crowd.submit(deadline=HOUR, fpops=1e9, **options)
    host = await crowd.join()
    [late] = (await host.call(1)).results
    await crowd.wait(2 * HOUR)
    assert await crowd.work(host) == 1
    await host.call(0, [await crowd.upload(late.name)])
    await crowd.wait()
    assert await crowd.endings() == {}
    await crowd.work(await crowd.join())
    assert await crowd.endings() == {DONE: 1}


async def test_a_trusted_host_gives_the_second_opinion_if_there_is_one(crowd):
    [job] = await crowd.submit()
    liar, accomplice, trusted = await crowd.join(), await crowd.join(), await crowd.join(vouched=True)
    await crowd.work(liar, answer=b"wrong")
    assert await crowd.work(accomplice, answer=b"wrong") == 0
    await crowd.work(trusted)
    assert await crowd.backend.verdicts(job) == [INVALID, VALID]


@pytest.mark.parametrize(("deadline", "wait"), [(100 * HOUR, 6 * HOUR), (2 * HOUR, 2 * HOUR)])
async def test_a_trusted_host_that_stays_away_holds_nothing_up_for_long(crowd, deadline, wait):
    await crowd.submit(deadline=deadline)
    first, second, _ = await crowd.join(), await crowd.join(), await crowd.join(vouched=True)
    await crowd.work(first)
    await crowd.wait(wait - 60)
    assert await crowd.work(second) == 0
    await crowd.wait(60)
    await crowd.work(second)
    assert await crowd.endings() == {DONE: 1}


async def test_among_many_strangers_a_pair_settles_nothing(crowd):
    [job] = await crowd.submit()
    hosts = [await crowd.join() for _ in range(10)]
    for host, answer in zip(hosts, [b"wrong"] * 2 + [b"right"] * 3, strict=False):
        assert await crowd.endings() == {}
        await crowd.work(host, answer=answer)
    assert await crowd.backend.verdicts(job) == [INVALID] * 2 + [VALID] * 3


async def test_a_pair_that_gained_trust_in_a_small_project_loses_it_in_a_large_one(crowd):
    pair = [await crowd.join() for _ in range(2)]
    await crowd.submit(10)
    for liar in pair:
        await crowd.work(liar, 10, b"wrong")
    honest = [await crowd.join() for _ in range(8)]
    [job] = await crowd.submit()
    await crowd.wait(HOUR)
    await crowd.work(honest[0])
    for liar in pair:
        await crowd.work(liar, answer=b"wrong")
    for host in honest[1:3]:
        await crowd.work(host)
    assert await crowd.backend.verdicts(job) == [VALID, INVALID, INVALID, VALID, VALID]
    assert [(await crowd.backend.record(liar.id))["confirmed"] for liar in pair] == [-20, -20]


async def test_a_host_earns_no_trust_while_its_lie_waits_to_be_judged(crowd):
    cheat, honest = await crowd.join(), await crowd.join()
    for jobs, answer in (9, b"right"), (1, b"wrong"), (1, b"right"):
        await crowd.submit(jobs)
        await crowd.work(cheat, jobs, answer)
        await crowd.work(honest, jobs)
    await crowd.submit(10)
    await crowd.work(cheat, 10, b"wrong")
    assert await crowd.endings() == {DONE: 10}


async def test_each_result_offsets_a_failure(crowd):
    await crowd.submit()
    hosts = [await crowd.join() for _ in range(6)]
    await crowd.work(hosts[0])
    for host in hosts[1:5]:
        await crowd.crash(host)
    await crowd.work(hosts[5])
    assert await crowd.endings() == {DONE: 1}


async def test_earned_trust_is_spot_checked_and_lost_and_its_answers_are_run_again(crowd, cli, tmp_path):
    cheat, honest = await crowd.join(), await crowd.join(vouched=True)
    for jobs in (9, 1):
        await crowd.submit(jobs)
        await crowd.work(cheat, jobs)
        assert await crowd.work(honest, jobs) == jobs

    (tmp_path / "in").write_text("input")
    cli("submit", "app", tmp_path / "in", "--count", 40, "--name", "late")
    await crowd.wait(60)
    await crowd.work(cheat, 40, b"wrong")
    unchecked = (await crowd.endings())[DONE] - 10
    assert 28 < unchecked < 40
    assert cli.json("status")["caught_hosts"] == []

    assert await crowd.work(honest, 40) == 40 - unchecked
    assert cli.json("status")["caught_hosts"] == [{"host": cheat.id, "unchecked": unchecked}]
    assert len(cli.json("host", "unchecked", cheat.id)) == unchecked
    await crowd.wait(6 * DAY)
    assert f"Submitted {unchecked} jobs" in cli("host", "recheck", cheat.id).stdout
    assert cli.json("status")["caught_hosts"] == []

    await honest.call()
    assert await crowd.work(cheat, 40, b"wrong") == 1, "its quota is down to one task a day"
    assert await crowd.endings() == {DONE: 50}
    await crowd.work(honest, 40)
    assert await crowd.endings() == {DONE: 50 + unchecked}


async def earn_trust(crowd, host, witness):
    await crowd.submit(10)
    await crowd.work(host, 10)
    assert await crowd.work(witness, 10) == 10
    await crowd.connection.execute("UPDATE host_version SET confirmed = 1e6 WHERE host_id = $1", host.id)


@pytest.mark.parametrize("ban", ["host", "user"])
async def test_no_task_is_kept_for_a_banned_host(crowd, cli, ban):
    await crowd.submit()
    banned, first, second = await crowd.join(vouched=True), await crowd.join(), await crowd.join()
    cli(ban, "ban", banned.id if ban == "host" else "1@example.org")
    await crowd.work(first)
    assert await crowd.work(second) == 1


@pytest.mark.parametrize("late_is_trusted", [True, False])
async def test_a_trusted_late_result_exposes_an_unchecked_one(crowd, cli, late_is_trusted):
    cheat, late = await crowd.join(), await crowd.join(vouched=late_is_trusted)
    await earn_trust(crowd, cheat, await crowd.join(vouched=True))
    await crowd.submit(deadline=HOUR, fpops=1e9)
    [task] = (await late.call(1)).results
    await crowd.wait(2 * HOUR)
    assert await crowd.work(cheat, answer=b"wrong") == 1
    await late.call(0, [await crowd.upload(task.name)])
    await crowd.wait()
    caught = [{"host": cheat.id, "unchecked": 1}] if late_is_trusted else []
    assert cli.json("status")["caught_hosts"] == caught
    assert ((await crowd.backend.record(cheat.id))["confirmed"] <= 0) == late_is_trusted


async def test_a_host_does_not_settle_its_own_recheck(crowd, cli):
    suspect = await crowd.join()
    await earn_trust(crowd, suspect, await crowd.join(vouched=True))
    await crowd.submit()
    await crowd.work(suspect, answer=b"wrong")
    assert "Submitted 1 job" in cli("host", "recheck", suspect.id).stdout
    await crowd.wait(60)
    assert await crowd.work(suspect, answer=b"wrong") == 1
    assert await crowd.endings() == {DONE: 11}
