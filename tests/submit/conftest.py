import asyncio

import msgspec
import pytest
import typer.main
from msgspec.structs import replace

from musterd import cli as root
from musterd.errors import MusterdError
from musterd.model.jobs import InputFile, JobSpec
from tests.support.backend import Backend


class QuickCli:
    """Runs commands in this process, which spares the tests a start of Python for each."""

    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys

    async def __call__(self, *arguments):
        self._capsys.readouterr()
        words = ["-C", str(self.folder), *map(str, arguments)]
        await asyncio.to_thread(typer.main.get_command(root._app).main, words, standalone_mode=False)
        return self._capsys.readouterr()

    async def json(self, *arguments):
        return msgspec.json.decode((await self(*arguments, "--json")).out)

    async def refused(self, *arguments):
        with pytest.raises(MusterdError) as refusal:
            await self(*arguments)
        return str(refusal.value)


@pytest.fixture
def musterd(project, capsys, tmp_path, monkeypatch):
    """The current folder is the test's own."""
    monkeypatch.chdir(tmp_path)
    return QuickCli(project.folder, capsys)


@pytest.fixture
def stored_jobs(connection):
    """Each job's name, and its spec with its own arguments and inputs in it."""

    async def read():
        rows = await connection.fetch(
            "SELECT name, args, inputs, definition FROM job JOIN job_spec s ON s.id = spec_id ORDER BY job.id"
        )
        jobs = {}
        for row in rows:
            spec = msgspec.json.decode(row["definition"], type=JobSpec)
            inputs = spec.inputs + msgspec.json.decode(row["inputs"] or "[]", type=tuple[InputFile, ...])
            jobs[row["name"]] = replace(spec, args=row["args"] or spec.args, inputs=inputs)
        return jobs

    return read


@pytest.fixture
async def backend(project, pool):
    async with Backend(project, pool) as backend:
        yield backend
