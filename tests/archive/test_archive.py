"""The archive, through the real scheduler, routes and backend, with hosts that leave, lie and opt out."""

import io
import random
import shutil

import pytest

from musterd.accounts.admin import merge_hosts, save_preferences
from musterd.admin.move_storage import StorageMove
from musterd.archive import audits, coding, files, retrieval, status
from musterd.archive.durability import Code
from musterd.archive.status import Health
from musterd.boinc.request import ReportedFile
from musterd.clock import DAY, HOUR
from musterd.dispatch.catalog import ANONYMOUS
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.host_files import requests
from musterd.host_files.transfers import cancel_deletions, watch_hosts
from musterd.model.transfers import Kind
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
    assert await distrusted(fleet) == {liar.id, mute.id}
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


async def distrusted(fleet):
    rows = await fleet.connection.fetch("SELECT host_id FROM host_storage WHERE distrusted_until > 0")
    return {row[0] for row in rows}


async def test_a_host_cannot_get_out_of_an_audit(fleet):
    await archive(fleet, rounds=4)
    hides, delays, stays_away, asleep = evading = fleet.hosts[:4]
    del fleet.hosts[:4]
    await fleet.connection.execute("UPDATE host_storage SET audit_at = 0")
    await fleet.run(seconds=HOUR)
    stays_away.stalls = True
    await stays_away.call()
    await hides.host.call()
    for _ in range(4):
        await delays.host.call(
            sticky_files=tuple(ReportedFile(name, len(each), status=0) for name, each in delays.files.items())
        )
        await fleet.run(seconds=DAY * 0.8)
    await fleet.run()
    assert await distrusted(fleet) == {host.id for host in evading} - {asleep.id}


async def test_hosts_without_chunks_do_not_hold_up_audits(fleet, monkeypatch):
    monkeypatch.setattr(audits, "BATCH", 2)
    await archive(fleet, rounds=1)
    await watch_hosts(fleet.connection, [host.id for host in await fleet.add(4)], fleet.now)
    await fleet.connection.execute("UPDATE host_storage SET audit_at = 0")
    await fleet.connection.execute("UPDATE archive_stripe SET due_at = 0")
    await fleet.step()
    assert await fleet.connection.fetchval("SELECT min(audit_at) FROM host_storage") > fleet.now


async def test_chunks_stop_counting_on_a_host_that_can_no_longer_send_them(fleet):
    await archive(fleet)
    fleet.hosts[0].host.request.platform_name = ANONYMOUS
    await fleet.hosts[0].call()
    assert await look(fleet) == (Health.DURABLE, 2, "dropped")


async def test_a_made_up_chunk_does_not_get_a_hosts_list_stored(fleet):
    await archive(fleet)
    [host] = await fleet.add()
    host.files["arc_" + "0" * 40] = b"1"
    await host.call()
    assert not await fleet.connection.fetch("SELECT FROM host_file WHERE host_id = $1", host.id)


async def test_the_map_from_just_after_a_put_finds_the_file_on_hosts(fleet):
    """As when that backup is restored, and the bucket no longer has the server's copy."""
    tables, run = ("archive_file", "archive_stripe", "archive_chunk"), fleet.connection.execute
    fleet.source.write_bytes(CONTENT)
    options = {"durability": 0.9, "drop": True, "now": fleet.now}
    await files.add_file(fleet.connection, fleet.files, fleet.source, "f", CODE, **options)
    for table in (*tables, "input_file"):
        await run(f"CREATE TEMP TABLE saved_{table} AS TABLE {table}")
    await fleet.run(3)
    await fleet.run(2, seconds=2 * DAY)
    assert fleet.stored() == []
    await run("TRUNCATE archive_file, input_file, host_storage, host_file, host_transfer CASCADE")
    for table in (*tables, "input_file"):
        await run(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE saved_{table}")
    await run("UPDATE catalog SET revision = revision + 1")
    first = await fleet.connection.fetch("SELECT 'arc_' || digest FROM archive_chunk WHERE number = 0")
    for host in fleet.hosts:
        host.files = {name: chunk for name, chunk in host.files.items() if (name,) not in map(tuple, first)}
    await fleet.run(2)
    assert await retrieve(fleet) == CONTENT


async def test_a_put_whose_first_chunks_are_gone_archives_nothing(fleet):
    def lose_stored(nbytes):
        for name in fleet.files.input_names():
            fleet.files.delete_input(name)

    fleet.source.write_bytes(CONTENT)
    options = {"durability": 0.9, "drop": True, "now": fleet.now, "progress": lose_stored}
    with pytest.raises(MusterdError, match="has left the storage"):
        await files.add_file(fleet.connection, fleet.files, fleet.source, "f", CODE, **options)
    assert await status.list_files(fleet.connection) == []


async def test_a_slow_host_does_not_hold_up_the_next_stripe(project, http, services, connection, tmp_path):
    room = "archive_workspace_gb=0.0008"  # for the chunks of one stripe, and one more
    async with storing_fleet(project, http, services, connection, room) as fleet:
        fleet.source = tmp_path / "source"
        await fleet.add(5)
        fleet.hosts[0].stalls = True
        await archive(fleet, random.Random(2).randbytes(4 * (2 * 2**16 - 16)), drop=False, rounds=6)
        assert await look(fleet) == (Health.DURABLE, 2, "kept")


async def test_a_file_whose_hosts_are_gone_holds_up_no_other(project, http, services, connection, tmp_path):
    async with storing_fleet(project, http, services, connection, "archive_workspace_gb=0") as fleet:
        fleet.source = tmp_path / "source"
        await fleet.add(5)
        await archive(fleet, b"first")
        fleet.hosts.clear()
        await fleet.run(seconds=8 * DAY)
        await fleet.add(5)
        await archive(fleet, b"second", "g")
        assert [(await look(fleet, name))[0] for name in "fg"] == [Health.DOUBTFUL, Health.DURABLE]


async def test_a_merged_hosts_chunks_go_on_counting(fleet):
    await archive(fleet)
    [new] = await fleet.add(key=fleet.hosts[0].host.request.authenticator)
    await merge_hosts(fleet.connection, fleet.hosts[0].id, new.id)
    assert await look(fleet) == (Health.DURABLE, 3, "dropped")
    await new.call()
    assert await look(fleet) == (Health.DURABLE, 2, "dropped")


@pytest.mark.slow
async def test_files_move_to_a_bucket_and_are_archived_from_there(
    project, http, services, connection, tmp_path, request
):
    async with storing_fleet(project, http, services, connection) as fleet:
        fleet.source = tmp_path / "source"
        [host] = await fleet.add()
        host.files["own"] = b"fetched"
        [get] = await requests.ask_for_file(connection, Kind.GET, [host.id], "own", fleet.now)
        await archive(fleet, rounds=1)
    in_bucket = request.getfixturevalue("in_bucket")
    StorageMove(project, in_bucket.settings.storage, lambda: None).copy()
    shutil.rmtree(project.files_folder)
    services.files = open_files(in_bucket)
    assert b"".join(services.files.chunks(*await requests.fetched_file(connection, get))) == b"fetched"
    async with storing_fleet(in_bucket, http, services, connection) as fleet:
        fleet.site.now += 8 * DAY
        await fleet.add(5)
        await fleet.run(3)
        await fleet.run(2, seconds=2 * DAY)
        assert await look(fleet) == (Health.DURABLE, 3, "dropped")
        del fleet.hosts[:3]
        assert await retrieve(fleet) == CONTENT
