"""Reads plan_class_spec.xml."""

import re
from typing import Any, get_args, get_origin

import msgspec
from lxml import etree

from musterd.boinc.xml_files import error_at, parse_file
from musterd.dispatch.plan_classes.spec import PlanClass, client_spelling
from musterd.settings.patterns import Pattern

MAX_FILE_BYTES = 4 * 2**20

_KINDS = {field.name: field.type for field in msgspec.structs.fields(PlanClass)}


def read_plan_classes(data: bytes, source: str) -> tuple[dict[str, PlanClass], dict[str, str]]:
    """The classes by name, and for those with a requirement that we do not know, where it stands."""
    classes: dict[str, PlanClass] = {}
    unknown: dict[str, str] = {}
    for element in parse_file(data, source, "plan_classes", max_bytes=MAX_FILE_BYTES):
        if element.tag != "plan_class":
            raise error_at(source, element, f"expected <plan_class>, found <{element.tag!s}>")
        plan = _plan_class(element, source)
        if plan.name in classes:
            raise error_at(source, element, f"the class {plan.name} is defined twice; rename or remove one")
        classes[plan.name] = plan
        for child in element:
            if child.tag not in _KINDS:
                unknown.setdefault(plan.name, f"<{child.tag!s}> ({source}, line {child.sourceline})")
    return classes, unknown


def _plan_class(element: etree._Element, source: str) -> PlanClass:
    values: dict[str, Any] = {}
    for child in element:
        tag = str(child.tag)
        if (kind := _KINDS.get(tag)) is None:
            continue
        if len(child):
            raise error_at(source, child, f"<{tag}> must hold text alone")
        text = (child.text or "").strip()
        try:
            if get_origin(kind) is tuple:
                values[tag] = (*values.get(tag, ()), _value(text.lower(), get_args(kind)[0]))
            else:
                values[tag] = _value(text, kind)
        except ValueError as error:
            raise error_at(source, child, f"<{tag}> cannot be {text!r}: {error}") from None
    if not values.get("name"):
        raise error_at(source, element, "this <plan_class> needs a <name>")
    if values.get("ngpus", 1) < 0 and not (values.get("gpu_ram_used_mb") or values.get("min_gpu_ram_mb")):
        raise error_at(source, element, "a negative <ngpus> needs <gpu_ram_used_mb>")
    values["gpu_type"] = client_spelling(values.get("gpu_type", ""))
    return PlanClass(**values)


def _value(text: str, kind: Any) -> object:
    if kind is str:
        return text
    if kind is bool:
        return not text or msgspec.convert(text.lower(), bool, strict=False)
    if kind == Pattern | None:
        return Pattern(text)
    return msgspec.convert(int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text), kind, strict=False)
