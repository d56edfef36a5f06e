"""What a database of 0.1.0 holds of job names, batch names and users' names."""

from unittest.mock import patch

import pytest

from musterd.db import migrate
from musterd.db.connections import connect_to
from musterd.errors import MusterdError
from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob

OLD_ROWS = """
INSERT INTO app (name, definition) VALUES ('app', '{"name": "app"}');
INSERT INTO batch (name, app_id, owner, created_at) VALUES ('sweep', 1, 'ann', 0);
INSERT INTO batch_name VALUES ('sweep', 1);
INSERT INTO job (batch_id, spec_id, name) VALUES (1, 1, 'sweep_0');
INSERT INTO account (email, name, authenticator, cross_project_id, created_at) VALUES
    ('ada.l@example.org', 'ada.l', 'a', '', 0),
    ('bo@example.org', 'Bo@Example.org', 'b', '', 0),
    ('cy@example.org', 'Cy', 'c', '', 0)
"""


async def test_names_keep_their_owners_and_lose_their_addresses(databases):
    earlier = {number: path for number, path in migrate.migrations().items() if number <= 20}
    with databases.fresh("template0") as dsn:
        with patch.object(migrate, "migrations", lambda: earlier):
            async with connect_to(dsn) as connection:
                await connection.execute(OLD_ROWS)
        async with connect_to(dsn) as connection:
            ann, bob = (JobSpec(app_id=1, owner=owner) for owner in ("ann", "bob"))
            for spec, first in (ann, "sweep_1"), (bob, "sweep_0"):
                assert (await submit(connection, spec, [NewJob()], now=0, name="sweep")).first_name == first
            with pytest.raises(MusterdError, match="already"):
                await submit(connection, ann, [NewJob(name="sweep_0")], now=0)
            names = await connection.fetchval("SELECT array_agg(name ORDER BY id) FROM account")
            assert names == ["Volunteer 1", "Volunteer 2", "Cy"]
