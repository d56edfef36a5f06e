"""The archive, through the real scheduler, routes and backend, with hosts that leave, lie and opt out."""

import io
import random

import pytest

from musterd.accounts.admin import save_preferences
from musterd.archive import coding, files, retrieval, status
from musterd.archive.durability import Code
from musterd.archive.status import Health
from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.host_files.transfers import cancel_deletions
from tests.support.storing_hosts import storing_fleet

CODE = Code(needed=2, chunks=5, repair_at=3)
CONTENT = b"plain words " * 100 + random.Random(1).randbytes(300_000)
OPT_OUT = "<project_specific>\n<no_archive>1</no_archive>\n</project_specific>\n"


@pytest.fixture(autouse=True)
def short_stripes(monkeypatch):
    monkeypatch.setattr(coding, "_SEGMENTS", 2)  # so CONTENT is two stripes


@pytest.fixture
async def fleet(project, http, services, connection, tmp_path):
    async with storing_fleet(project, http, services, connection) as fleet:
        fleet.source = tmp_path / "source"
        await fleet.add(5)
        yield fleet


async def archive(fleet, content=CONTENT, name="f", drop=True, rounds=3):
    fleet.source.write_bytes(content)
    options = {"durability": 0.9, "drop": drop, "now": fleet.now}
    await files.add_file(fleet.connection, fleet.files, fleet.source, name, CODE, **options)
    await fleet.run(rounds)


async def look(fleet, name="f"):
    row = await files.find_file(fleet.connection, name)
    found = await status.file_status(fleet.connection, row, fleet.settings.archive, fleet.now)
    return found.state, found.margin, found.server_copy


async def retrieve(fleet, name="f"):
    target, rounds = io.BytesIO(), iter(range(5))

    async def pause(stripe):
        assert next(rounds, None) is not None
        await fleet.run()

    settings = fleet.settings.archive
    await retrieval.retrieve(fleet.connection, fleet.files, settings, name, target, fleet.site.clock, pause)
    return target.getvalue()


async def test_a_file_outlives_as_many_hosts_as_its_code_allows_and_is_deleted_everywhere(fleet):
    await archive(fleet, drop=False)
    assert await look(fleet) == (Health.DURABLE, 3, "kept")
    assert [len(host.files) for host in fleet.hosts] == [2] * 5
    assert not any(b"plain words" in chunk for host in fleet.hosts for chunk in host.files.values())
    await files.drop_server_copy(fleet.connection, "f")
    await fleet.run(2)
    await fleet.run(seconds=2 * DAY)
    assert (await look(fleet), fleet.stored()) == ((Health.DURABLE, 3, "dropped"), [])

    del fleet.hosts[:3]
    assert await retrieve(fleet) == CONTENT
    assert await files.delete_file(fleet.connection, "f", fleet.now) == 5
    await fleet.run(2, seconds=2 * DAY)
    assert (fleet.stored(), [host.files for host in fleet.hosts]) == ([], [{}, {}])


@pytest.mark.parametrize("nbytes", [0, 1, 2 * 2**16 - 16, 2 * (2 * 2**16 - 16), 2 * (2 * 2**16 - 16) + 1])
async def test_sizes_at_the_edges_of_segments_and_stripes(project, services, connection, tmp_path, nbytes):
    content, target = random.Random(nbytes).randbytes(nbytes), io.BytesIO()
    (source := tmp_path / "source").write_bytes(content)
    await files.add_file(connection, services.files, source, "f", CODE, durability=0.9, drop=False, now=0)
    await retrieval.retrieve(
        connection, services.files, project.settings.archive, "f", target, lambda: 0, None
    )
    assert target.getvalue() == content


async def test_the_servers_copy_stays_until_enough_users_have_chunks(fleet):
    del fleet.hosts[3:]
    await fleet.add(2, key=fleet.hosts[0].host.request.authenticator)
    await archive(fleet)
    await fleet.run(2, seconds=2 * DAY)
    assert await look(fleet) == (Health.PLACING, 1, "until durable")
    await fleet.add()
    await fleet.run(3, seconds=DAY)
    assert await look(fleet) == (Health.DURABLE, 2, "dropped")


async def test_silent_and_wiped_hosts_are_replaced_with_the_same_chunks(fleet):
    await archive(fleet)
    gone, wiped = fleet.hosts.pop(), fleet.hosts[0]
    lost = gone.files | wiped.files
    await fleet.run(seconds=8 * DAY)
    assert await look(fleet) == (Health.DURABLE, 2, "dropped")  # one loss is not worth a repair
    [new] = await fleet.add()
    wiped.files.clear()
    await fleet.run()
    assert await look(fleet) == (Health.REPAIRING, 1, "dropped")
    await fleet.run(4, seconds=HOUR)
    assert await look(fleet) == (Health.DURABLE, 3, "dropped")
    assert wiped.files | new.files == lost


