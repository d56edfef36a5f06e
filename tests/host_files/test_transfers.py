"""Puts, gets and deletes, through the real scheduler and routes."""

import io
import random

import pytest

from musterd.clock import DAY
from musterd.errors import MusterdError
from musterd.host_files import clean_up, requests, rules, transfers
from musterd.model.transfers import HostFile, Kind, State
from musterd.scheduler import batch
from tests.support.storing_hosts import storing_fleet
from tests.support.uploads import upload_body

CONTENT = random.Random(1).randbytes(100_000)


@pytest.fixture
async def fleet(project, http, services, connection):
    async with storing_fleet(project, http, services, connection) as fleet:
        yield fleet


async def put(fleet, hosts, content=CONTENT):
    file = fleet.files.add_input(io.BytesIO(content), "data.bin")
    return await requests.put_file(fleet.connection, [host.id for host in hosts], file, fleet.now)


async def ask(fleet, kind, host, name):
    return await requests.ask_for_file(fleet.connection, kind, [host.id], name, fleet.now)


async def states(fleet, ids):
    return [each.reason or each.state for each in await transfers.read_transfers(fleet.connection, ids)]


async def test_a_file_is_put_listed_fetched_and_deleted(fleet):
    hosts = await fleet.add(2)
    ids = await put(fleet, hosts)
    await hosts[0].call(lose_reply=True)
    assert await states(fleet, ids) == [State.SENT, State.WAITING]
    await fleet.run(2)
    assert await states(fleet, ids) == [State.DONE] * 2
    [name] = hosts[0].files
    listed = await requests.list_files(fleet.connection, hosts[0].id, fleet.now)
    assert listed.files == [HostFile(name, "data.bin", len(CONTENT), True)]

    [get] = await ask(fleet, Kind.GET, hosts[0], "data.bin")
    assert await ask(fleet, Kind.GET, hosts[0], name) == [get]
    delete = await ask(fleet, Kind.DELETE, hosts[0], "data.bin")
    await fleet.run()
    assert b"".join(fleet.files.chunks(*await requests.fetched_file(fleet.connection, get))) == CONTENT
    assert hosts[0].files == {name: CONTENT}  # the delete has waited for the get
    await fleet.run(2)
    assert await states(fleet, delete) == [State.DONE]
    assert [len(host.files) for host in hosts] == [0, 1]

    paid = "SELECT count(*) FROM host_version UNION SELECT count(*) FROM ended_task"
    assert await fleet.connection.fetch(paid) == [(0,)]  # so no credit, and no quota
    await fleet.run(2, seconds=clean_up.KEPT + 2 * DAY)
    assert fleet.stored() == []
    assert await fleet.connection.fetchval("SELECT count(*) FROM host_storage") == 0


async def test_a_transfer_that_cannot_be_done_ends_with_the_cause(fleet):
    [plain, silent, stuck], [small] = await fleet.add(3), await fleet.add(info={"d_free": 1000.0})
    ids = await ask(fleet, Kind.GET, plain, "absent") + await ask(fleet, Kind.DELETE, plain, "absent")
    ids += await put(fleet, [small, silent, stuck])
    fleet.hosts.remove(silent)
    stuck.stalls = True
    await fleet.run(2)
    assert stuck.host.held and b"result_abort" not in stuck.host.text
    assert await states(fleet, ids[:3]) == [rules.NOT_THERE, rules.NOT_THERE, rules.NO_ROOM]
    await fleet.run(seconds=transfers.EXPIRY)
    assert await states(fleet, ids[3:]) == [clean_up.SILENT, clean_up.UNFINISHED]
    assert not stuck.host.held


async def test_a_download_that_keeps_failing_is_given_up(fleet):
    ids = await put(fleet, await fleet.add())
    fleet.files.path(fleet.stored()[0]).write_bytes(b"changed")
    await fleet.run(rules.MAX_ATTEMPTS + 1)
    assert await states(fleet, ids) == [rules.GAVE_UP]


async def test_no_upload_is_refused_for_good_since_the_client_would_delete_its_file(fleet):
    [host] = await fleet.add()
    host.files, host.stalls = dict.fromkeys("abcd", CONTENT), True
    ids = [(await ask(fleet, Kind.GET, host, name))[0] for name in "abcd"]
    files = (await host.call()).files
    await requests.cancel_transfer(fleet.connection, ids[0], fleet.now)

    async def upload(number, content=CONTENT, certificate=None, **fields):
        file = files[number]
        body = upload_body(file.name, certificate or file.xml_signature, 2**40, content, **fields)
        return await (await fleet.http.post(f"/file_upload_handler?transfer={ids[number]}", data=body)).text()

    assert "<status>0<" in await upload(0)
    assert "<status>0<" in await upload(1, CONTENT + b"more")
    assert "<status>0<" in await upload(2, md5_cksum="0" * 32)
    assert "<status>1<" in await upload(3, certificate=files[2].xml_signature)
    assert await states(fleet, ids) == [State.CANCELLED, transfers.WRONG_SIZE, transfers.DAMAGED, State.SENT]
    assert fleet.stored() == []


async def test_a_request_reads_nothing_more_until_the_feature_is_used(fleet, monkeypatch):
    calls, real = [], batch.exchange_files
    monkeypatch.setattr(batch, "exchange_files", lambda *given: calls.append(1) or real(*given))
    [host] = await fleet.add()
    host.files["data"] = b"1"
    await fleet.run()
    assert not calls
    assert (await requests.list_files(fleet.connection, host.id, fleet.now)).listed_at is None
    await fleet.run()
    listed = await requests.list_files(fleet.connection, host.id, fleet.now)
    assert calls and (listed.listed_at, listed.files) == (fleet.now, [HostFile("data", None, 1, True)])


async def test_mistakes_are_refused_and_change_nothing(fleet):
    [host] = await fleet.add()
    await put(fleet, [host])
    await put(fleet, [host], CONTENT + b"newer")
    for hosts, name, cause in [
        ([host.id, 99], "x", "there is no host 99"),
        ([host.id], "data.bin", "several files were put as 'data.bin'"),
        ([host.id], "a\0b", "is not a file's name"),
    ]:
        with pytest.raises(MusterdError, match=cause):
            await requests.ask_for_file(fleet.connection, Kind.DELETE, hosts, name, fleet.now)
    assert len(await transfers.list_transfers(fleet.connection, None, 0, 10)) == 2
