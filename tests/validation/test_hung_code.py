"""Results on which project code hangs hold up no others."""

import pytest

from musterd.model.jobs import OutputFile
from musterd.model.result_options import Handling
from musterd.model.tasks import WorkKind
from musterd.validation import call_queue, work_item_task
from tests.support.catalog import add_app, add_jobs
from tests.validation.test_project_code import script, step_until

CODE = """
import time
from pathlib import Path

def handle(result, other=None):
    text = Path(result.files["out"]).read_text()
    with open("calls", "a") as calls:
        print(text, file=calls)
    while text.startswith("hang") and not Path("mended").exists():
        time.sleep(0.1)
    with open("answers", "a") as answers:
        print(text, file=answers)
    return True
"""
SCRIPT = """text=$(cat "$1"); echo $text >> calls
case $text in hang*) until [ -e mended ]; do sleep 0.3; done;; esac; echo $text >> answers"""
HANDLINGS = {
    "validator": {"validator": "science:handle"},
    "validator script": {"validator": "script", "init_script": "handle"},
    "assimilator": {"assimilator": "science:handle"},
    "assimilator script": {"assimilator": "script", "assimilate_script": "handle files"},
}


class Results:
    def __init__(self, backend, connection):
        self.backend, self.connection, self.folder = backend, connection, backend.project.folder

    async def start(self, kind, time_limit=1000):
        (self.folder / "science.py").write_text(CODE)
        script(self.backend.project, "handle", SCRIPT)
        handling = Handling(time_limit=time_limit, **HANDLINGS[kind])
        self.app = await add_app(self.connection, handling=handling, outputs=(OutputFile(open_name="out"),))
        self.hosts = await self.backend.add_hosts(2)

    async def report(self, text, count, host=0):
        """Returns once the backend has them."""
        for number, job in enumerate(await add_jobs(self.connection, self.app, count, name=text)):
            task = await self.backend.send(job, self.hosts[host])
            await self.backend.report(task, f"{text}{number}".encode())
        await self.backend.step()

    def logged(self, name, text):
        path = self.folder / name
        return [line for line in (path.read_text().split() if path.exists() else ()) if line.startswith(text)]

    async def until_logged(self, name, text, count):
        async def has_enough():
            return len(self.logged(name, text)) >= count

        await step_until(self.backend, has_enough)

    async def until(self, query):
        await step_until(self.backend, lambda: self.connection.fetchval(query))


@pytest.fixture
def results(backend, connection, monkeypatch):
    monkeypatch.setattr(call_queue, "MIN_PREEMPT_SECONDS", 0.1)
    return Results(backend, connection)


@pytest.mark.parametrize("kind", HANDLINGS)
async def test_good_results_pass_hung_ones_and_slow_ones_still_finish(results, kind):
    await results.start(kind)
    hung = 16 if kind == "validator" else 6
    await results.report("hang", hung)
    await results.until_logged("calls", "hang", 4)
    await results.report("good", 4)
    await results.until_logged("answers", "good", 4)
    (results.folder / "mended").touch()
    await results.until(f"SELECT count(*) = 0 FROM chore WHERE kind < {WorkKind.DELETE_FILES}")
    assert len(set(results.logged("answers", "hang"))) == hung
    if "assimilator" in kind:  # it may have effects, so it is never cut short
        assert len(results.logged("calls", "hang")) == hung


async def test_another_users_result_does_not_wait_for_each_hung_one_to_be_tried(results):
    await results.start("validator script")
    await results.report("hang", 100)
    await results.until_logged("calls", "hang", 4)
    await results.report("good", 1, host=1)
    await results.until_logged("answers", "good", 1)
    assert len(results.logged("calls", "hang")) < 50
    assert await results.connection.fetchval("SELECT sum(attempts) FROM chore") == 0


@pytest.mark.parametrize("kind", ["validator script", "assimilator script"])
async def test_results_that_have_hung_leave_a_process_free_even_after_a_restart(results, kind, monkeypatch):
    monkeypatch.setattr(call_queue, "MIN_PREEMPT_SECONDS", 1000)
    monkeypatch.setattr(work_item_task, "WINDOW", 4)
    await results.start(kind, time_limit=0.2)
    await results.report("hang", 8)
    await results.until("SELECT count(error) = 8 FROM chore")
    await results.connection.execute(
        "UPDATE app SET definition = jsonb_set(definition, '{handling,time_limit}', '1000')"
    )
    await results.backend.restart()
    (results.folder / "calls").write_text("")
    results.backend.now += 3
    await results.until_logged("calls", "hang", 3)
    await results.report("good", 2)
    await results.until_logged("answers", "good", 2)
    assert len(results.logged("calls", "hang")) == 3
