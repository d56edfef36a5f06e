"""What clients send to the upload handler, and its answers."""

import re

from msgspec import Struct

from musterd.boinc.xml_text import MESSAGE_LIMIT, element
from musterd_ext.upload import scan_upload

MAX_HEADER_BYTES = 16 * 1024
"""Of all that precedes the file's own bytes."""


_DATA_LINE = re.compile(rb"<data>\r?\n")
_FIELD = re.compile(rb"<(get_file_size|name|xml_signature|max_nbytes|nbytes|md5_cksum|offset)>([^<]*+)</\1>")
_SIZE = re.compile(rb"([0-9]{1,18})(?:\.0*)?")
# What `upload_name` gives: the task's name, which ends with its replica number, the job's id and an index.
_UPLOAD_NAME = re.compile(r"([^/\\\x00-\x1f]+_([0-9]{1,9}))_([0-9]{1,18})_([0-9]{1,9})")
_MAX_NAME_BYTES = 255


def _reply(status: int, content: bytes = b"") -> bytes:
    return b"<data_server_reply>\n<status>%d</status>\n%b</data_server_reply>\n" % (status, content)


UPLOADED = _reply(0)


class UploadRefused(Exception):
    """Its text goes to the client's log. After a permanent refusal the client fails the task."""

    def __init__(self, text: str, *, permanent: bool) -> None:
        super().__init__(text)
        self.permanent = permanent

    def reply(self) -> bytes:
        status = -1 if self.permanent else 1
        return _reply(status, element("message", str(self), MESSAGE_LIMIT))


class UploadName(Struct, frozen=True, gc=False):
    text: bytes
    task: str
    job_id: int
    replica: int
    number: int


class SizeQuery(Struct, frozen=True):
    name: UploadName


class UploadHeader(Struct, frozen=True, gc=False):
    name: UploadName
    certificate: bytes
    max_nbytes: int
    nbytes: int
    offset: int
    md5: str
    """Empty if the client gave none."""


def split_header(start_of_body: bytes) -> tuple[bytes, bytes] | None:
    """The header and the file's first bytes, or None if the header has not ended."""
    line = _DATA_LINE.search(start_of_body, 0, MAX_HEADER_BYTES)
    return (start_of_body[: line.end()], start_of_body[line.end() :]) if line else None


def parse_whole_upload(body: bytes) -> tuple[UploadHeader, bytes] | None:
    """A quick way to what `parse_header` gives, with the file. None unless the request is usual and whole."""
    if (found := scan_upload(body, MAX_HEADER_BYTES)) is None:
        return None
    name, certificate, max_nbytes, md5, content = found
    return UploadHeader(UploadName(*name), certificate, max_nbytes, len(content), 0, md5), content


def name_in(header: bytes) -> str:
    """The file's name, whatever its form."""
    fields = dict(_FIELD.findall(header[:MAX_HEADER_BYTES]))
    name: bytes = fields.get(b"get_file_size") or fields.get(b"name", b"")
    return name.strip().replace(b"\0", b"?").decode(errors="replace")


def parse_header(header: bytes, known: UploadName | None = None) -> SizeQuery | UploadHeader:
    """Reads the first part that `split_header` gives, or else a whole body. `known` stands for its name."""
    if len(header) > MAX_HEADER_BYTES:
        raise UploadRefused(f"the upload's header is over {MAX_HEADER_BYTES} bytes", permanent=True)
    fields = {tag: value.strip() for tag, value in _FIELD.findall(header)}
    if b"get_file_size" in fields:
        return SizeQuery(known or _parse_name(fields[b"get_file_size"]))
    if not _DATA_LINE.search(header):
        raise UploadRefused("the request is neither an upload nor a size query", permanent=False)
    upload = UploadHeader(
        name=known or _parse_name(fields.get(b"name", b"")),
        certificate=fields.get(b"xml_signature", b""),
        max_nbytes=_parse_size("max_nbytes", fields.get(b"max_nbytes", b"")),
        nbytes=_parse_size("nbytes", fields.get(b"nbytes", b"")),
        offset=_parse_size("offset", fields.get(b"offset", b"0")),
        md5=fields.get(b"md5_cksum", b"").lower().decode(errors="replace"),
    )
    if upload.nbytes > upload.max_nbytes:
        raise UploadRefused(
            f"the file has {upload.nbytes} bytes, and the job allows {upload.max_nbytes}", permanent=True
        )
    if upload.offset > upload.nbytes:
        raise UploadRefused("the offset lies beyond the file's end", permanent=True)
    return upload


def size_reply(nbytes: int) -> bytes:
    return _reply(0, b"<file_size>%d</file_size>\n" % nbytes)


def _parse_name(text: bytes) -> UploadName:
    match = len(text) <= _MAX_NAME_BYTES and _UPLOAD_NAME.fullmatch(text.decode(errors="replace"))
    if not match:
        raise UploadRefused("the file's name is not one that this project gives", permanent=True)
    task, replica, job_id, number = match.groups()
    return UploadName(text, task, int(job_id), int(replica), int(number))


def _parse_size(tag: str, text: bytes) -> int:
    match = _SIZE.fullmatch(text)
    if match is None:
        raise UploadRefused(f"{tag} is missing or is not a size", permanent=True)
    return int(match[1])
