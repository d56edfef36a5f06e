import shutil

from musterd.accounts import web_sessions
from musterd.accounts.api_tokens import add_token, find_token
from musterd.accounts.console_sessions import open_session, session_token
from musterd.accounts.users import create_account
from musterd.admin.backup import back_up, restore
from musterd.db.connections import connect
from musterd.project.folder import Project


async def test_a_restore_revives_no_session(tmp_path):
    project = Project.create(tmp_path / "original")
    async with connect(project) as connection:
        token = await add_token(connection, "me", None, 0)
        session = await open_session(connection, "me", 0, 100)
        account = await create_account(connection, "ann@example.org", now=0)
        cookie = await web_sessions.open_session(connection, account, 100)
        assert await web_sessions.session_user(connection, cookie, 1)
        await back_up(project, tmp_path / "backup")
    await restore(tmp_path / "backup", tmp_path / "restored")
    async with connect(Project.open(tmp_path / "restored")) as connection:
        assert await find_token(connection, token)
        assert not await session_token(connection, session, 1)
        assert not await web_sessions.session_user(connection, cookie, 1)
    shutil.rmtree(tmp_path)
