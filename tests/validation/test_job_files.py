"""Project code is told what made a result, and gets its job's inputs and its task's stderr."""

import io
import json
from pathlib import Path

import pytest

from musterd.jobs.submit import submit
from musterd.model import archives
from musterd.model.jobs import JobSpec, NewJob, OutputFile
from musterd.model.result_options import Handling
from musterd.model.small_inputs import small_input
from musterd.model.tasks import Ending, Verdict
from tests.support.catalog import PLATFORM, add_app

LARGE = b"large" * 20_000
CODE = """
import json
from pathlib import Path

def note(kind, result):
    inputs = {name: Path(path).read_text()[:5] for name, path in result.inputs.items()}
    with open("seen", "a") as log:
        made_by = [result.version, result.platform, result.host, result.user]
        print(json.dumps([kind, inputs, result.stderr, *made_by]), file=log)

def validate(result, other):
    note("validate", result)
    return True

def assimilate(result):
    note("assimilate", result)

def lazy(result, other):
    return True
"""


@pytest.fixture
def add(project, connection, backend, tmp_path):
    (project.folder / "science.py").write_text(CODE)
    (tmp_path / "tables" / ("empty" * 30)).mkdir(parents=True)
    (tmp_path / "tables/old").mkdir()
    (tmp_path / "tables/old/a.txt").write_text("table")
    archives.pack(str(tmp_path / "tables"), packed := io.BytesIO())

    async def add(count=1, spec=None, **handling):
        app = await add_app(connection, handling=Handling(**handling), outputs=(OutputFile(open_name="out"),))
        shared = (
            backend.files.add_input(io.BytesIO(LARGE), "deep/model"),
            small_input(packed.getvalue(), archives.renamed("tables")),
        )
        jobs = [NewJob(inputs=(small_input(b"own%d" % number, "own"),)) for number in range(count)]
        spec = JobSpec(app_id=app.id, outputs=app.outputs, inputs=shared, **spec or {})
        await submit(connection, spec, jobs, now=backend.now, files=backend.files)

    return add


async def run_with_stderr(backend, connection, job, host):
    await backend.report(await backend.send(job, host), b"answer")
    await connection.execute("UPDATE ended_task SET stderr = 'converged é'")
    await backend.settle()


async def test_functions(add, backend, connection, project):
    await add(2, validator="science:validate", assimilator="science:assimilate")
    [host] = await backend.add_hosts(1)
    for job in 1, 2:
        await run_with_stderr(backend, connection, job, host)
    assert [json.loads(line) for line in (project.folder / "seen").read_text().splitlines()] == [
        [
            kind,
            {"deep/model": "large", "tables/old/a.txt": "table", "own": own},
            "converged é",
            "1.00",
            PLATFORM,
            host,
            1,
        ]
        for own in ("own0", "own1")
        for kind in ("validate", "assimilate")
    ]
    assert not list(Path(project.files_folder).rglob("own"))


async def test_scripts(add, backend, connection, project):
    (project.folder / "check.sh").write_text('cat "$1/own" "$2" "$3" > seen; echo " $4 $5 $6" >> seen\n')
    await add(
        validator="script",
        init_script="sh check.sh inputs_folder stderr_file files host_id user_id app_version",
    )
    [host] = await backend.add_hosts(1)
    await run_with_stderr(backend, connection, 1, host)
    assert (project.folder / "seen").read_text() == f"own0converged éanswer {host} 1 1.00\n"
    assert await backend.ending(1) == Ending.DONE


@pytest.mark.parametrize(("function", "ending"), [("lazy", Ending.DONE), ("validate", None)])
async def test_inputs_are_read_only_on_demand(add, backend, connection, function, ending):
    await add(validator=f"science:{function}")
    await connection.execute("DELETE FROM small_input")
    await backend.run(1, *await backend.add_hosts(1), b"answer")
    assert await backend.ending(1) == ending
    assert ending or "is no longer stored" in await connection.fetchval("SELECT error FROM chore")


async def test_a_late_result_earns_credit_when_the_inputs_are_gone(add, backend, connection):
    await add(spec={"replicas": 2}, validator="science:validate")
    hosts = await backend.add_hosts(2)
    late = await backend.send(1, hosts[0])
    await backend.run(1, hosts[1], b"answer")
    await connection.execute("DELETE FROM small_input")
    await backend.report(late, b"answer")
    await backend.settle()
    assert await backend.verdicts(1) == [Verdict.VALID, Verdict.VALID]
