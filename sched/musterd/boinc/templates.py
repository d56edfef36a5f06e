"""BOINC's input and output templates."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from musterd.boinc.lenient_xml import LenientXmlFile
from musterd.boinc.xml_files import Element, XmlFile, text, texts
from musterd.model.jobs import OutputFile

# BOINC's name for an option, in templates and among create_work's flags, and ours.
AMOUNTS = {
    "rsc_fpops_est": "fpops",
    "rsc_fpops_bound": "fpops_bound",
    "rsc_memory_bound": "memory",
    "rsc_disk_bound": "disk",
    "rsc_bandwidth_bound": "bandwidth",
    "delay_bound": "deadline",
    "credit": "credit",
}
COUNTS = {
    "min_quorum": "quorum",
    "target_nresults": "replicas",
    "max_error_results": "max_errors",
    "max_total_results": "max_tasks",
    "max_success_results": "max_successes",
    "size_class": "size_class",
    "priority": "priority",
}

_INPUT_TAGS = ("physical_name", "sticky", "executable", "url", "md5_cksum", "nbytes")
_OUTPUT_TAGS = ("name", "max_nbytes", "gzip_when_done")
_IGNORED_INPUT_TAGS = (
    "number",
    "no_delete",
    "gzip",
    "gzip_when_done",
    "report_on_rpc",
    "sticky_lifetime",
    "gzipped_nbytes",
)
_WORKUNIT_TEXTS = ("command_line", "plan_class", "sub_appname")
# Without these a job would run on hosts that it does not suit, or lack its program.
_REFUSED = {
    "buda_app_name": "make that Docker app an app of its own with `musterd app add`",
    "coproc": "give the app a version with a GPU plan class",
}
_IGNORED_OUTPUT_TAGS = ("generated_locally", "upload_when_present", "url", "upload_url", "no_delete")


class InputSlot(Struct, frozen=True, kw_only=True):
    open_name: str = ""
    """Empty: the file's own name."""
    copy: bool = True
    sticky: bool = False
    executable: bool = False
    physical_name: str = ""
    """A file that every job gets. Any other slot takes the job's next file."""
    urls: tuple[str, ...] = ()
    """The file is on other servers, at each of these followed by its name."""
    md5: str = ""
    nbytes: int = 0


class InputTemplate(Struct, frozen=True, kw_only=True):
    path: Path
    slots: list[InputSlot]
    args: str
    options: dict[str, Any]
    """Fields of JobOptions."""
    batch: int | None
    plan_class: str
    sub_appname: str
    notes: list[str]
    """What was repaired or ignored."""

    @property
    def files_wanted(self) -> int:
        return sum(not slot.physical_name for slot in self.slots)


class OutputTemplate(Struct, frozen=True):
    outputs: tuple[OutputFile, ...]
    report_immediately: bool = False
    notes: tuple[str, ...] = ()


def _only(xml: XmlFile, tag: str) -> Element:
    found = xml.root.findall(tag)
    if len(found) != 1:
        raise xml.error(xml.root, f"this kind of template needs one <{tag}>, and it has {len(found)}")
    xml.expect(xml.root, "file_info", tag)
    return found[0]


def read_input_template(path: Path, content: str | None = None) -> InputTemplate:
    xml = LenientXmlFile(path, "input_template", content)
    workunit = _only(xml, "workunit")
    for element in workunit.iterchildren(*_REFUSED):
        raise xml.error(element, f"<{element.tag!s}> is not supported: {_REFUSED[str(element.tag)]}")
    xml.expect(workunit, "file_ref", "batch", *_WORKUNIT_TEXTS, *AMOUNTS, *COUNTS)
    infos, references = xml.root.findall("file_info"), workunit.findall("file_ref")
    if len(infos) != len(references):
        raise xml.error(workunit, f"{len(references)} <file_ref> cannot pair with {len(infos)} <file_info>")
    options: dict[str, Any] = {}
    for tag, field in (AMOUNTS | COUNTS).items():
        if (number := xml.number(workunit, tag)) is not None:
            options[field] = int(number) if tag in COUNTS else number
    batch = xml.number(workunit, "batch")
    return InputTemplate(
        path=path,
        slots=[_slot(xml, info, reference) for info, reference in zip(infos, references, strict=True)],
        args=" ".join(map(str.strip, text(workunit, "command_line").splitlines())),
        options=options,
        batch=None if batch is None else int(batch),
        plan_class=text(workunit, "plan_class"),
        sub_appname=text(workunit, "sub_appname"),
        notes=xml.notes,
    )


