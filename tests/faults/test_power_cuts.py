"""What a call has stored outlasts a power cut, and the harness notices when it does not."""

import io
import os

import pytest

from musterd.files.store import FileStore, OutputKey
from musterd.fsync import write_new
from tests.faults.disk import Disk
from tests.faults.harness import POWER_FAULT, run_faults
from tests.faults.syncs import CAN_RECORD, SYNCS, SyncRecord
from tests.support.uploads import staged_file

pytestmark = pytest.mark.skipif(not CAN_RECORD, reason="the record of syncs needs /proc")

OUTPUT = OutputKey(1, 0, 0)
CONTENT = b"content"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def record(root, tmp_path):
    return SyncRecord(root, tmp_path / "notes")


def holds(files, file):
    return files.path(file).exists() and files.path(file).read_bytes() == CONTENT


@pytest.mark.parametrize("without", [None, *SYNCS])
def test_each_sync_of_an_upload_or_input_is_needed(record, root, without):
    with record.recording(without):
        files = FileStore(root / "files")
        name = files.add_input(io.BytesIO(CONTENT)).name
        staged_file(files, OUTPUT, CONTENT).publish()
    record.discard_the_rest()
    assert all(holds(files, file) for file in (name, OUTPUT)) == (without is None)


@pytest.mark.parametrize("way", ["upload", "size query", "input"])
def test_nothing_rests_on_the_syncs_of_a_process_that_died(record, root, tmp_path, way):
    """It made the folders, and for a size query the file's name too."""
    file = FileStore(tmp_path).add_input(io.BytesIO(CONTENT)).name if way == "input" else OUTPUT
    with record.recording():
        files = FileStore(root / "files")
        files.check()
        files.path(file).parent.mkdir(parents=True)
        if way == "input":
            files.add_input(io.BytesIO(CONTENT))
        elif way == "upload":
            staged_file(files, file, CONTENT).publish()
        else:
            staged_file(files, file, CONTENT)._link()
            assert files.held_bytes(file) == len(CONTENT)
    record.discard_the_rest()
    assert holds(files, file)


def test_the_record_undoes_unsynced_writes_renames_and_deletions(record, root):
    with record.recording():
        for name in ("grown", "renamed", "deleted"):
            with (root / name).open("wb", buffering=0) as file:
                file.write(b"synced")
                os.fsync(file.fileno())
        os.fsync(folder := os.open(root, os.O_RDONLY))
        os.close(folder)
    with (root / "grown").open("ab") as file:
        file.write(b" and more")
    (root / "renamed").rename(root / "new")
    (root / "deleted").unlink()
    record.discard_the_rest()
    found = {path.name: path.read_bytes() for path in root.iterdir()}
    assert found == dict.fromkeys(("grown", "renamed", "deleted"), b"synced")


@pytest.mark.parametrize("in_bucket", [False, True])
async def test_nothing_is_lost_to_a_power_cut(tmp_path, in_bucket):
    outcome = await run_faults(
        tmp_path, 2 - in_bucket, seed=1, hosts=4, only=POWER_FAULT, in_bucket=in_bucket
    )
    assert outcome.problems == {}, outcome.log
    assert outcome.delivered_bytes > 50_000


async def test_an_upload_that_is_not_synced_is_caught(tmp_path):
    outcome = await run_faults(tmp_path, 1, seed=1, hosts=4, only=POWER_FAULT, without_sync="large-upload")
    # An upload that is lost before its validation makes its task invalid.
    symptoms = {"a completed upload is not whole", "an acknowledged success is not credited"}
    assert symptoms & outcome.problems.keys(), outcome.problems


def test_the_disk_loses_what_is_not_synced(tmp_path):
    """This is what PostgreSQL's writes meet."""
    with Disk(tmp_path, 16) as disk:
        if not disk.is_mounted:
            pytest.skip("this user may not mount a file system")
        write_new(disk.path / "kept", "synced", 0o600)
        (disk.path / "lost").write_text("cached")
        disk.lose_power()
        found = {path.read_text() for path in disk.path.iterdir() if path.is_file()}
    assert found - {""} == {"synced"}
