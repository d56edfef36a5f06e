"""Outputs that are folders or patterns, from a host's upload to the user's folder."""

import hashlib
import io
import json
import tarfile

import pytest

from musterd.client.batch import Result
from musterd.model import archives
from musterd.model.jobs import OutputFile
from musterd.model.result_options import Handling
from musterd.model.tasks import Ending, Verdict
from musterd.model.views import EndedJob, Output
from tests.support.catalog import add_app, add_jobs

FRAMES = archives.as_output(OutputFile(open_name="out/*.txt"))
CODE = """
import json
from pathlib import Path

def assimilate(result):
    texts = {name: Path(path).read_text() for name, path in result.files.items()}
    Path("taken").write_text(json.dumps(texts))
"""


def packed(*members, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size, header.type = len(content), kind
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"text", "is not a whole archive"),
        (packed(("out/a.txt", b"x" * 5000))[:2000], "is not a whole archive"),
        (packed(("out/../../a.txt", b"")), "no plain file"),
        (packed(("/out/a.txt", b"")), "no plain file"),
        (packed(("out/a.txt", b""), kind=tarfile.SYMTYPE), "no plain file"),
        (packed(("out/" + "a" * 300 + ".txt", b"")), "no plain file"),
        (packed(("stdout", b"")), "does not match"),
        (packed(("out/.a.txt", b"")), "does not match"),
        (packed(*((f"out/{n}.txt{'/a' * 490}", b"") for n in range(210))), "more than 100000 folders"),
        (packed(("out/a.txt", b"1"), ("out/a.txt", b"2")), "comes twice"),
        (packed(("out/a.txt", b""), ("out/a.txt/b/c", b"")), "both a file and a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_strangers_archive_holds_only_what_was_asked_for(content, fault, tmp_path):
    (tmp_path / "archive").write_bytes(content)
    with pytest.raises(archives.BadArchive, match=fault):
        archives.Delivery().add_archive(tmp_path / "archive", FRAMES.open_name)


@pytest.mark.parametrize(
    ("member", "fault"),
    [("out/a.txt", "differs from that of another output"), ("out/a.txt/b", "both a file and a folder")],
)
async def test_an_archive_cannot_hide_another_output(backend, connection, member, fault):
    outputs = (OutputFile(open_name="out/a.txt"), FRAMES)
    [job] = await add_jobs(connection, await add_app(connection), outputs=outputs, quorum=1)
    [host] = await backend.add_hosts(1)
    await backend.run(job, host, b"wrong", packed((member, b"right")))
    assert await backend.verdicts(job) == [Verdict.INVALID]
    assert fault in (await backend.tasks(job))[0]["remark"]


async def test_fetch_unpacks_the_valid_archive(backend, connection, musterd, tmp_path):
    outputs = (FRAMES, OutputFile(open_name="out/a.txt"))
    [job] = await add_jobs(connection, await add_app(connection), outputs=outputs, quorum=1, name="j")
    files = {"out/a.txt": b"a", f"out/{'é' * 80}.txt": b"b" * 70_000, "out/c.txt/d": b""}
    bad, good = await backend.add_hosts(2)
    await backend.run(job, bad, packed(("other", b"")), b"a")
    await backend.run(job, good, packed(*files.items()), b"a")
    assert await backend.verdicts(job) == [Verdict.INVALID, Verdict.VALID]
    assert "its output out/*.txt holds 'other'" in (await backend.tasks(job))[0]["remark"]
    for copied in (3, 0):
        assert (await musterd.json("fetch", "results"))["copied"] == copied
    folder = tmp_path / "results" / "j_0"
    found = (path for path in (tmp_path / "results").rglob("*") if path.is_file())
    assert {str(path.relative_to(folder)): path.read_bytes() for path in found} == files
    (folder / "out/c.txt/d").write_text("mine")
    assert "out/c.txt/d" in await musterd.refused("fetch", "results")


async def test_validators_and_assimilators_see_its_files(backend, connection, project):
    (project.folder / "science.py").write_text(CODE)
    app = await add_app(connection, handling=Handling(validator="numeric", assimilator="science:assimilate"))
    [job] = await add_jobs(connection, app, outputs=(FRAMES,), quorum=2)
    texts = (b"1.0", b"2.0", b"1.00000000000001")
    for host, text in zip(await backend.add_hosts(3), texts, strict=True):
        await backend.run(job, host, packed(("out/a.txt", text)))
    assert await backend.ending(job) == Ending.DONE
    assert await backend.verdicts(job) == [Verdict.VALID, Verdict.INVALID, Verdict.VALID]
    assert float(json.loads((project.folder / "taken").read_text())["out/a.txt"]) == pytest.approx(1)
    assert not list(project.files_folder.rglob("a.txt"))


def test_the_python_client_reads_and_saves_its_files(tmp_path):
    contents = {"out.musterd.tar": packed(("out/a", b"1"), ("out/b/c", b"2")), "log": b"3"}
    outputs = [
        Output(name, len(each), each, hashlib.md5(each).hexdigest()) for name, each in contents.items()
    ]
    job = EndedJob(position=1, id=1, name="j", args="", state="done", reason="", outputs=outputs)
    assert Result(None, job).read_files() == {"out/a": b"1", "out/b/c": b"2", "log": b"3"}
    Result(None, job).save(tmp_path)
    assert (tmp_path / "j/out/b/c").read_bytes() == b"2"
