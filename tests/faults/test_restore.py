import asyncio
import shutil

from musterd.db.connections import connect
from musterd.project.folder import Project
from tests.support.audit import SETTINGS, Campaign
from tests.support.commands import Cli, Server
from tests.support.fleet import Crowd, output_of


async def test_a_backup_taken_under_load_passes_check_and_finishes_its_jobs(tmp_path):
    """The same hosts carry on, with tasks of which the restored project has never heard."""
    original = Project.create(tmp_path / "original", name="Original")
    async with connect(original) as connection:
        campaign = await Campaign.start(original, connection, waiting=120)
        async with Crowd([], campaign.keys, hosts=8) as crowd:
            with Server(original.folder, **SETTINGS) as server:
                crowd.urls = [server.url]
                await crowd.progress(30)
                backup = asyncio.create_task(
                    asyncio.to_thread(Cli(original.folder), "backup", tmp_path / "backup")
                )
                while not (await asyncio.wait([backup], timeout=0.1))[0]:
                    await campaign.top_up(connection)
                await backup
                await crowd.progress(20)
                await asyncio.to_thread(server.stop)

            Cli(tmp_path)("restore", tmp_path / "backup", "restored")
            restored = Project.open(tmp_path / "restored")
            cli = Cli(restored.folder)
            async with connect(restored) as inside:
                cli("check")
                counts = cli.json("status")["jobs"]
                assert counts["running"] and counts["waiting"]
                with Server(restored.folder, **SETTINGS) as server:
                    crowd.urls = [server.url]
                    await campaign.finish(inside)
                    await asyncio.to_thread(server.stop)
                cli("check")
                assert cli.json("status")["jobs"]["done"] == sum(counts.values())
                cli("fetch", tmp_path / "results")
    outputs = list(tmp_path.glob("results/*/out"))
    assert len(outputs) == sum(counts.values())
    assert all(output.read_bytes() == output_of(output.parent.name) for output in outputs)
    shutil.rmtree(tmp_path)
