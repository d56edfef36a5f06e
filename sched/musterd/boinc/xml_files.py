"""Reads the XML files that people write for BOINC, and names the line of what is wrong with one."""

import re
from pathlib import Path

from lxml import etree

from musterd.errors import MusterdError
from musterd.text_files import decode_text, read_text

MAX_BYTES = 1_000_000

_PROLOG = re.compile(r"^\s*(?:<\?xml[^>]*>)?(?:\s*<!DOCTYPE[^>\[]*>)?")

Element = etree._Element


def _parse(content: str) -> Element:
    """Tags come out in lower case and without a namespace."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    root = etree.fromstring(content, parser)
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname.lower()
    return root


def _without_prolog(text: str) -> str:
    """Editors save a file in another encoding and leave its declaration as it was. Line numbers stay."""
    return _PROLOG.sub(lambda prolog: "\n" * prolog[0].count("\n"), text)


def error_at(source: str | Path, element: Element, problem: str) -> MusterdError:
    return MusterdError(f"{source}, line {element.sourceline}: {problem}")


def parse_file(data: bytes, source: str, *roots: str, max_bytes: int) -> Element:
    """For a file that must have one of these root elements."""
    if len(data) > max_bytes:
        raise MusterdError(f"{source} is larger than {max_bytes // 1024} KB; shorten it")
    try:
        root = _parse(_without_prolog(decode_text(data, source)))
    except etree.XMLSyntaxError as error:
        raise MusterdError(f"{source}, line {error.lineno}: not well-formed XML: {error.msg}") from None
    if root.tag not in roots:
        expected = " or ".join(f"<{name}>" for name in roots)
        raise error_at(source, root, f"expected {expected}, found <{root.tag!s}>")
    return root


class XmlFile:
    """As in BOINC, the root element may be left out."""

    def __init__(self, path: Path, root: str) -> None:
        self.path = path
        text = _without_prolog(read_text(path, MAX_BYTES))
        try:
            self.root = _parse(f"<{root}>{text}</{root}>")
        except etree.XMLSyntaxError as error:
            raise MusterdError(f"{path}, line {error.lineno}: {error.msg.partition(', line ')[0]}") from None
        if len(self.root) == 1 and self.root[0].tag == root:
            self.root = self.root[0]

    def error(self, element: Element, problem: str) -> MusterdError:
        return error_at(self.path, element, problem)

    def expect(self, parent: Element, *tags: str) -> None:
        """Refuses any other child, which is most often a misspelling."""
        for child in parent:
            if child.tag not in tags:
                raise self.error(
                    child, f"<{parent.tag!s}> cannot hold <{child.tag!s}>; it takes {', '.join(tags)}"
                )

    def flag(self, parent: Element, tag: str) -> bool:
        element = parent.find(tag)
        if element is None:
            return False
        value = (element.text or "").strip().lower()
        if value not in ("", "0", "1", "true", "false"):
            raise self.error(element, f"<{tag}> must be empty, 0 or 1")
        return value not in ("0", "false")

    def number(self, parent: Element, tag: str) -> float | None:
        element = parent.find(tag)
        if element is None:
            return None
        try:
            number = float(element.text or "")
        except ValueError:
            number = float("nan")
        if not abs(number) < float("inf"):
            raise self.error(element, f"<{tag}> must be a number, not {element.text or ''!r}")
        return number


def text(parent: Element, tag: str) -> str:
    return parent.findtext(tag, "").strip()


def texts(parent: Element, tag: str) -> tuple[str, ...]:
    return tuple((element.text or "").strip() for element in parent.findall(tag))
