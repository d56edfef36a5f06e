"""Short runs of the harness. benchmarks/faults.py makes the long one."""

import pytest

from tests.faults.harness import DISK_FAULT, run_faults, small_file_system


async def test_nothing_is_lost_to_kills_cuts_or_the_clock(tmp_path):
    outcome = await run_faults(tmp_path, 12, seed=1, hosts=8, only="kill|cut|silence|clock|stop the worker")
    assert len(outcome.faults) == 12
    assert len(outcome.history.acked) > 200
    assert outcome.problems == {}, outcome.log


async def test_a_full_disk_only_puts_uploads_off(tmp_path):
    with small_file_system(tmp_path, 1) as mounted:
        if not mounted:
            pytest.skip("this user may not mount a tmpfs")
    outcome = await run_faults(tmp_path, 1, seed=1, hosts=8, only=DISK_FAULT)
    assert "No space left on device" in outcome.log
    assert outcome.problems == {}, outcome.log


async def test_a_reply_before_its_commit_is_caught(tmp_path):
    outcome = await run_faults(tmp_path, 8, seed=1, hosts=8, only="before a write", reply_early=True)
    # The dropped report shows as missing, or as a task that the server thinks lost and sends again.
    symptoms = {"an acknowledged result is not stored", "an acknowledged task was sent again"}
    assert symptoms & outcome.problems.keys(), outcome.problems
