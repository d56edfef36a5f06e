"""A transfer as a reply gives it: a task of an app that has no program, so the client only moves its file."""

from collections.abc import Callable, Sequence

from musterd.boinc.workunits import render_bounds
from musterd.boinc.xml_text import element
from musterd.model.transfers import MAX_GET_BYTES, Kind, Transfer
from musterd_ext.reply_parts import MASTER_URL

TASK_PREFIX = "transfer."
_APP_NAME = b"<app_name>musterd_transfer</app_name>\n"
_APP = (
    b"<app>\n<name>musterd_transfer</name>\n<user_friendly_name>File transfer</user_friendly_name>\n</app>\n"
    b"<app_version>\n%b<version_num>0</version_num>\n<avg_ncpus>0.01</avg_ncpus>\n<flops>1000000</flops>\n"
    b"</app_version>\n" % _APP_NAME
)
_BOUNDS = render_bounds(1, 1e15, 0, 0)


def task_name(transfer: Transfer) -> str:
    """No job's task has such a name, since those end with an underscore and a number."""
    return f"{TASK_PREFIX}{transfer.id}.{transfer.attempt}"


def is_task_name(name: str) -> bool:
    return name.startswith(TASK_PREFIX) and "_" not in name


def certified_name(transfer_id: int) -> bytes:
    """The certificate is for the transfer, since the file's name is the host's to choose."""
    return b"transfer %d" % transfer_id


def render_transfers(transfers: Sequence[Transfer], certify: Callable[[bytes, int], bytes]) -> bytes:
    """Puts and gets. The result holds `MASTER_URL`."""
    out = [_APP]
    for transfer in transfers:
        task = task_name(transfer).encode()
        reference = b"<file_ref>\n%b</file_ref>\n" % element("file_name", transfer.name)
        if transfer.kind == Kind.PUT:
            inputs, outputs = reference, b""
            info = b"<url>%bdownload/%b</url>\n<nbytes>%d</nbytes>\n<md5_cksum>%b</md5_cksum>\n" % (
                *(MASTER_URL, transfer.source.encode(), transfer.nbytes, transfer.md5.encode()),
            )
        else:
            inputs, outputs = b"", reference
            # A client keeps the first limit that it is given for a file, so every get has the same.
            info = (
                b"<url>%bfile_upload_handler?transfer=%d</url>\n<max_nbytes>%d</max_nbytes>\n"
                b"<xml_signature>\n%b\n</xml_signature>\n"
            ) % (MASTER_URL, transfer.id, MAX_GET_BYTES, certify(certified_name(transfer.id), MAX_GET_BYTES))
        out += (
            # Without `sticky`, a client deletes a file once it has uploaded it.
            b"<file_info>\n%b%b<sticky/>\n</file_info>\n" % (element("name", transfer.name), info),
            b"<workunit>\n<name>%b</name>\n%b%b%b</workunit>\n" % (task, _APP_NAME, _BOUNDS, inputs),
            b"<result>\n<name>%b</name>\n<wu_name>%b</wu_name>\n" % (task, task),
            b"<report_deadline>%d</report_deadline>\n<report_immediately/>\n" % transfer.due_at,
            b"%b</result>\n" % outputs,
        )
    return b"".join(out)
