"""Small outputs are judged by their digests as their reports are applied, just as a validator would."""

import gzip
import hashlib

import pytest

from musterd.model.jobs import OutputFile
from musterd.model.launcher import STATUS_FILE
from musterd.model.result_options import Handling
from musterd.model.tasks import Verdict
from musterd.validation.report_task import ReportTask
from tests.support.catalog import add_app, add_jobs
from tests.support.uploads import LARGE

OUT, LOG = OutputFile(open_name="out"), OutputFile(open_name="log", no_validate=True)
EXTRA, PACKED = OutputFile(open_name="extra", optional=True), OutputFile(open_name="out", gzip_when_done=True)
STATUS = OutputFile(open_name=STATUS_FILE)
VALID, INVALID, UNSURE = Verdict.VALID, Verdict.INVALID, Verdict.INCONCLUSIVE
# Wang and Yu's two messages with one MD5.
ONE = bytes.fromhex(
    "d131dd02c5e6eec4693d9a0698aff95c2fcab58712467eab4004583eb8fb7f8955ad340609f4b30283e488832571415a"
    "085125e8f7cdc99fd91dbdf280373c5bd8823e3156348f5bae6dacd436c919c6dd53e2b487da03fd02396306d248cda0"
    "e99f33420f577ee8ce54b67080a80d1ec69821bcb6a8839396f9652b6ff72a70"
)
TWIN = bytes(byte ^ 0x80 * (position % 64 in (19, 45, 59)) for position, byte in enumerate(ONE))

CASES = {
    # The validator, the outputs, what each host uploads, the verdicts, and whether digests are enough.
    "alone": ("bytewise", [OUT], [[b"1"]], [VALID], True),
    "equal": ("bytewise", [OUT], [[b"1"], [b"1"]], [VALID, VALID], True),
    "outvoted": ("bytewise", [OUT], [[b"1"], [b"2"], [b"2"]], [INVALID, VALID, VALID], True),
    "one MD5": ("bytewise", [OUT], [[ONE], [TWIN]], [UNSURE, UNSURE], True),
    "ignored": ("bytewise", [OUT, LOG], [[b"1", b"a"], [b"1", b"b"]], [VALID, VALID], True),
    "optional": ("bytewise", [OUT, EXTRA], [[b"1"], [b"1", b""]], [UNSURE, UNSURE], True),
    "any": ("any", [OUT], [[b"1"], [b"2"]], [VALID, VALID], True),
    "same numbers": ("numeric", [OUT], [[b"1"], [b"1"]], [VALID, VALID], True),
    "succeeded": ("bytewise", [OUT, STATUS], [[b"1", b"exit 0\n"]], [VALID], True),
    "failed": ("bytewise", [OUT, STATUS], [[b"1", b"exit 1\n"]], [Verdict.NONE], False),
    "close numbers": ("numeric", [OUT], [[b"1"], [b"1.0"]], [VALID, VALID], False),
    "packed": ("bytewise", [PACKED], [[gzip.compress(b"1", mtime=n)] for n in (1, 2)], [VALID, VALID], False),
    "missing": ("bytewise", [OUT, LOG], [[b"1"]], [INVALID], False),
    "large": ("bytewise", [OUT], [[LARGE], [b"1"], [b"1"]], [INVALID, VALID, VALID], False),
}


@pytest.mark.parametrize("together", [False, True], ids=["in turn", "together"])
async def test_verdicts(backend, connection, together):
    assert ONE != TWIN and hashlib.md5(ONE).digest() == hashlib.md5(TWIN).digest()
    hosts = await backend.add_hosts(3)
    for number, (case, (validator, outputs, uploads, verdicts, by_digest)) in enumerate(CASES.items()):
        app = await add_app(
            connection, f"a{number}", outputs=tuple(outputs), handling=Handling(validator=validator)
        )
        [job] = await add_jobs(connection, app, quorum=min(len(uploads), 2), replicas=len(uploads))
        tasks = [await backend.send(job, host) for host in hosts[: len(uploads)]]
        for task, contents in zip(tasks, uploads, strict=True):
            await backend.report(task, *contents)
            if not together:
                await backend.step(ReportTask)
        await backend.step(ReportTask)
        assert (Verdict.PENDING not in await backend.verdicts(job)) == by_digest, case
        await backend.settle()
        assert await backend.verdicts(job) == verdicts, case
    assert await backend.violations() == []


@pytest.mark.parametrize("second", [ONE, TWIN], ids=["first", "second"])
async def test_of_two_uploads_with_one_md5_the_compared_one_is_delivered(
    backend, connection, musterd, tmp_path, second
):
    [job] = await add_jobs(connection, await add_app(connection, outputs=(OUT,)), quorum=2, name="j")
    cheat, honest = await backend.add_hosts(2)
    task = await backend.send(job, cheat)
    await backend.upload(task, 0, ONE)
    await backend.report(task, TWIN)
    await backend.run(job, honest, second)
    await musterd("fetch", tmp_path / "here")
    assert [path.read_bytes() for path in tmp_path.glob("here/*/out")] == [TWIN] * (second == TWIN)
