"""Short runs of the harness. benchmarks/faults.py makes the long one."""

import pytest

from tests.faults.disk import Disk
from tests.faults.harness import DISK_FAULT, run_faults


def require_own_disk(folder):
    (folder / "trial").mkdir()
    with Disk(folder / "trial", 16) as disk:
        if not disk.is_mounted:
            pytest.skip("this user may not mount a file system")


async def test_nothing_is_lost_to_kills_cuts_or_the_clock(tmp_path):
    outcome = await run_faults(
        tmp_path, 12, seed=1, hosts=8, only="kill|a link|silence|clock|stop the worker"
    )
    assert len(outcome.faults) == 12
    assert len(outcome.history.acked) > 200 and outcome.delivered_bytes > 200_000
    assert outcome.problems == {}, outcome.log


async def test_a_full_disk_only_puts_uploads_off(tmp_path):
    require_own_disk(tmp_path)
    outcome = await run_faults(tmp_path, 1, seed=1, hosts=8, only=DISK_FAULT)
    assert "No space left on device" in outcome.log
    assert outcome.problems == {}, outcome.log


async def test_a_reply_before_its_commit_is_caught(tmp_path):
    outcome = await run_faults(tmp_path, 8, seed=1, hosts=8, only="before a write", reply_early=True)
    # The dropped report shows as missing, or as a task that the server thinks lost and sends again.
    symptoms = {"an acknowledged result is not stored", "an acknowledged task was sent again"}
    assert symptoms & outcome.problems.keys(), outcome.problems
