"""Jobs that waited in a database of 0.1.0 are filed like new ones."""

import random
from unittest.mock import patch

import msgspec

from musterd.db import migrate
from musterd.db.connections import connect_to
from musterd.dispatch.needs import needs_key
from musterd.model.jobs import JobSpec, OutputFile

OLD_ROWS = """
INSERT INTO line (app_id, queue, owner, version_num, size_class, keywords, memory_class, disk_class,
                  memory, disk, bandwidth, fpops, deadline)
VALUES (1, 'default', 'ann', 0, -1, '{7}', 29, 30, 0, 0, 0, 1, 1e9);
INSERT INTO job (id, batch_id, spec_id, name) SELECT id, 1, id, id::text FROM job_spec;
INSERT INTO open_job (id, line_id, unsent) SELECT id, 1, id % 2 FROM job
"""


async def test_waiting_jobs_get_their_keys_and_lines(databases):
    rng, specs = random.Random(1), [JobSpec(app_id=1)]
    for _ in range(50):
        names = ("memory", "disk", "bandwidth", "fpops", "walltime")
        needs = {name: rng.choice([0, 2**30, 10 ** rng.uniform(-3, 18)]) for name in names}
        outputs = rng.choice([(), (OutputFile(open_name="out"),)])
        specs.append(JobSpec(app_id=1, deadline=10 ** rng.uniform(-3, 8), outputs=outputs, **needs))
    earlier = {number: path for number, path in migrate.migrations().items() if number <= 20}
    with databases.fresh("template0") as dsn:
        with patch.object(migrate, "migrations", lambda: earlier):
            async with connect_to(dsn) as connection:
                await connection.executemany(
                    "INSERT INTO job_spec (batch_id, definition) VALUES (1, $1)",
                    [(msgspec.json.encode(spec).decode(),) for spec in specs],
                )
                await connection.execute(OLD_ROWS)
        async with connect_to(dsn) as connection:
            rows = await connection.fetch(
                "SELECT needs, outputs, owner, keywords FROM open_job o"
                " JOIN line ON line.id = line_id ORDER BY o.id"
            )
    assert list(map(tuple, rows)) == [(needs_key(spec), bool(spec.outputs), "ann", [7]) for spec in specs]