def _slot(xml: XmlFile, info: Element, reference: Element) -> InputSlot:
    xml.expect(info, *_INPUT_TAGS, *_IGNORED_INPUT_TAGS)
    xml.expect(reference, "open_name", "copy_file", "file_number", "file_name")
    nbytes = xml.number(info, "nbytes")
    slot = InputSlot(
        open_name=text(reference, "open_name"),
        copy=xml.flag(reference, "copy_file"),
        sticky=xml.flag(info, "sticky"),
        executable=xml.flag(info, "executable"),
        physical_name=text(info, "physical_name"),
        urls=texts(info, "url"),
        md5=text(info, "md5_cksum").lower(),
        nbytes=int(nbytes or 0),
    )
    if not slot.open_name and not slot.copy:
        raise xml.error(reference, "a <file_ref> needs <open_name> or <copy_file/>")
    if slot.urls and (not slot.md5 or nbytes is None):
        raise xml.error(info, "a file with a <url> needs <md5_cksum> and <nbytes> too")
    return slot


def read_output_template(path: Path, content: str | None = None) -> OutputTemplate:
    """The outputs are in the order of their `file_ref`s, in which scripts get them."""
    xml = LenientXmlFile(path, "output_template", content)
    result = _only(xml, "result")
    xml.expect(result, "file_ref", "report_immediately")
    references: dict[str, Element] = {}
    for reference in result.findall("file_ref"):
        name = _upload_name(xml, reference, "file_name")
        if references.setdefault(name, reference) is not reference:
            raise xml.error(reference, f"two <file_ref> name {name}")
    infos = {_upload_name(xml, info, "name"): info for info in xml.root.findall("file_info")}
    for name, info in infos.items():
        if name not in references:
            raise xml.error(info, f"no <file_ref> names {name}")
    outputs = []
    for number, (name, reference) in enumerate(references.items()):
        if name not in infos:
            raise xml.error(reference, f"no <file_info> is named {name}")
        outputs.append(_output(xml, infos[name], reference, name_ending(name, number)))
    return OutputTemplate(tuple(outputs), xml.flag(result, "report_immediately"), tuple(xml.notes))


def name_ending(upload_name: str, number: int) -> str:
    """`OutputFile.name_ending`, from a name in a template or from one that BOINC made of it."""
    found = re.search(r"(?:<OUTFILE_|.*_r[0-9]+_)([0-9]+)(?:/>)?([\w.+-]{0,30})$", upload_name, re.ASCII)
    ending = found[1] + found[2] if found else ""
    return "" if ending == str(number) else ending


def _upload_name(xml: XmlFile, parent: Element, tag: str) -> str:
    element = parent.find(tag)
    if element is None:
        raise xml.error(parent, f"<{parent.tag!s}> needs <{tag}>")
    macros = (f"<{str(macro.tag).upper()}/>{(macro.tail or '').strip()}" for macro in element)
    return text(parent, tag) + "".join(macros)


def _output(xml: XmlFile, info: Element, reference: Element, ending: str) -> OutputFile:
    xml.expect(info, *_OUTPUT_TAGS, *_IGNORED_OUTPUT_TAGS)
    xml.expect(reference, "file_name", "open_name", "copy_file", "optional", "no_validate")
    max_nbytes = xml.number(info, "max_nbytes")
    if not max_nbytes:
        raise xml.error(info, "an output needs <max_nbytes>, or clients would refuse to upload it")
    if not text(reference, "open_name"):
        raise xml.error(reference, "an output needs <open_name>")
    return OutputFile(
        open_name=text(reference, "open_name"),
        max_nbytes=int(max_nbytes),
        copy=xml.flag(reference, "copy_file"),
        optional=xml.flag(reference, "optional"),
        gzip_when_done=xml.flag(info, "gzip_when_done"),
        no_validate=xml.flag(reference, "no_validate"),
        name_ending=ending,
    )
