"""The requests and replies of BOINC's remote job submission, through which science portals submit."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from lxml import etree
from msgspec import Struct

from musterd.boinc.create_work import Work, read_number, remote_file
from musterd.boinc.templates import AMOUNTS
from musterd.boinc.xml_files import Element, text
from musterd.errors import MusterdError
from musterd.model.jobs import InputFile

_FILE_NAME = re.compile(r"(?!\.+$)[\w. -]{1,255}", re.ASCII)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_JOB_PARAMS = ("rsc_disk_bound", "rsc_fpops_est", "rsc_fpops_bound", "rsc_memory_bound", "delay_bound")


class RemoteJob(Struct, kw_only=True):
    name: str
    work: Work
    """Its files are names of staged files, files on other servers, and the keys of `inline`."""
    inline: dict[str, bytes]
    input_template: str
    """As XML. Empty: the batch's."""
    output_template: str


def amount(parent: Element, tag: str) -> float:
    """0 if it is absent."""
    try:
        return read_number(text(parent, tag) or "0")
    except MusterdError as error:
        raise MusterdError(f"<{tag}>: {error}") from None


def whole(parent: Element, tag: str) -> int:
    if abs(number := amount(parent, tag)) > 2**53:
        raise MusterdError(f"<{tag}> is too large")
    return int(number)


def file_name(name: str) -> str:
    if not _FILE_NAME.fullmatch(name):
        raise MusterdError(f"the file name {name[:80]!r} must be 1 to 255 letters, digits, spaces and . _ -")
    return name


def batch_of(request: Element) -> Element:
    if (batch := request.find("batch")) is None:
        raise MusterdError(f"<{request.tag!s}> needs a <batch>")
    return batch


def template_name(batch: Element, tag: str) -> str | None:
    """Its path in the project."""
    name = text(batch, tag)
    return "/".join(("templates", *map(file_name, name.split("/")))) if name else None


def read_jobs(batch: Element) -> Iterator[RemoteJob]:
    shared: dict[str, object] = {}
    for params in batch.iterchildren("job_params"):
        shared |= {AMOUNTS[tag]: value for tag in _JOB_PARAMS if (value := amount(params, tag))}
    if version := whole(batch, "app_version_num"):
        shared["version"] = str(version)
    shared["priority"] = whole(batch, "priority")
    for number, job in enumerate(batch.iterchildren("job"), 1):
        try:
            yield _job(job, Work(options=dict(shared), args=text(job, "command_line")))
        except MusterdError as error:
            raise MusterdError(f"job {number}: {error}") from None


def _job(job: Element, work: Work) -> RemoteJob:
    if fpops := amount(job, "rsc_fpops_est"):
        work.options["fpops"] = fpops
    if text(job, "priority"):
        work.options["priority"] = whole(job, "priority")
    for kind in "host", "user", "team":
        if target := whole(job, f"target_{kind}"):
            work.options["target"] = f"{kind}:{target}"
    inline: dict[str, bytes] = {}
    work.files = [_file(file, inline) for file in job.iterchildren("input_file")]
    return RemoteJob(
        name=text(job, "name"),
        work=work,
        inline=inline,
        input_template=_serialised(job.find("input_template")),
        output_template=_serialised(job.find("output_template")),
    )


def _file(file: Element, inline: dict[str, bytes]) -> str | InputFile:
    mode = text(file, "mode")
    if mode == "local_staged":
        return file_name(text(file, "source"))
    if mode == "inline":
        key = f"inline/{len(inline)}"
        inline[key] = file.findtext("source", "").encode()
        return key
    if mode == "remote":
        return remote_file((text(file, "url"),), whole(file, "nbytes"), text(file, "md5").lower())
    raise MusterdError(
        f"a file's mode is local_staged, inline or remote, not {mode[:40]!r};"
        " the server reads no path or URL for a submitter, so upload the file with job_file.php"
    )


def _serialised(element: Element | None) -> str:
    return "" if element is None else etree.tostring(element, encoding="unicode", with_tail=False)


def fields(**values: object) -> str:
    """One element a line. Those that are None are left out."""
    return "".join(
        f"<{tag}>{escape(_NOT_IN_XML.sub('?', str(value)))}</{tag}>\n"
        for tag, value in values.items()
        if value is not None
    )


def block(tag: str, *content: str) -> str:
    return f"<{tag}>\n{''.join(content)}</{tag}>\n"


SUCCESS = fields(success=1)
