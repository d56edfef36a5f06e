"""The project's own code and the API, when outputs are not on this machine."""

import base64
import time

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd.accounts.api_tokens import add_token
from musterd.model.apps import Handling
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Verdict
from musterd.project.keys import Keys
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.support.backend import Backend
from tests.support.catalog import add_app, add_jobs

CODE = """
from pathlib import Path

def validate(result, other):
    return Path(result.files["out"]).read_bytes() != b"bad"

def assimilate(result):
    Path(result.job_name).write_bytes(Path(result.files["out"]).read_bytes())
"""
ANSWERS = b"small", bytes(range(256)) * 300


async def test_outputs_reach_the_validator_the_assimilator_and_the_api(in_bucket, connection, pool):
    project = in_bucket
    (project.folder / "science.py").write_text(CODE)
    handling = Handling(validator="science:validate", assimilator="science:assimilate")
    app = await add_app(connection, handling=handling, outputs=(OutputFile(open_name="out"),))
    jobs = await add_jobs(connection, app, 2, name="job")
    async with Backend(project, pool) as backend:
        backend.now = time.time()  # the sweep goes by the files' times
        careless, careful = await backend.add_hosts(2)
        await backend.run(jobs[0], careless, b"bad")
        for job, answer in zip(jobs, ANSWERS, strict=True):
            await backend.run(job, careful, answer)
        assert await backend.verdicts(jobs[0]) == [Verdict.INVALID, Verdict.VALID]
    assert tuple((project.folder / f"job_{number}").read_bytes() for number in range(2)) == ANSWERS
    assert [path for path in project.files_folder.rglob("*") if path.is_file()] == []

    server = web.Application()
    server[SERVICES] = Services(
        project, pool, lambda: backend.now, backend.files, Keys.load(project.keys_folder)
    )
    server.add_routes(api.routes)
    headers = {"Authorization": f"Bearer {await add_token(connection, 'operator', None, 0)}"}
    async with TestClient(TestServer(server), headers=headers) as http:
        page = await (await http.get("/api/v1/batches/1/results")).json()
        [small], [large] = (result["outputs"] for result in page["results"])
        assert (base64.b64decode(small["content"]), large["nbytes"]) == (ANSWERS[0], len(ANSWERS[1]))
        assert await (await http.get(f"/api/v1/jobs/{jobs[1]}/outputs/out")).read() == ANSWERS[1]
