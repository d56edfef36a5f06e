import shutil

from musterd.accounts.api_tokens import add_token, find_token
from musterd.accounts.console_sessions import is_open, open_session
from musterd.admin.backup import back_up, restore
from musterd.db.connections import connect
from musterd.project.folder import Project


async def test_a_restore_revives_no_session_of_the_console(tmp_path):
    project = Project.create(tmp_path / "original")
    async with connect(project) as connection:
        token = await add_token(connection, "me", None, 0)
        session = await open_session(connection, "me", 0, 100)
        await back_up(project, tmp_path / "backup")
    await restore(tmp_path / "backup", tmp_path / "restored")
    async with connect(Project.open(tmp_path / "restored")) as connection:
        assert await find_token(connection, token)
        assert not await is_open(connection, session, 1)
    shutil.rmtree(tmp_path)
