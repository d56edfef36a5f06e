import pytest

from tests.support.volunteers import open_volunteers


@pytest.fixture
async def crowd(project, pool, connection):
    async with open_volunteers(project, pool, connection) as crowd:
        yield crowd
