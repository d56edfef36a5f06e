from musterd.results.available_hosts import _read_fleet
from tests.support.catalog import add_app


async def test_only_a_large_project_caches_its_fleet(connection, backend):
    key, now = ((await add_app(connection)).id, None, None), backend.now

    async def users(at):
        return len((await _read_fleet(connection, key, at)).hosts)

    await backend.add_hosts(1)
    assert await users(now) == 1
    await connection.execute("SELECT setval(pg_get_serial_sequence('host', 'id'), 10000)")
    await backend.add_hosts(1)
    assert await users(now) == 2
    await backend.add_hosts(1)
    assert [await users(now + 0.5), await users(now + 600)] == [2, 3]
