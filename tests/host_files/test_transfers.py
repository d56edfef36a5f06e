"""Puts, gets and deletes, through the real scheduler and routes."""

import io
import json
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from musterd.accounts.admin import merge_hosts
from musterd.accounts.personal_data import personal_data
from musterd.accounts.users import erase_account
from musterd.clock import DAY
from musterd.errors import MusterdError
from musterd.host_files import clean_up, requests, rules, transfers
from musterd.importer.writer import importing
from musterd.model.transfers import HostFile, Kind, State
from musterd.scheduler import batch
from tests.support.storing_hosts import storing_fleet
from tests.support.uploads import upload_body

CONTENT = random.Random(1).randbytes(100_000)


@pytest.fixture
async def fleet(project, http, services, connection):
    async with storing_fleet(project, http, services, connection) as fleet:
        yield fleet


async def put(fleet, hosts, content=CONTENT, label="data.bin"):
    file = fleet.files.add_input(io.BytesIO(content), label)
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
    assert await states(fleet, ids[3:]) == [rules.SILENT, rules.UNFINISHED]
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


async def test_a_name_means_the_file_that_the_hosts_have(fleet):
    first, second, neither, own = await fleet.add(4)
    own.files["data.bin"] = b"under its own name"
    await put(fleet, [first, own])
    await put(fleet, [second], CONTENT + b"newer")
    await put(fleet, [second], b"no label", "not \udcff text\n")
    await fleet.run(2)
    hosts = [second.id, neither.id]
    ids = await requests.ask_for_file(fleet.connection, Kind.DELETE, hosts, "data.bin", fleet.now)
    ids += await ask(fleet, Kind.DELETE, own, "data.bin")
    await fleet.run(2)
    assert await states(fleet, ids) == [State.DONE, rules.NOT_THERE, State.DONE]
    assert [list(host.files.values()) for host in (second, own)] == [[b"no label"], [CONTENT]]


async def test_a_watched_host_still_calls_as_often_as_is_set(project, http, services, connection):
    async with storing_fleet(project, http, services, connection, "next_rpc_delay=600") as fleet:
        [host] = await fleet.add()
        await put(fleet, [host])
        assert (await host.call()).next_rpc_delay == 600


async def test_the_backend_wakes_to_stop_watching_a_host(fleet):
    listed, busy = await fleet.add(2)
    await requests.list_files(fleet.connection, listed.id, fleet.now)
    due = clean_up.TransferTask.next_due(None)
    assert await fleet.connection.fetchval(due) == fleet.now + clean_up.KEPT
    await ask(fleet, Kind.DELETE, busy, "x")
    fleet.hosts.clear()
    await fleet.run(seconds=clean_up.KEPT + 1)
    assert await fleet.connection.fetch("SELECT host_id FROM host_storage") == [(busy.id,)]
    assert await fleet.connection.fetchval(due) > fleet.now


async def test_a_file_that_is_collected_during_the_clean_up_is_deleted(fleet, monkeypatch):
    [host] = await fleet.add()
    host.files["a"] = CONTENT
    get, _ = await ask(fleet, Kind.GET, host, "a") + await ask(fleet, Kind.GET, host, "absent")
    await host.call()

    async def collect_meanwhile(delete, keys):
        await requests.forget_file(fleet.connection, get)
        delete(keys)

    with monkeypatch.context() as patch:
        patch.setattr(clean_up, "asyncio", SimpleNamespace(to_thread=collect_meanwhile))
        await fleet.step()
    await fleet.step()
    assert fleet.stored() == []


async def test_a_users_files_and_transfers_are_shown_to_them_and_erased(fleet):
    [host] = await fleet.add()
    host.files["own"] = b"personal"
    await ask(fleet, Kind.GET, host, "own")
    await fleet.run()
    await put(fleet, [fleet.hosts.pop()])
    user = await fleet.connection.fetchval("SELECT user_id FROM host WHERE id = $1", host.id)
    text = "".join([part async for part in personal_data(lambda: nullcontext(fleet.connection), user)])
    [shown] = json.loads(text)["hosts"]
    assert [len(shown[key]) for key in ("storage", "files", "transfers")] == [1, 1, 2]
    await erase_account(fleet.connection, user, fleet.now)
    await fleet.run(2, seconds=2 * DAY)
    for table in ("host_storage", "host_file", "host_transfer"):
        assert await fleet.connection.fetch(f"TABLE {table}") == []
    assert fleet.stored() == []


async def test_transfers_follow_a_merged_host(fleet):
    [old] = await fleet.add()
    [new] = await fleet.add(key=old.host.request.authenticator)
    ids = await put(fleet, [old])
    await merge_hosts(fleet.connection, fleet.hosts.pop(0).id, new.id)
    await fleet.run(2)
    assert (await states(fleet, ids), list(new.files.values())) == ([State.DONE], [CONTENT])


async def test_an_import_does_not_erase_files_for_hosts(connection):
    await transfers.add_transfers(connection, [transfers.NewTransfer(1, Kind.GET, "a")], 0)
    with pytest.raises(MusterdError, match="files for hosts"):
        async with importing(connection, 0, whole=True):
            pass
