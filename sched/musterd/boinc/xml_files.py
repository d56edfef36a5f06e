"""Reads the XML files that people write for BOINC, and names the line of what is wrong with one."""

import re
from pathlib import Path

from lxml import etree

from musterd.errors import MusterdError
from musterd.text_files import decode_text, read_text

MAX_BYTES = 1_000_000

_PROLOG = re.compile(r"^\s*(?:<\?xml[^>]*>)?(?:\s*<!DOCTYPE[^>\[]*>)?")

Element = etree._Element


def parse_xml(content: str, *, recover: bool = False) -> tuple[Element, list[etree._LogEntry]]:
    """Returns the errors that it recovered from too. Tags come out in lower case and without a namespace."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, recover=recover)
    root = etree.fromstring(content, parser)
    for element in root.iter(etree.Element):
        element.tag = re.split("[}:]", str(element.tag))[-1].lower()
    return root, list(parser.error_log.filter_from_errors())


def _without_prolog(text: str) -> str:
    """Editors save a file in another encoding and leave its declaration as it was. Line numbers stay."""
    return _PROLOG.sub(lambda prolog: "\n" * prolog[0].count("\n"), text)


def error_at(source: str | Path, element: Element, problem: str) -> MusterdError:
    return MusterdError(f"{source}, line {element.sourceline}: {problem}")


def decode_file(data: bytes, source: str, max_bytes: int) -> str:
    if len(data) > max_bytes:
        raise MusterdError(f"{source} is larger than {max_bytes // 1024} KB; shorten it")
    return decode_text(data, source)


def parse_document(text: str, source: str, *roots: str) -> Element:
    """For well-formed XML that must have one of these root elements."""
    try:
        root, _ = parse_xml(_without_prolog(text))
    except etree.XMLSyntaxError as error:
        raise MusterdError(f"{source}, line {error.lineno}: not well-formed XML: {error.msg}") from None
    if root.tag not in roots:
        expected = " or ".join(f"<{name}>" for name in roots)
        raise error_at(source, root, f"expected {expected}, found <{root.tag!s}>")
    return root


def parse_file(data: bytes, source: str, *roots: str, max_bytes: int) -> Element:
    return parse_document(decode_file(data, source, max_bytes), source, *roots)


class XmlFile:
    """As in BOINC, the root element may be left out. With `text`, `path` only names it in messages."""

    def __init__(self, path: Path | str, root: str, text: str | None = None) -> None:
        self.path = Path(path)
        try:
            self.root = self._parse(
                _without_prolog(read_text(self.path, MAX_BYTES) if text is None else text), root
            )
        except etree.XMLSyntaxError as error:
            raise MusterdError(f"{path}, line {error.lineno}: {error.msg.partition(', line ')[0]}") from None
        self.has_root = len(self.root) == 1 and self.root[0].tag == root
        if self.has_root:
            self.root = self.root[0]

    def _parse(self, text: str, root: str) -> Element:
        return parse_xml(f"<{root}>{text}</{root}>")[0]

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
