"""A user's preferences. Each text is XML without its outer tags. Reading a hostile one never raises."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from xml.sax.saxutils import escape

from lxml import etree
from msgspec import Struct

from musterd.boinc.request import Preferences
from musterd.errors import MusterdError
from musterd.model.tasks import Resource

MAX_PREFERENCES = 65_536
"""Characters. A longer text counts as empty."""

_MAX_DEPTH = 8
REFUSALS = {
    "no_cpu": {Resource.CPU},
    "no_cuda": {Resource.NVIDIA},
    "no_ati": {Resource.AMD},
    "no_intel_gpu": {Resource.INTEL},
    "no_apple_gpu": {Resource.APPLE},
    "no_gpus": set(Resource) - {Resource.CPU},
}
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_OUTER_TAGS = ("global_preferences", "project_preferences", "scheduler_reply", "scheduler_request", "account")
_PARSER = etree.XMLParser(recover=True, resolve_entities=False, remove_comments=True, remove_pis=True)


class ProjectPreferences(Struct, frozen=True, kw_only=True):
    app_ids: frozenset[int] = frozenset()
    """Empty: all apps."""
    allow_non_preferred_apps: bool = False
    allow_beta_work: bool = False
    refused: frozenset[Resource] = frozenset()
    max_jobs: int = 0
    max_cpus: int = 0
    keywords_yes: tuple[int, ...] = ()
    keywords_no: tuple[int, ...] = ()


def project_preferences(xml: str, venue: str) -> ProjectPreferences:
    return _project_preferences(_bounded(xml), venue)


def global_preferences(xml: str, venue: str) -> Preferences:
    """The result is shared between callers: do not change it."""
    return _global_preferences(_bounded(xml), venue)


def preference(xml: str, venue: str, tag: str) -> str | None:
    """The text of one element, at any depth of the part that applies to the venue."""
    texts = _values(_bounded(xml), venue).get(tag)
    return texts[0] if texts else None


def number(text: str | None) -> float:
    """0 for anything but a finite, positive number."""
    try:
        value = float(text or 0)
    except ValueError:
        return 0.0
    return value if 0 < value < math.inf else 0.0


def checked_venue(name: str) -> str:
    """For a name that an operator typed; an empty one is no venue."""
    if name and not _PLAIN_NAME.fullmatch(name):
        raise MusterdError(f"{name!r} cannot name a venue; use one word, such as home, school or work")
    return name


def normalise_preferences(xml: str, mod_time: float | None = None) -> str:
    """The same preferences, an element to a line, with nothing that could end the element around them."""
    root = preferences_tree(_bounded(xml))
    lines = []
    if mod_time is not None:
        etree.strip_elements(root, "mod_time")
        lines.append(f"<mod_time>{mod_time:.6f}</mod_time>\n")
    lines += _lines(root, _MAX_DEPTH)
    return _bounded("".join(lines))


def _lines(parent: etree._Element, depth: int) -> Iterator[str]:
    for element in parent.iterchildren(etree.Element):
        tag = str(element.tag)
        if not _PLAIN_NAME.fullmatch(tag) or tag in _OUTER_TAGS:
            continue
        name = element.get("name", "")
        start = f'{tag} name="{name}"' if _PLAIN_NAME.fullmatch(name) else tag
        if len(element) or tag == "venue":
            if depth:
                yield from (f"<{start}>\n", *_lines(element, depth - 1), f"</{tag}>\n")
        elif text := " ".join((element.text or "").split()):
            yield f"<{start}>{escape(text)}</{tag}>\n"
        else:
            yield f"<{start}/>\n"


def _bounded(xml: str) -> str:
    return xml if len(xml) <= MAX_PREFERENCES else ""


def preferences_tree(xml: str) -> etree._Element:
    return etree.fromstring(f"<preferences>{xml}</preferences>".encode(errors="replace"), _PARSER)


@lru_cache(maxsize=256)
def _values(xml: str, venue: str) -> dict[str, list[str]]:
    """Texts by tag: of the venue's block if there is one, else of all that is in no venue."""
    root = scope = preferences_tree(xml)
    for block in root.findall("venue"):
        root.remove(block)
        if scope is root and block.get("name") == venue:
            scope = block
    values: dict[str, list[str]] = {}
    for element in scope.iterdescendants(etree.Element):
        values.setdefault(str(element.tag), []).append((element.text or "").strip())
    values["mod_time"] = [root.findtext("mod_time", "")]
    return values


@lru_cache(maxsize=1024)
def _project_preferences(xml: str, venue: str) -> ProjectPreferences:
    values = _values(xml, venue)

    def flag(tag: str) -> bool:
        return any(text.lower() in ("", "true") or number(text) for text in values.get(tag, [])[:1])

    def counts(tag: str) -> tuple[int, ...]:
        return tuple(int(count) for count in map(number, values.get(tag, ())) if 1 <= count < 2**31)

    return ProjectPreferences(
        app_ids=frozenset(int(app_id) for app_id in map(number, values.get("app_id", ())) if app_id >= 1),
        allow_non_preferred_apps=flag("allow_non_preferred_apps"),
        allow_beta_work=flag("allow_beta_work"),
        refused=frozenset(resource for tag, refused in REFUSALS.items() if flag(tag) for resource in refused),
        max_jobs=min(counts("max_jobs"), default=0),
        max_cpus=min(counts("max_cpus"), default=0),
        keywords_yes=counts("yes"),
        keywords_no=counts("no"),
    )


@lru_cache(maxsize=1024)
def _global_preferences(xml: str, venue: str) -> Preferences:
    values = _values(xml, venue)
    return Preferences(*(number(values.get(tag, [""])[0]) for tag in Preferences.__struct_fields__))
