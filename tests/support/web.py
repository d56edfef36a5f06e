"""Plain HTTP calls to a running server."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from musterd.accounts.users import create_account
from tests.support.scheduler import Host


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def text(self):
        return self.body.decode()


async def fetch(url, token=None, *, data=None, **headers):
    """On a new connection, following no redirect. With `data` it is a POST."""
    if token:
        headers["Authorization"] = f"Bearer {token}"
    method = "GET" if data is None else "POST"
    async with aiohttp.request(method, url, data=data, headers=headers, allow_redirects=False) as response:
        return Answer(response.status, response.headers, await response.read())


async def new_host(server, connection, email, name="", **info):
    """A host of a new user. `info` changes its HostInfo."""

    async def post(body):
        return (await fetch(f"{server.url}cgi", data=body)).body

    account = await create_account(connection, email, now=time.time(), name=name, vouched=True)
    return Host(post, account.authenticator, info)


async def eventually(condition, seconds=60):
    """Returns the first true value of an async condition."""
    async with asyncio.timeout(seconds):
        while not (value := await condition()):
            await asyncio.sleep(0.1)
    return value


async def scrape(server, token):
    """By name, followed by the values of the labels."""
    answer = await fetch(f"{server.url}metrics", token)
    assert answer.status == 200, answer.text
    return {
        " ".join((sample.name.removeprefix("musterd_"), *sample.labels.values())): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }
