"""Reads the XML files that BOINC's server reads, which it does not require to be well-formed."""

import difflib
import re
from pathlib import Path

from lxml import etree

from musterd.boinc.xml_files import Element, XmlFile, parse_xml
from musterd.errors import MusterdError

_MAX_NOTES = 100
_LIKE_A_MISSPELLING = 0.9

# After its first error the library drops entities, but not character references.
_AMPERSAND = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|$)|&(?!#[0-9]+;|#x[0-9a-fA-F]+;)(?:([a-z]{2,4});)?", re.DOTALL
)
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_MACRO = re.compile(r"outfile_[0-9]+|upload_url")
_MISMATCH = re.compile(r"mismatch: (\S+) line ([0-9]+) and (\S+)")
_FOLLOW_FROM_OTHERS = ("ERR_TAG_NAME_MISMATCH", "ERR_TAG_NOT_FINISHED", "ERR_LTSLASH_REQUIRED")


class LenientXmlFile(XmlFile):
    """Takes what BOINC takes. `notes` lists what was repaired or ignored."""

    def __init__(self, path: Path | str, root: str, text: str | None = None) -> None:
        self.notes: list[str] = []
        super().__init__(path, root, text)

    def note(self, line: int | None, text: str) -> None:
        if len(self.notes) < _MAX_NOTES:
            self.notes.append(f"{self.path}, line {line}: {text}")

    def expect(self, parent: Element, *tags: str) -> None:
        """Refuses only what looks like a misspelling, since BOINC would ignore what was meant."""
        for child in parent:
            if child.tag in tags:
                continue
            if meant := difflib.get_close_matches(str(child.tag), tags, 1, _LIKE_A_MISSPELLING):
                raise self.error(child, f"<{parent.tag!s}> cannot hold <{child.tag!s}>; write <{meant[0]}>")
            self.note(child.sourceline, f"<{child.tag!s}> has no effect in <{parent.tag!s}>")

    def number(self, parent: Element, tag: str) -> float | None:
        element = parent.find(tag)
        if element is None or (element.text or "").strip():
            return super().number(parent, tag)
        self.note(element.sourceline, f"the empty <{tag}> is read as 0")
        return 0.0

    def _parse(self, text: str, root: str) -> Element:
        text = _AMPERSAND.sub(_reference, text)
        tree, errors = parse_xml(f"<{root}>{text}</{root}>", recover=True)
        mismatches = [error for error in errors if error.type_name == "ERR_TAG_NAME_MISMATCH"]
        if mismatches:
            tree = self._close_values(tree)
        lower = text.lower()
        is_cut = any(f"</{each.tag!s}" not in lower for each in tree.iterdescendants() if len(each))
        if errors and (is_cut or any(_loses_the_rest(error.type_name) for error in errors)):
            first = (mismatches or errors)[0]
            raise MusterdError(
                f"{self.path}, line {first.line}: not well-formed XML: {first.message.strip()}"
            )
        for error in errors:
            if error.type_name not in _FOLLOW_FROM_OTHERS:
                problem = error.message.strip().splitlines()[0][:80]
                self.note(error.line, f"read in spite of this error: {problem}")
            elif found := _MISMATCH.search(error.message):
                opened, line, closed = found.groups()
                if f"<{closed.lower()}>" not in lower or (int(line) == error.line and not self.notes):
                    self.note(error.line, f"</{closed}> is read as </{opened}>")
        if errors and not self.notes:
            self.note(errors[0].line, f"read in spite of this error: {errors[0].message.strip()}")
        return tree

    def _close_values(self, tree: Element) -> Element:
        """The library takes all that follows an unclosed value for that value's content."""
        open_elements = [etree.Element("document")]
        for event, element in etree.iterwalk(tree, ("start", "end")):
            if event == "end":
                if len(open_elements) > 2:
                    open_elements.pop()
                continue
            value, tag = open_elements[-1], str(element.tag)
            if (
                len(open_elements) > 2
                and (value.text or "").strip()
                and not (len(value) or _MACRO.match(tag))
            ):
                open_elements.pop()
                if tag == value.tag:
                    self.note(element.sourceline, f"the second <{tag}> is read as </{tag}>")
                    continue
                self.note(value.sourceline, f"the missing </{value.tag!s}> is supplied")
            copy = etree.SubElement(open_elements[-1], tag)
            copy.text, copy.tail = element.text, element.tail
            copy.sourceline = element.sourceline  # type: ignore[misc]
            open_elements.append(copy)
        return open_elements[1]


def _reference(match: re.Match[str]) -> str:
    if match[0].startswith("<"):
        return match[0]
    return f"&#{ord(_ENTITIES[match[1]])};" if match[1] in _ENTITIES else f"&#38;{match[0][1:]}"


def _loses_the_rest(error: str) -> bool:
    return error.endswith(("DOCUMENT_END", "RESOURCE_LIMIT", "INTERNAL_ERROR", "COMMENT_NOT_FINISHED"))
