"""How long a host lets a task run."""

import pytest

from musterd.boinc.request import HostVersion
from musterd.clock import HOUR
from musterd.model.launcher import LAUNCHER_REVISION
from tests.support.catalog import PLATFORM, add_app, add_jobs


def seconds_allowed(reply):
    return reply.workunits[0].rsc_fpops_bound / reply.versions[0].flops


@pytest.mark.parametrize(
    ("fields", "seconds"), [({"fpops": 1e6, "fpops_bound": 1e8}, 180), ({"walltime": HOUR}, HOUR)]
)
async def test_the_client_times_a_program_without_the_launcher(start, db, fields, seconds):
    await add_jobs(db, await add_app(db), args="-x", **fields)
    reply = await (await (await start()).host()).call(1)
    assert seconds_allowed(reply) == pytest.approx(seconds)
    assert reply.workunits[0].command_line.strip() == "-x"


@pytest.mark.parametrize("args", ["", "-x"])
async def test_the_launcher_is_told_the_walltime(start, db, args):
    app = await add_app(db, versions=[{"launcher_revision": LAUNCHER_REVISION}])
    await add_jobs(db, app, args=args, walltime=10)
    reply = await (await (await start()).host()).call(1)
    assert reply.workunits[0].command_line.split() == ["--musterd-time-limit=10", *args.split()]
    assert seconds_allowed(reply) > HOUR


async def test_a_hosts_own_program_gets_no_word_of_the_launchers(start, db):
    app = await add_app(db, versions=[{"launcher_revision": LAUNCHER_REVISION}])
    await add_jobs(db, app, args="-x", walltime=10)
    own = HostVersion("app", 100, PLATFORM, flops=2e9)
    host = await (await start()).host(platform_name="anonymous", app_versions=(own,))
    [job] = (await host.call(1)).workunits
    assert (job.command_line.strip(), job.rsc_fpops_bound) == ("-x", 180 * 2e9)
