"""`create-work` makes the same jobs on the project's machine and with --server."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.jobs.test_create_work import INPUT, MD5, OUTPUT


@pytest.fixture
def pipe(local, project, app, monkeypatch):
    """Writes the files, with one template on each machine. It is called with the standard input."""
    for path, text in {
        project.folder / "templates/app_in": INPUT,
        Path("templates/app_out"): OUTPUT,
        Path("table"): "t" * 100_000,
        Path("data/one"): "1",
    }.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    Path("lines").touch()
    with open("lines") as file:
        monkeypatch.setattr("sys.stdin", file)
        yield lambda text: (Path("lines").write_text(text), file.seek(0))


async def test_both_store_the_same_jobs(local, remote, pipe, stored_jobs):
    flags = "create-work", "--appname", "app", "--batch", 7, "--priority", 3
    for run, name in (local, "x"), (remote, "y"):
        await run(*flags, "--wu_name", name, "--command_line", "-a 1", "data/one", "far")
        pipe("data/one far\n\n--wrong\nabsent far\n--command_line 2 data/one other\n")
        printed = await run(*flags, "--wu_name", name, "--stdin", "--continue_on_error")
        assert "Submitted 2 jobs" in printed.out
        assert (
            "skipped standard input, line 3" in printed.err and "line 4: cannot store absent" in printed.err
        )
    jobs = {
        name: replace(spec, inputs=[replace(file, name="") for file in spec.inputs])
        for name, spec in (await stored_jobs()).items()
    }
    assert [jobs[name] for name in ("x", "x_0", "x_4")] == [jobs[name] for name in ("y", "y_0", "y_4")]
    assert [file.open_name for file in jobs["y"].inputs] == ["shared/in", "table.bin", "far"]
    assert (jobs["y"].batch_number, len(jobs["y"].outputs), jobs["y_4"].args) == (7, 2, "2")


async def test_an_owner_keeps_to_their_limits_and_files(
    remote, server, project, pipe, stored_jobs, monkeypatch
):
    monkeypatch.setenv("MUSTERD_TOKEN", server.tokens["ann"])
    (project.folder / "download").mkdir(exist_ok=True)
    (project.folder / "download/staged").write_text("another owner's")
    (project.folder / "templates/small").write_text(INPUT.replace("4e15", "4e9"))
    small = "--wu_template", "templates/small"
    for words, problem in (
        (["data/one"], "fpops"),
        ([*small, "data/one", "--priority", 1], "at most 0"),
        ([*small, "data/one", "--owner", "bob"], "only as ann"),
        ([*small, "data/one", "--batch", 1], "only the operator"),
        ([*small, "data/one", "--config_dir", "."], "not both"),
        ([*small, "staged"], "on your machine"),
        (["--wu_template", "musterd.toml", "data/one"], "there is no template"),
        (["--wu_template", "templates/../musterd.toml", "data/one"], "there is no template"),
    ):
        assert problem in await remote.refused("create-work", "--appname", "app", *words, "far")
    assert (
        "workunit name: app_"
        in (await remote("create-work", "--appname", "app", *small, "data/one", "far")).out
    )
    [job] = (await stored_jobs()).values()
    assert (job.owner, job.inputs[2].name) == ("ann", f"jf_{MD5}_7")
