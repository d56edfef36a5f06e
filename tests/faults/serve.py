"""The real supervisor and its processes, on a clock that the harness can step and behind a `Link`.

serve FOLDER LINK_DSN CLOCK_FILE [--reply-early] [--record ROOT NOTES WITHOUT] KEY=VALUE...
"""

import mmap
import struct
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from musterd.boinc.request_parser import parse_request
from musterd.project.folder import Project
from musterd.scheduler.admission import Scheduler
from musterd.server.logs import set_up_logging
from musterd.server.supervisor import supervise, usual_roles
from tests.faults.syncs import SyncRecord

DATABASE_SECONDS = 4.0


def shorten_time_limits():
    """Or each link that goes silent would cost the run a minute."""
    for name, module in list(sys.modules.items()):
        if name.startswith("musterd.") and hasattr(module, "DATABASE_SECONDS"):
            module.DATABASE_SECONDS = DATABASE_SECONDS


def reply_before_the_commit():
    """The defect that the audit exists to find."""
    submit = Scheduler.submit

    def hasty(self, body, master_url, respond):
        if reports := parse_request(body).reports:
            acks = "".join(f"<result_ack>\n<name>{report.name}</name>\n</result_ack>\n" for report in reports)
            respond(f"<scheduler_reply>\n{acks}</scheduler_reply>\n".encode())
        submit(self, body, master_url, (lambda reply: None) if reports else respond)

    Scheduler.submit = hasty


async def run_through(dsn, run, context):
    """The supervisor itself goes on minding the embedded database."""
    settings = context.project.settings
    settings = structs.replace(settings, server=structs.replace(settings.server, database=dsn))
    await run(replace(context, project=replace(context.project, settings=settings)))


def main(folder, dsn, clock_file, *options):
    if "--reply-early" in options:
        reply_before_the_commit()
    opener = partial(Project.open, Path(folder), [option for option in options if "=" in option])
    with open(clock_file, "r+b") as file:
        offset = mmap.mmap(file.fileno(), 8)
    roles = [role._replace(run=partial(run_through, dsn, role.run)) for role in usual_roles(opener())]
    shorten_time_limits()
    set_up_logging()
    recording = nullcontext()
    if "--record" in options:
        root, notes, without = options[options.index("--record") + 1 :][:3]
        recording = SyncRecord(root, notes).recording(without)
    with recording:
        supervise(
            opener,
            roles,
            partial(print, "Serving at", flush=True),
            lambda: time.time() + struct.unpack("d", offset)[0],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
