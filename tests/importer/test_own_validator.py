from musterd.model.apps import App
from musterd.model.tasks import Ending, Verdict
from musterd.project.folder import Project
from tests.support.backend import Backend
from tests.support.catalog import add_jobs


async def test_results_wait_until_a_projects_own_validator_is_replaced(
    project, cli, pool, connection, tmp_path
):
    daemons = "<daemons><daemon><cmd>sim_validator --app sim</cmd></daemon></daemons>"
    config = "<config><master_url>http://127.0.0.1/sim/</master_url></config>"
    (tmp_path / "config.xml").write_text(f"<boinc>{config}{daemons}</boinc>")
    (tmp_path / "project.xml").write_text("<boinc><app><name>sim</name></app></boinc>")
    assert "results wait" in cli("import-boinc", tmp_path, "--files-only").stdout
    [job] = await add_jobs(connection, App(id=1, name="sim"), quorum=1)
    async with Backend(Project.open(project.folder), pool) as backend:
        [host] = await backend.add_hosts(1)
        await backend.run(job, host)
        assert await backend.verdicts(job) == [Verdict.PENDING]
        assert "choose one with `musterd app results`" in cli("status").stdout
        cli("app", "results", "sim", "--validator", "any")
        await backend.settle(10)
        assert await backend.ending(job) == Ending.DONE
