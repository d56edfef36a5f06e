"""Each limit on what a command may be given, at its value and just past it, with capped memory."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from musterd.accounts.users import create_account
from musterd.db.connections import connect
from musterd.errors import MusterdError
from musterd.jobs import submit
from musterd.synthetic import swf
from tests.support.catalog import add_app, add_jobs
from tests.support.postgres import run_apart

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="capping memory needs Linux")

KB, MB = 2**10, 2**20
TABLES = ("app", "app_version", "batch", "job", "open_job", "queue", "account", "trickle_down")
STATE = "SELECT " + ", ".join(f"(SELECT md5(string_agg(t::text, '')) FROM {name} t)" for name in TABLES)


class File(NamedTuple):
    """Stands for its path, in the project's folder. It is a command's argument unless found by its name."""

    name: str
    text: str
    is_argument: bool = True


def padded(name, size, text="", *, is_argument=True):
    return File(name, text.ljust(size), is_argument)


def jobs(*entries):
    return ["submit", "app", "--from", File("jobs.jsonl", "\n".join(map(json.dumps, entries)))]


def with_inputs(names):
    return [*jobs({"inputs": dict.fromkeys(names, "input")}), File("input", "data", False)]


def with_file(name, size, text=""):
    return [*SIMULATE, padded(name, size, text, is_argument=False)]


def with_program_files(count):
    files = [word for n in range(count) for word in ("--file", File(f"part{n}", ""))]
    return ["app", "add", "parts", PROGRAM, *files]


PROGRAM = File("program", "#!/bin/sh\n")
SIMULATE = ["simulate", "--hosts", 1, "--days", 0.01]
LOADTEST = ["loadtest", "http://127.0.0.1:1/"]
TEMPLATE = "<input_template><workunit></workunit></input_template>"
TRACE_ROW = "1 0 0 10 1 -1 -1 1 10 -1 1 1 1 1 1 1 -1 -1"

# name: (a value that is taken, the least that is refused, the command for a value, words of the refusal)
# The first is None where the command would then run for long, or needs a server.
LIMITS = {
    "jobs in a batch": (None, 10**7 + 1, lambda n: ["submit", "app", "--count", n], "1 and 10,000,000"),
    "job name": (191, 192, lambda n: jobs({"name": "j" * n}), "the limit is 191"),
    "batch name": (100, 101, lambda n: ["submit", "app", "--name", "b" * n], "the limit is 100"),
    "owner": (100, 101, lambda n: ["submit", "app", "--owner", "o" * n], "the limit is 100"),
    "queue name": (100, 101, lambda n: ["queue", "add", "q" * n], "the limit is 100"),
    "app name": (64, 65, lambda n: ["app", "add", "a" * n, PROGRAM], "the limit is 64"),
    "open name": (200, 201, lambda n: with_inputs(["f" * n]), "at most 200 bytes"),
    "argument bytes": (65_536, 65_537, lambda n: jobs({"args": "x" * n}), "in an input file"),
    "argument words": (90, 91, lambda n: ["submit", "app", "--args", "x " * n], "in an input file"),
    "inputs": (340, 400, lambda n: with_inputs(map(str, range(n))), "into an archive"),
    "files of a version": (None, 250, with_program_files, "into an archive"),
    "tasks": (1000, 1001, lambda n: ["submit", "app", "--max-tasks", n], "and 1,000"),
    "replicas": (1000, 1001, lambda n: ["submit", "app", "--replicas", n], "replicas must be"),
    "size class": (9, 10, lambda n: ["submit", "app", "--size-class", n], "and 9"),
    "JSON line": (10**6, 10**6 + 1, lambda n: [*jobs()[:-1], padded("list", n, "{}")], "at most 1000000"),
    "CSV line": (
        10**6, 10**6 + 1,
        lambda n: [*jobs()[:-1], File("list", "args,notes\n" + "1,".ljust(n, "x"))], "at most 1000000",
    ),
    "template": (
        10**6, 10**6 + 1,
        lambda n: ["create-work", "--appname", "app", "--wu_template", padded("in", n, TEMPLATE)], "shorten",
    ),
    "preferences": (
        64 * KB, 64 * KB + 1,
        lambda n: ["preferences", "set", 1, padded("p.xml", n, "<project_preferences/>")], "shorten",
    ),
    "trickle": (None, 64 * KB + 1, lambda n: ["trickle", "send", "t_0", "x" * n], "shorten"),
    "settings": (MB, MB + 1, lambda n: with_file("musterd.toml", n), "shorten"),
    "plan classes": (
        None, 4 * MB + 1,
        lambda n: ["serve", "--port", 0, padded("plan_class_spec.xml", n, is_argument=False)], "shorten",
    ),
    "PBS file": (16 * MB, 16 * MB + 1, lambda n: with_file("holidays", n), "shorten"),
    "slots": (None, 10**6 + 1, lambda n: ["serve", "--set", f"shmem_work_items={n}"], "<= 1000000"),
    "size classes": (10, 11, lambda n: [*SIMULATE, "--set", f"size_classes={n}"], "<= 10"),
    "fleet": (MB, MB + 1, lambda n: [*SIMULATE, "--fleet", padded("f.toml", n, "[[group]]")], "shorten"),
    "vanish": (
        0.9, 0.91, lambda n: [*SIMULATE, "--fleet", File("f.toml", f"[[group]]\nvanish = {n}")], "<= 0.9",
    ),
    "simulated jobs": (
        None, 5_000_001,
        lambda n: [*SIMULATE, "--work", File("w.toml", f'[[batch]]\napp = "a"\njobs = {n}')], "5000000",
    ),
    "columns": (None, 33, lambda n: [*SIMULATE, "--compare", "workers=" + ",".join("1" * n)], "limit is 32"),
    "trace line": (
        65_536, 65_537,
        lambda n: ["simulate", "--cpus", 1, "--swf", padded("t.swf", n, TRACE_ROW)], "65,536 characters",
    ),
    "load hosts": (None, 10**7 + 1, lambda n: [*LOADTEST, "--hosts", n], "equal to 10000000"),
    "key file": (None, 64 * MB + 1, lambda n: [*LOADTEST, "--key-file", padded("keys.txt", n)], "shorten"),
}  # fmt: skip


@pytest.fixture(scope="module")
def musterd(module_project):
    async def prepare():
        async with connect(module_project) as connection:
            await add_app(connection)
            await create_account(connection, "a@example.org", now=0)

    run_apart(prepare())
    folder = module_project.folder
    settings = (folder / "musterd.toml").read_text()

    def run(words):
        files = [word for word in words if isinstance(word, File)]
        for file in files:
            (folder / file.name).write_text(file.text)
        arguments = [w.name if isinstance(w, File) else str(w) for w in words if getattr(w, "is_argument", 1)]
        print(json.dumps(arguments), file=process.stdin, flush=True)
        answer = process.stdout.readline()
        for file in files:
            (folder / file.name).unlink()
        (folder / "musterd.toml").write_text(settings)
        return json.loads(answer)

    command = [sys.executable, Path(__file__).with_name("capped_cli.py")]
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield run


@pytest.fixture
async def database(module_project):
    async with connect(module_project) as connection:
        yield connection


@pytest.mark.parametrize("name", LIMITS)
async def test_a_limit(musterd, module_project, database, name):
    taken, refused, command, words = LIMITS[name]
    before = await database.fetchrow(STATE)
    status, errors = musterd(command(refused))
    assert status and words in errors and len(errors) < 500
    assert await database.fetchrow(STATE) == before
    known_to_retention = {row["name"] for row in await database.fetch("SELECT name FROM input_file")}
    assert {path.name for path in module_project.files_folder.glob("download/*/*")} <= known_to_retention
    if taken:
        status, errors = musterd(command(taken))
        assert not status, errors


@pytest.mark.parametrize(
    "command",
    [
        ["submit", "app", "--from"],
        ["create-work", "--appname", "app", "--wu_template"],
        ["preferences", "set", 1],
        [*SIMULATE, "--work"],
        ["simulate", "--cpus", 1, "--swf"],
        [*LOADTEST, "--key-file"],
    ],
    ids=lambda command: str(command[-1]),
)
def test_a_file_without_end_is_not_read_whole(musterd, command):
    """Like a pipe, it has no size to ask for."""
    status, errors = musterd([*command, "/dev/zero"])
    assert status == 1 and "/dev/zero" in errors


async def test_queues(musterd, database):
    await database.execute(
        "INSERT INTO queue (name) SELECT 'q' || n FROM generate_series((SELECT count(*) FROM queue), 9998) n"
    )
    try:
        assert not musterd(["queue", "add", "last"])[0]
        assert "at most 10,000 queues; use one of them" in musterd(["queue", "add", "more"])[1]
        assert await database.fetchval("SELECT count(*) FROM queue") == 10_000
    finally:
        await database.execute("DELETE FROM queue WHERE name <> 'default'")


async def test_listed_jobs_past_a_lowered_limit(database, monkeypatch):
    """A list has no count to refuse at once, so the chunks that were written must be undone."""
    app, listed = await add_app(database, "listed"), submit.copies(5001)
    before = await database.fetchrow(STATE)
    monkeypatch.setattr(submit, "MAX_JOBS", 5000)
    monkeypatch.setattr(submit, "copies", lambda count: listed)
    with pytest.raises(MusterdError, match="at most 5,000 jobs; split it"):
        await add_jobs(database, app)
    assert await database.fetchrow(STATE) == before


def test_a_trace_past_a_lowered_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(swf, "MAX_JOBS", 2)
    (trace := tmp_path / "trace").write_text(f"{TRACE_ROW}\n" * 2 + "; the end")
    assert len(swf.read_trace(trace).jobs) == 2
    trace.write_text(f"{TRACE_ROW}\n" * 3)
    with pytest.raises(MusterdError, match="trace:3: a trace has up to 2 jobs; split it"):
        swf.read_trace(trace)
