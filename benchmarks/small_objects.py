"""Durable writes of 1 kB objects from one writer, 64 at a time: as files, as rows, and appended to a pack.

python benchmarks/small_objects.py [--runs 5] [--seconds 1]

A pack needs an index that every machine can read, so its last form also commits a row for each object.
"""

import itertools
import os
import time
from collections import defaultdict

from rig import options, scratch_rig, spread

from musterd.db.connections import Connection

GROUP = [os.urandom(1024) for _ in range(64)]
TABLES = """
CREATE TABLE object (id bigserial PRIMARY KEY, content bytea);
CREATE TABLE packed (id bigserial PRIMARY KEY, start bigint)
"""
arguments = options(__doc__, seconds=1).parse_args()


async def measure(connection: Connection) -> None:
    await connection.execute(TABLES)
    names, rates = itertools.count(), defaultdict(list)

    def append(name: object, content: bytes) -> None:
        with (rig.project.folder / f"object-{name}").open("ab", buffering=0) as file:
            file.write(content)
            os.fsync(file.fileno())

    async def files() -> None:
        for content in GROUP:
            append(next(names), content)

    async def rows() -> None:
        await connection.execute("INSERT INTO object (content) SELECT unnest($1::bytea[])", GROUP)

    async def pack() -> None:
        append("pack", b"".join(GROUP))

    async def pack_with_index() -> None:
        await pack()
        await connection.execute("INSERT INTO packed (start) SELECT unnest($1::bigint[])", range(len(GROUP)))

    for _, way in itertools.product(range(arguments.runs), (files, rows, pack, pack_with_index)):
        began, groups = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < arguments.seconds:
            await way()
            groups += 1
        rates[way.__name__].append(groups * len(GROUP) / seconds)
    for name, found in rates.items():
        print(f"{name}: {spread(found)} a second")


with scratch_rig() as rig:
    rig.run(measure)
