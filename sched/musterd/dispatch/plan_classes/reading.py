"""Reads plan_class_spec.xml."""

import re
from typing import Any, get_args, get_origin

import msgspec
from lxml import etree

from musterd.dispatch.plan_classes.spec import PlanClass, client_spelling
from musterd.errors import MusterdError
from musterd.settings.patterns import Pattern

MAX_FILE_BYTES = 4 * 2**20

_KINDS = {field.name: field.type for field in msgspec.structs.fields(PlanClass)}


def read_plan_classes(data: bytes, source: str) -> tuple[dict[str, PlanClass], dict[str, str]]:
    """The classes by name, and for those with a requirement that we do not know, where it stands."""
    classes: dict[str, PlanClass] = {}
    unknown: dict[str, str] = {}
    for element in _root(data, source):
        if _tag(element) != "plan_class":
            raise _error(source, element, f"expected <plan_class>, found <{element.tag}>")
        plan = _plan_class(element, source)
        if plan.name in classes:
            raise _error(source, element, f"the class {plan.name} is defined twice; rename or remove one")
        classes[plan.name] = plan
        for child in element:
            if _tag(child) not in _KINDS:
                unknown.setdefault(plan.name, f"<{child.tag}> ({source}, line {child.sourceline})")
    return classes, unknown


def _root(data: bytes, source: str) -> etree._Element:
    if len(data) > MAX_FILE_BYTES:
        raise MusterdError(f"{source} is larger than {MAX_FILE_BYTES // 2**20} MB; remove unused classes")
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise MusterdError(f"{source}, line {error.lineno}: not well-formed XML: {error.msg}") from None
    if _tag(root) != "plan_classes":
        raise _error(source, root, f"expected <plan_classes>, found <{root.tag}>")
    return root


def _plan_class(element: etree._Element, source: str) -> PlanClass:
    values: dict[str, Any] = {}
    for child in element:
        tag = _tag(child)
        if (kind := _KINDS.get(tag)) is None:
            continue
        if len(child):
            raise _error(source, child, f"<{tag}> must hold text alone")
        text = (child.text or "").strip()
        try:
            if get_origin(kind) is tuple:
                values[tag] = (*values.get(tag, ()), _value(text.lower(), get_args(kind)[0]))
            else:
                values[tag] = _value(text, kind)
        except ValueError as error:
            raise _error(source, child, f"<{tag}> cannot be {text!r}: {error}") from None
    if not values.get("name"):
        raise _error(source, element, "this <plan_class> needs a <name>")
    if values.get("ngpus", 1) < 0 and not (values.get("gpu_ram_used_mb") or values.get("min_gpu_ram_mb")):
        raise _error(source, element, "a negative <ngpus> needs <gpu_ram_used_mb>")
    return PlanClass(**values | {"gpu_type": client_spelling(values.get("gpu_type", ""))})


def _value(text: str, kind: Any) -> object:
    if kind is str:
        return text
    if kind is bool:
        return not text or msgspec.convert(text.lower(), bool, strict=False)
    if kind == Pattern | None:
        return Pattern(text)
    return msgspec.convert(int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text), kind, strict=False)


def _tag(element: etree._Element) -> str:
    return str(element.tag).lower()


def _error(source: str, element: etree._Element, problem: str) -> MusterdError:
    return MusterdError(f"{source}, line {element.sourceline}: {problem}")