async def test_audits_find_hosts_that_lie_or_never_answer(fleet):
    await archive(fleet, rounds=4)
    liar, mute = fleet.hosts[:2]
    liar.files, mute.stalls = {name: bytes(len(chunk)) for name, chunk in liar.files.items()}, True
    await fleet.connection.execute("UPDATE host_storage SET audit_at = 0")
    await fleet.run(2, seconds=HOUR)
    assert await look(fleet) == (Health.DURABLE, 2, "dropped")
    await fleet.add(2)
    await fleet.run(13, seconds=DAY / 2)
    distrusted = await fleet.connection.fetch("SELECT host_id FROM host_storage WHERE distrusted_until > 0")
    assert {row[0] for row in distrusted} == {liar.id, mute.id}
    assert await look(fleet) == (Health.DURABLE, 3, "dropped")
    assert await retrieve(fleet) == CONTENT


async def test_too_many_lost_chunks_are_told_and_the_rest_is_kept(fleet):
    await archive(fleet)
    away = fleet.hosts.pop()
    fleet.hosts[0].files.clear()
    fleet.hosts[1].files.clear()
    last = fleet.hosts[2].files.copy()
    fleet.hosts[2].files.clear()
    await fleet.run(seconds=8 * DAY)
    assert await look(fleet) == (Health.DOUBTFUL, -1, "dropped")
    away.files.clear()
    await away.call()
    assert await look(fleet) == (Health.LOST, -1, "dropped")
    with pytest.raises(MusterdError, match="f cannot be recovered: its stripe 0 has 1 of the 2 chunks"):
        await retrieve(fleet)
    await fleet.run(2, seconds=8 * DAY)
    assert len(fleet.hosts[3].files) == 2
    [returned] = await fleet.add()  # under a new id
    returned.files = last
    await fleet.run()
    assert await retrieve(fleet) == CONTENT


async def test_a_damaged_copy_on_the_server_is_mended_from_hosts(fleet):
    await archive(fleet, drop=False)
    await fleet.run(seconds=2 * DAY)
    first, second, *_ = map(fleet.files.path, fleet.stored())
    first.unlink()
    second.write_bytes(second.read_bytes()[:-1000] + bytes(1000))
    assert await retrieve(fleet) == CONTENT


async def test_preferences_keep_chunks_off_a_host_and_take_them_away(fleet):
    [unwilling], [full] = await fleet.add(), await fleet.add(info={"d_free": 1000.0})
    user = "SELECT user_id FROM host WHERE id = $1"
    await save_preferences(
        fleet.connection, await fleet.connection.fetchval(user, unwilling.id), "project", OPT_OUT
    )
    await archive(fleet)
    assert unwilling.files == full.files == {}
    leaving = fleet.hosts[0]
    await save_preferences(
        fleet.connection, await fleet.connection.fetchval(user, leaving.id), "project", OPT_OUT
    )
    await fleet.run(3, seconds=HOUR)
    assert (leaving.files, await look(fleet)) == ({}, (Health.DURABLE, 2, "dropped"))


async def test_chunks_that_the_map_does_not_know_stay_on_hosts(fleet):
    """As after restoring a backup from before a file was put, or from just after a delete."""
    await archive(fleet)
    before = [host.files.copy() for host in fleet.hosts]
    await files.delete_file(fleet.connection, "f", fleet.now)
    await cancel_deletions(fleet.connection, fleet.now)
    await fleet.run(3, seconds=20 * DAY)
    assert [host.files for host in fleet.hosts] == before


@pytest.mark.parametrize("limit", ["archive_workspace_gb=0", "archive_gb_per_day=1e-6"])
async def test_a_limit_lets_one_stripe_through_at_a_time(
    project, http, services, connection, tmp_path, limit
):
    async with storing_fleet(project, http, services, connection, limit) as fleet:
        fleet.source = tmp_path / "source"
        await fleet.add(5)
        await archive(fleet, rounds=1)
        assert [len(host.files) for host in fleet.hosts] == [1] * 5
        await fleet.run(4, seconds=DAY)
        assert await look(fleet) == (Health.DURABLE, 3, "dropped")


async def test_a_fleet_that_cannot_take_the_file_is_told(fleet):
    async def plan(nbytes=1000, durability=0.9):
        return await files.plan_file(fleet.connection, fleet.settings, "f", nbytes, durability, fleet.now)

    assert await plan() == Code(1, 5, 4)
    with pytest.raises(
        MusterdError, match=r"only 5 users .* of 0.9999; wait for more, or ask for --durability 0.99"
    ):
        await plan(durability=0.9999)
    with pytest.raises(MusterdError, match=r"needs 100.00 GB on hosts, which have 50.00 GB"):
        await plan(2 * 10**10, 1e-9)
