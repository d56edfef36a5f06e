import aiohttp
import pytest


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:
        yield session


@pytest.fixture
def poster(http):
    """`poster(url)` is an async function from a body to the answer's."""

    def make(url):
        async def post(body):
            async with http.post(url, data=body) as response:
                assert response.status == 200
                return await response.read()

        return post

    return make
