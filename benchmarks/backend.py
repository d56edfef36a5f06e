"""How many reported quorum-1 jobs the backend alone finishes a second, as history grows.

    python benchmarks/backend.py [--history 100000 1000000] [--jobs 50000] [--hosts 1000] [--runs 5]

Each run fills ended_task, starts the whole backend, and stops the clock when the last job is validated,
credited and committed. Its jobs are then deleted, so that every run starts from the same history.
"""

import argparse
import asyncio
import hashlib
import io
import socket
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import uvloop

from musterd.apps.catalog import add_app
from musterd.db.connections import connect
from musterd.files.store import FileStore
from musterd.jobs.submit import copies, submit
from musterd.model.apps import App
from musterd.model.jobs import JobSpec, OutputFile, task_name, upload_name
from musterd.project.folder import Project
from musterd.server import backend
from musterd.server.context import ProcessContext

ADD_HOSTS = """
WITH users AS (
    INSERT INTO account (email, name, authenticator, cross_project_id, created_at)
    SELECT n || '@example.org', n, n, n, 0 FROM generate_series(1, $1) n RETURNING id
)
INSERT INTO host (id, user_id, created_at) SELECT id, id, 0 FROM users
"""
# As if each had been sent and reported, by hosts that report ten at a time.
REPORT_ALL = """
WITH sent AS (UPDATE open_job SET unsent = 0, sent = 1, stage = 1 RETURNING id, line_id)
INSERT INTO ended_task (job_id, host_id, user_id, line_id, version_id, sent_at, deadline, ended_at,
                        peak_flops, estimate, elapsed, cpu_time, replica, outcome, stderr)
SELECT id, 1 + id / 10 % $1, 1 + id / 10 % $1, line_id, 1, $2::float8 - 4000, $2 + 1e5, $2,
       1e9, 3600, 3600, 3500, 0, 1, 'called boinc_finish(0)'
FROM sent ORDER BY id
"""
REPORTED = "SELECT ended_task.id, job_id, job.name FROM ended_task JOIN job ON job.id = job_id"
DONE = "SELECT done FROM batch_progress WHERE batch_id = $1"
KEYS = {"job": "id", "ended_job": "job_id", "task": "job_id", "upload": "job_id"}


async def report_jobs(project, connection, spec, count, hosts):
    batch = await submit(connection, spec, copies(count), now=time.time())
    await connection.execute(REPORT_ALL, hosts, time.time())
    if spec.outputs:
        await upload_outputs(connection)
    return batch


async def upload_outputs(connection, content=bytes(1000)):
    md5, sha256, reports, uploads = hashlib.md5(content).hexdigest(), hashlib.sha256(content).digest(), [], []
    for row_id, job_id, job in await connection.fetch(REPORTED):
        uploads.append((job_id, 0, 0, 0, md5, sha256, content))
        output = (upload_name(task_name(job, 0), job_id, 0), len(content), md5)
        reports.append((row_id, msgspec.msgpack.encode([output])))
    await connection.copy_records_to_table("upload", records=uploads)
    await connection.executemany("UPDATE ended_task SET outputs = $2 WHERE id = $1", reports)


async def finish(project, connection, batch):
    """The seconds that the backend takes, and those of its own CPU time."""
    with socket.socket() as unused:
        began, cpu = time.perf_counter(), time.process_time()
        running = asyncio.create_task(backend.run(ProcessContext(project, time.time, "", unused)))
        while await connection.fetchval(DONE, batch.id) != batch.jobs:
            if running.done():
                running.result()
            await asyncio.sleep(0.01)
        taken = time.perf_counter() - began, time.process_time() - cpu
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
    return taken


async def measure(project, options):
    async with connect(project) as connection:
        outputs = (OutputFile(open_name="out"),) if options.outputs else ()
        shared = FileStore(project.files_folder).add_input(io.BytesIO(b"shared by all jobs"), "in")
        spec = JobSpec(app_id=(await add_app(connection, App(name="app"))).id, inputs=(shared,))
        await connection.execute(ADD_HOSTS, options.hosts)
        stored, medians = 0, []
        for history in sorted(options.history):
            while count := min(history - stored, 200_000):
                await finish(
                    project, connection, await report_jobs(project, connection, spec, count, options.hosts)
                )
                stored += count
            rates, costs = [], []
            for _ in range(options.runs):
                timed = msgspec.structs.replace(spec, outputs=outputs)
                batch = await report_jobs(project, connection, timed, options.jobs, options.hosts)
                seconds, cpu = await finish(project, connection, batch)
                rates.append(options.jobs / seconds)
                costs.append(cpu / options.jobs * 1e6)
                for table, key in KEYS.items():
                    await connection.execute(f"DELETE FROM {table} WHERE {key} >= $1", batch.first_job)
            medians.append(statistics.median(rates))
            print(
                f"{history:>10,} finished jobs stored: {medians[-1]:,.0f} jobs/s "
                f"({min(rates):,.0f} to {max(rates):,.0f}), {medians[-1] / medians[0]:.0%} of the first; "
                f"{statistics.median(costs):.1f} µs a job in the backend process",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--history", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--jobs", type=int, default=50_000, help="in each run")
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--outputs", action="store_true", help="give each job a 1 kB output to verify")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(measure(Project.create(Path(folder), name="Benchmark"), options))


if __name__ == "__main__":
    main()
