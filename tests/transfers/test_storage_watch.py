"""A machine whose storage fails says so for as long as it runs."""

import threading
import time

from musterd.files.faults import list_faults
from musterd.files.open import open_files
from musterd.project.folder import Project
from musterd.transfers import storage_watch
from musterd.transfers.storage_watch import StorageWatch
from tests.support.web import eventually


async def test_a_bucket_that_refuses_is_a_fault_until_its_machine_stops(in_bucket, pool, connection):
    open_files(in_bucket).probe()
    refusing = Project.open(in_bucket.folder, ["s3_secret_access_key=wrong-secret"])
    async with StorageWatch(open_files(refusing), refusing.database_folder, pool, time.time).watching(
        routinely=True
    ):
        [fault] = await eventually(lambda: list_faults(connection))
        assert "SignatureDoesNotMatch" in fault.error and "wrong-secret" not in fault.error
    assert not await list_faults(connection)


async def test_storage_that_hangs_is_a_fault_until_it_answers(project, pool, connection, monkeypatch):
    monkeypatch.setattr(storage_watch, "PROBE_TIMEOUT", 0.05)
    monkeypatch.setattr(storage_watch, "PROBE_SECONDS", 0.05)
    files, answers = open_files(project), threading.Event()
    monkeypatch.setattr(files, "probe", lambda key, nbytes: answers.wait(60))
    async with StorageWatch(files, project.database_folder, pool, time.time).watching(routinely=True):
        [fault] = await eventually(lambda: list_faults(connection))
        assert "has not answered" in fault.error
        answers.set()
        await eventually(lambda: connection.fetchval("SELECT count(*) = 0 FROM storage_fault"))
