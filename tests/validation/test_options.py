"""musterd app results"""

from musterd.model.jobs import OutputFile
from tests.support.catalog import add_app, add_jobs


async def test_options_are_checked_stored_and_used(cli, project, connection, backend):
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    (project.folder / "mine.py").write_text("def judge(result, other):\n    return 1 / 0\n")
    for flags, cause in (
        (["--validator", "bitwise"], "bytewise, numeric, any"),
        (["--validator", "mine:jugde"], "no attribute 'jugde'"),
        (["--assimilate-script", "absent files"], "no executable 'absent'"),
        (["--validator", "any", "--tolerance", "0.1"], "--tolerance goes with --validator numeric"),
    ):
        assert cause in cli.refused("app", "results", "app", "--accelerate", *flags)
    options = cli.json("app", "results", "app", "--validator", "mine:judge")
    assert (options["validator"], options["accelerate"]) == ("mine:judge", False)

    [job] = await add_jobs(connection, app)
    await backend.run(job, *await backend.add_hosts(1), b"42")
    for command in ("status", "jobs"):
        assert "ZeroDivisionError" in cli(command).stdout
    assert "numeric" in cli("app", "results", "app", "--tolerance", "0.1").stdout
    await backend.settle()
    assert await backend.ending(job)
