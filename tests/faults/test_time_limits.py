"""A connection that is closed for its time limit fails as a database error, wherever it was."""

import pytest

from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions, leased


@pytest.mark.parametrize("keyed", [False, True])
async def test_a_limit_that_falls_between_preparing_and_running(pool, monkeypatch, keyed):
    with pytest.raises(DATABASE_ERRORS):
        async with KeyedSessions(pool, 60).connection() if keyed else leased(pool, 60) as connection:
            prepare = type(connection._con)._get_statement

            async def prepare_until_the_limit(self, *arguments, **options):
                statement = await prepare(self, *arguments, **options)
                self.terminate()
                return statement

            monkeypatch.setattr(type(connection._con), "_get_statement", prepare_until_the_limit)
            await connection.fetch("SELECT 1")
