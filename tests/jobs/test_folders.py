"""Folders and patterns in a submission."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from musterd.client.inputs import InputSender
from tests.support.catalog import small_contents


def names_in(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return archive.getnames()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/a.csv", "data/deep/b.csv", "more/c.csv", "more/d.txt", "why?"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


@pytest.fixture
async def apps(musterd, files):
    Path("script").write_text("#!/bin/sh\n")
    Path("native").write_text("API_VERSION_8.2.1\0")
    await musterd("app", "add", "script", "script", "--output", "frame_*.png", "--output", "log")
    await musterd("app", "add", "native", "native")


async def test_each_travels_as_one_archive(apps, musterd, connection, stored_jobs):
    await musterd("submit", "script", "data/", "more/*.csv", "why?", "--name", "flags")
    Path("jobs.csv").write_text("name,input,input,input:in,input:*.txt\nrow,data/,more/,data,more/*.txt\n")
    await musterd("submit", "script", "--from", "jobs.csv", "--output", "out/")
    jobs = await stored_jobs()
    flags, row = jobs["flags_0"], jobs["row"]
    assert [file.open_name for file in flags.inputs] == [
        "data/files.musterd.tar",
        "_.csv.musterd.tar",
        "why?",
    ]
    contents = await small_contents(connection, flags.inputs[:2])
    assert list(map(names_in, contents)) == [["a.csv", "deep", "deep/b.csv"], ["c.csv"]]
    folders = [f"{name}/files.musterd.tar" for name in ("data", "more", "in")]
    assert [file.open_name for file in row.inputs] == [*folders, "_.txt.musterd.tar"]
    Path("jobs.csv").write_text("name,input\nfound,m*/d.txt\n")
    await musterd("submit", "script", "--from", "jobs.csv")
    assert [file.open_name for file in (await stored_jobs())["found"].inputs] == ["d.txt.musterd.tar"]
    assert row.inputs[0].md5 == flags.inputs[0].md5
    assert [output.archive for output in flags.outputs + row.outputs] == [True, False, True]


async def test_refusals(apps, musterd, project, connection):
    os.mkdir("loop"), os.symlink(".", "loop/loop")
    os.mkdir("odd"), os.mkfifo("odd/pipe")
    for command, message in {
        "native data": "stands for several files, which version 1.00",
        "native --output a*": "the output a* stands for several files",
        "script *.none": "*.none matches no file",
        f"script {project.folder}": "holds a project's folder",
        "script loop": "loop/loop is a link to a folder that holds it",
        "script odd": "odd/pipe is neither a file nor a folder",
        "script --output a* --output a?": "too alike",
        "script --output a.musterd.tar": "musterd unpacks",
        "script --output ../*": "relative path",
        "script --output /": "relative path",
    }.items():
        assert message in await musterd.refused("submit", *command.split()), command
    assert await connection.fetchval("SELECT count(*) FROM job") == 0


def test_the_python_client_uploads_each_once(files):
    uploads = []
    sender = InputSender(lambda file: uploads.append(file.read()) or str(len(uploads)))
    for _ in range(2):
        sent, _ = sender.send({"in": Path("data"), "*.csv": "more/*.csv"})
        assert sent == {"in/files.musterd.tar": "1", "_.csv.musterd.tar": "2"}
    assert list(map(names_in, uploads)) == [["a.csv", "deep", "deep/b.csv"], ["c.csv"]]
