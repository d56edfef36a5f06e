import pytest

from tests.support.backend import Backend


@pytest.fixture
async def backend(project, pool):
    async with Backend(project, pool) as backend:
        yield backend
