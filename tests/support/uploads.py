"""The bodies that a client posts to the upload handler, and the outputs that it stores."""

import asyncio
import hashlib
from contextlib import closing

from musterd.files.store import SMALL_BYTES, OutputKey
from musterd.transfers.add_uploads import NewUpload, add_upload

LARGE = bytes(range(256)) * 300
"""Too large for a row."""


def upload_body(name, certificate, max_nbytes, content, *, offset=0, **fields):
    """`fields` replace `nbytes` or `md5_cksum`."""
    fields = {
        "nbytes": len(content),
        "md5_cksum": hashlib.md5(content).hexdigest(),
        "offset": offset,
    } | fields
    header = (
        "<data_server_request>\n    <core_client_major_version>7</core_client_major_version>\n"
        f"<file_upload>\n<file_info>\n<name>{name}</name>\n<xml_signature>\n{certificate}</xml_signature>\n"
        f"<max_nbytes>{max_nbytes}</max_nbytes>\n</file_info>\n"
        + "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in fields.items())
        + "<data>\n"
    )
    return header.encode() + content[offset:]


def size_query(name):
    return (
        f"<data_server_request>\n    <get_file_size>{name}</get_file_size>\n</data_server_request>\n".encode()
    )


def staged_file(files, key, content):
    """A streamed upload that has only `publish` and `close` left to do."""
    upload = files.start_upload(key, 0, len(content))
    upload.seal(content)
    upload.stage()
    return upload


async def store_output(pool, files, key, content, *, streamed=False):
    """Stores it as the upload handler would, if its task is running."""
    running = "SELECT name FROM running_task WHERE job_id = $1 AND replica = $2"
    row = NewUpload(*key[:3], await pool.fetchval(running, key.job_id, key.replica))
    if not streamed and len(content) <= SMALL_BYTES:
        md5, sha256 = hashlib.md5(content).hexdigest(), hashlib.sha256(content).digest()
        await add_upload(pool, row._replace(md5=md5, sha256=sha256, content=content))
    elif await add_upload(pool, row):
        with closing(staged_file(files, key, content)) as upload:
            upload.publish()


async def stored_uploads(pool, files, job_id, replica=0, number=0):
    """The content of each upload of an output: those in rows, then those in the file store."""
    rows = await pool.fetch(
        "SELECT content FROM upload WHERE (job_id, replica, number) = ($1, $2, $3) AND md5 IS NOT NULL"
        " ORDER BY ordinal",
        *(job_id, replica, number),
    )

    def read_files():
        versions = files.versions(OutputKey(job_id, replica, number))
        return [files.read(key, 0, stored.nbytes) for key, stored in versions.items()]

    return [row[0] for row in rows] + await asyncio.to_thread(read_files)
