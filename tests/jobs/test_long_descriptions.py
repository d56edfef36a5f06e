"""What submission takes is sent whole, however long."""

from pathlib import Path

from tests.support.catalog import PLATFORM
from tests.support.scheduler import open_site


def write_files(folder, count):
    Path(folder).mkdir()
    paths = [Path(folder, f"{folder}_{index:03}.dat") for index in range(count)]
    for path in paths:
        path.write_text(path.name)
    return paths


async def test_a_version_of_200_files_and_a_job_of_100_kb_are_sent_whole(musterd, project):
    parts, inputs, args = write_files("part", 200), write_files("input", 200), "--data " + "a&b" * 12_000
    Path("part/version.xml").write_text(
        f"<file><physical_name>{parts[0].name}</physical_name><main_program/></file>"
    )
    await musterd("app", "add", "long", "part", "--platform", PLATFORM)
    await musterd("submit", "long", *inputs, "--args", args)
    async with open_site(project) as site:
        host = await site.host()
        reply = await host.call(1)
    [version], [job] = reply.versions, reply.workunits
    assert [file.open_name for file in version.files] == [path.name for path in parts]
    assert [file.open_name for file in job.files] == [path.name for path in inputs]
    assert job.command_line == args
    assert {file.name for file in reply.files} == {file.file_name for file in version.files + job.files}
    assert host.text.index(b"</workunit>") - host.text.index(b"<workunit>") > 100_000


async def test_a_longer_one_is_refused(musterd):
    parts = write_files("part", 260)
    extras = [word for path in parts[1:] for word in ("--file", path)]
    assert "description of this version" in await musterd.refused("app", "add", "long", parts[0], *extras)
    await musterd("app", "add", "long", parts[0])
    assert "description of this job" in await musterd.refused(
        "submit", "long", *parts[1:130], "--args", "&" * 30_000
    )
