from contextlib import AsyncExitStack

import pytest
from argon2 import PasswordHasher

from musterd.accounts import users
from musterd.boinc.accounts import login_hash
from musterd.community.site_files import FILE_SECONDS
from musterd.project.folder import Project
from musterd.web.page_cache import CACHE_SECONDS
from musterd.web.site import sign_in
from tests.support.site import PASSWORD, Visitor, mail_server


@pytest.fixture(autouse=True)
def quick_passwords(monkeypatch):
    monkeypatch.setattr(users, "_HASHER", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1))
    monkeypatch.setattr(sign_in, "REFUSAL_SECONDS", 0)


@pytest.fixture
async def visitor(http):
    """`visitor()` is a new browser."""
    async with AsyncExitStack() as stack:

        def new():
            stack.push_async_exit(made := Visitor(http.make_url("/")))
            return made

        yield new


@pytest.fixture
def member(visitor, connection, clock):
    """`await member("ann")` is the browser of a new user who has signed in. `account` is their account."""

    async def new(name):
        email, browser = f"{name}@example.org", visitor()
        password_hash = users.hash_password(login_hash(PASSWORD, email))
        browser.account = await users.create_account(
            connection, email, now=clock.now, name=name.title(), password_hash=password_hash
        )
        browser.key = browser.account.authenticator
        return await browser.sign_in(email)

    return new


@pytest.fixture
def configure(services, clock):
    chosen = {}

    def change(**settings):
        chosen.update(settings)
        clock.now += CACHE_SECONDS
        services.project = Project.open(services.project.folder, [f"{k}={v}" for k, v in chosen.items()])

    return change


@pytest.fixture
def site_file(project, clock):
    def write(name, content):
        (project.folder / "site").mkdir(exist_ok=True)
        (project.folder / "site" / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        clock.now += FILE_SECONDS

    return write


@pytest.fixture
async def mail(configure, http):
    async with mail_server() as server:
        configure(master_url=http.make_url("/"), **server.settings)
        yield server
