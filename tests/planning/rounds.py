"""Hosts that take their time over tasks, on the test's clock."""

from msgspec.structs import replace

from musterd.clock import DAY, HOUR

AN_HOUR = 3.6e12
"""In fpops, on the tests' hosts."""
PLENTY = {"cpu_req_secs": 20 * DAY, "work_req_seconds": 20 * DAY}


async def join(crowd, count, **fields):
    return [await crowd.join(vouched=True, **fields) for _ in range(count)]


async def hand_in(crowd, host, names, seconds, answer=b"right"):
    """The host reports these tasks as having run for `seconds`."""
    times = {"final_elapsed_time": seconds, "final_cpu_time": seconds}
    await host.call(0, [replace(await crowd.upload(name, answer), **times) for name in names])


async def finish(crowd, hosts, seconds, answer=b"right", after=None):
    """The hosts report all that they hold as having run for `seconds`, and the planner hears of it."""
    await crowd.wait(after or seconds + 10)
    for host in hosts:
        await hand_in(crowd, host, host.held, seconds, answer)
    await crowd.wait()
    await crowd.wait(HOUR)


async def run(crowd, hosts, seconds, **options):
    for host in hosts:
        assert len((await host.call(1)).results) == 1
    await finish(crowd, hosts, seconds, **options)


def estimates(reply):
    """In seconds, as the client works them out."""
    return [workunit.rsc_fpops_est / reply.versions[0].flops for workunit in reply.workunits]
