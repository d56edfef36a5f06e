"""Puts apps and jobs in a test's database."""

import hashlib

from musterd.apps import catalog
from musterd.files.small_inputs import read_contents
from musterd.jobs import submit
from musterd.model.apps import App, AppVersion
from musterd.model.jobs import InputFile, JobSpec

PLATFORM = "x86_64-pc-linux-gnu"


def input_file(name, content=b"", **fields):
    """Describes a file without storing it."""
    fields.setdefault("open_name", name)
    return InputFile(name=name, nbytes=len(content), md5=hashlib.md5(content).hexdigest(), **fields)


async def small_contents(connection, files):
    """What the database holds of each of these inputs, or None."""
    found = dict(await read_contents(connection, [file.name for file in files]))
    return [found.get(file.name) for file in files]


async def add_version(connection, app, **fields):
    """Takes AppVersion's fields. The default program cannot be downloaded."""
    program = input_file(f"{app.name}_program", executable=True, main_program=True, signature="00\n.\n")
    defaults = {"platform": PLATFORM, "version_num": 100, "files": (program,)}
    return await catalog.add_version(connection, AppVersion(app_id=app.id, **defaults | fields))


async def add_app(connection, name="app", versions=({},), **fields):
    """Takes App's fields, and for each version a dict of AppVersion's."""
    app = await catalog.add_app(connection, App(name=name, **fields))
    for version in versions:
        await add_version(connection, app, **version)
    return app


async def add_jobs(connection, app, count=1, *, name="", priority=0, now=0.0, **fields):
    """Submits one batch, with JobSpec's fields, and returns its jobs' ids."""
    defaults = {"outputs": app.outputs, "replicas": fields.get("quorum", 1)}
    spec = JobSpec(app_id=app.id, **defaults | fields)
    batch = await submit.submit(connection, spec, submit.copies(count), now=now, name=name, priority=priority)
    rows = await connection.fetch("SELECT id FROM job WHERE batch_id = $1 ORDER BY id", batch.id)
    return [row["id"] for row in rows]
