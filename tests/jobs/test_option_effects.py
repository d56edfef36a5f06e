"""An option either takes effect or is refused."""

from pathlib import Path

import pytest

from musterd.apps.catalog import load_apps
from musterd.clock import DAY


@pytest.fixture
async def apps(musterd):
    Path("script").write_text("#!/bin/sh\n")
    Path("native").write_text("API_VERSION_8.2.1\0")
    await musterd("app", "add", "script", "script", "--max-output", "5000")
    await musterd("app", "add", "native", "native", "--platform", "windows_x86_64")
    await musterd("queue", "add", "c", "--cluster")


async def test_an_option_without_effect_is_refused(apps, musterd, connection):
    Path("shared.csv").write_text("name\na\n")
    Path("own.csv").write_text("name,sticky\na,x*\n")
    Path("musterd_stdout").touch()
    for command, message in {
        "submit script --queue c --max-errors 3": "max_errors has no effect in the cluster queue",
        "submit script --queue c --bandwidth 1MB": "bandwidth has no effect",
        "submit script --queue c --keywords 4": "keywords has no effect",
        "submit script --queue c --size-class 0": "size_class has no effect",
        "submit script --broadcast --quorum 2": "quorum has no effect on a broadcast",
        "submit script --broadcast --max-tasks 5": "max_tasks has no effect on a broadcast",
        "submit script --target host:1 --size-class 1": "size_class has no effect on a job with a target",
        "submit script --queue c --walltime 2h --deadline 1h": "deadline is shorter than the walltime",
        "submit native --walltime 10s": "not before 180 s; give a longer walltime",
        "submit script --from shared.csv --sticky x*": "x* matches no input of the batch",
        "submit script --from own.csv": "line 2: sticky x* matches no input of this job's own",
        "submit script musterd_stdout": "the launcher uses the file name",
        "submit script --output musterd_status": "the launcher uses the file name",
        "submit native --args 'a'": "runs on Windows, which would change 'a'",
        'create-work --appname native --command_line a="b"': "runs on Windows",
        "create-work --appname script --queue c --max_error_results 1": "max_errors has no effect",
        "app add native native --checkpoint state": "--checkpoint is for ordinary programs",
        "app add script script --checkpoint ../state": "cannot open a file as '../state'",
        "app add native native --env A=1": "--env is for ordinary programs",
        "app add native native --output frame_*": "stands for several files",
        "app set native --output frames/": "stands for several files",
        "app set script --no-outputs --output x": "not both",
    }.items():
        assert message in await musterd.refused(*command.split()), command
    assert await connection.fetchval("SELECT count(*) FROM job") == 0


async def test_only_a_default_deadline_follows_the_walltime(apps, musterd, stored_jobs):
    await musterd("submit", "script", "--queue", "c", "--walltime", "5d", "--deadline", "6d")
    await musterd("submit", "native", "--walltime", "5d")
    assert [job.deadline for job in (await stored_jobs()).values()] == [6 * DAY, 10 * DAY]


async def test_the_limit_on_outputs_holds_for_those_named_later(apps, musterd, connection, stored_jobs):
    await musterd("app", "set", "script", "--output", "a")
    await musterd("submit", "script", "--output", "b")
    [job] = (await stored_jobs()).values()
    assert [output.max_nbytes for output in (await load_apps(connection))[0].outputs + job.outputs] == [
        5000
    ] * 2
