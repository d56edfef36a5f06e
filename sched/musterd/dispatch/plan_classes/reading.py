"""Reads plan_class_spec.xml."""

import re
from contextlib import suppress
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Struct

from musterd.boinc.lenient_xml import LenientXmlFile
from musterd.boinc.xml_files import Element, decode_file, text
from musterd.dispatch.plan_classes.spec import PlanClass, client_spelling
from musterd.errors import MusterdError
from musterd.settings.patterns import Pattern

MAX_FILE_BYTES = 4 * 2**20

_KINDS = {field.name: field.type for field in msgspec.structs.fields(PlanClass)}


class PlanClassFile(Struct):
    classes: dict[str, PlanClass]
    not_understood: dict[str, str]
    """By class, the first requirement that we cannot check, and where it stands."""
    notes: list[str]
    """What was repaired or ignored."""
    bad_values: list[str]
    """Those of `not_understood` that are mistakes, rather than elements that we lack."""


def read_plan_classes(data: bytes, source: str) -> PlanClassFile:
    xml = LenientXmlFile(source, "plan_classes", decode_file(data, source, MAX_FILE_BYTES))
    if not xml.has_root:
        raise MusterdError(f"{source}, line 1: expected <plan_classes> around the whole file")
    found = PlanClassFile({}, {}, xml.notes, [])
    for element in xml.root:
        if element.tag != "plan_class":
            xml.note(element.sourceline, f"<{element.tag!s}> is no <plan_class>, and is ignored")
    for element in xml.root.iter("plan_class"):
        name = text(element, "name")
        if not name:
            xml.note(element.sourceline, "this <plan_class> has no <name>, and is ignored")
        elif name in found.classes:
            xml.note(element.sourceline, f"the class {name} is defined twice, and the first one counts")
        else:
            found.classes[name], problems = _plan_class(xml, element, found.bad_values)
            if problems:
                found.not_understood[name] = problems[0]
    return found


def _plan_class(xml: LenientXmlFile, element: Element, bad_values: list[str]) -> tuple[PlanClass, list[str]]:
    values: dict[str, Any] = {}
    problems = []
    for child in element:
        tag, written = str(child.tag), (child.text or "").strip()
        if tag == "plan_class":  # the next one, after a missing end tag
            continue
        place, kind = f"{xml.path}, line {child.sourceline}", _KINDS.get(tag)
        try:
            if kind is None or len(child):
                problems.append(f"<{tag}> ({place})")
            elif written in ("", "0") and kind not in (str, bool, Pattern | None):
                if not written:
                    xml.note(child.sourceline, f"the empty <{tag}> sets no bound")
                with suppress(ValueError):  # a scale cannot be 0, and a list gains nothing
                    values[tag] = _value("0", kind)
            elif get_origin(kind) is tuple:
                values[tag] = (*values.get(tag, ()), _value(written.lower(), get_args(kind)[0]))
            else:
                values[tag] = _value(written, kind)
        except ValueError as error:
            problems.append(f"<{tag}> {written[:100]!r} ({place}: {error})")
            bad_values.append(f"{place}: <{tag}> cannot be {written[:100]!r}: {error}")
    if values.get("ngpus", 1) < 0 and not (values.get("gpu_ram_used_mb") or values.get("min_gpu_ram_mb")):
        problems.append(
            f"a negative <ngpus> without <gpu_ram_used_mb> ({xml.path}, line {element.sourceline})"
        )
        del values["ngpus"]
    values["gpu_type"] = client_spelling(values.get("gpu_type", ""))
    return PlanClass(**values), problems


def _value(written: str, kind: Any) -> object:
    if kind is str:
        return written
    if kind is bool:
        return not written or msgspec.convert(written.lower(), bool, strict=False)
    if kind == Pattern | None:
        return Pattern(written)
    number = int(written) if re.fullmatch(r"[+-]?\d+", written) else float(written)
    return msgspec.convert(number, kind, strict=False)
