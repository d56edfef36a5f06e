"""The XML in BOINC's database. It is seldom well-formed, so it is searched as BOINC does, not parsed."""

import re
from xml.sax.saxutils import unescape


def blocks(xml: str, tag: str) -> list[str]:
    return [block.strip() for block in re.findall(f"<{tag}>(.*?)</{tag}>", xml, re.DOTALL)]


def value(xml: str, tag: str) -> str:
    found = blocks(xml, tag)
    return unescape(found[0], {"&quot;": '"', "&apos;": "'"}) if found else ""


def size(xml: str, tag: str) -> int:
    """Raises ValueError."""
    return int(min(float(value(xml, tag) or 0), 2**53))


def other_tags(xml: str, *known: str) -> set[str]:
    """Those of a workunit's own elements that are not known."""
    own = re.sub(r"<(file_ref|command_line)>.*?</\1>", "", "".join(blocks(xml, "workunit")), flags=re.DOTALL)
    return set(re.findall(r"<(\w{1,64})\s*/?>", own)).difference(known)


def flag(xml: str, tag: str) -> bool:
    return re.search(rf"<{tag}\s*/>|<{tag}>\s*[1-9]", xml) is not None


def files(xml: str) -> list[tuple[str, str]]:
    """Each file_ref, with the file_info that it names."""
    infos = {value(info, "name"): info for info in blocks(xml, "file_info") + blocks(xml, "file")}
    return [
        (reference, infos.get(value(reference, "file_name"), "")) for reference in blocks(xml, "file_ref")
    ]
