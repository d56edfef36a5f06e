"""Reads the preferences that an operator sets for a user."""

from typing import Literal

import msgspec
from lxml import etree

from musterd.boinc.preferences import MAX_PREFERENCES, REFUSALS, checked_venue, normalise_preferences
from musterd.boinc.request import Preferences
from musterd.boinc.xml_files import error_at, parse_file
from musterd.errors import MusterdError

_FLAGS = ("allow_non_preferred_apps", "allow_beta_work", *REFUSALS)
_NUMBERS = ("app_id", "max_jobs", "max_cpus", "yes", "no", "resource_share", *Preferences.__struct_fields__)


def read_preferences(data: bytes, source: str, now: float) -> tuple[Literal["global", "project"], str]:
    """Their kind, and the text to store. Global ones are dated `now`, so that hosts take them."""
    root = parse_file(data, source, "project_preferences", "global_preferences", max_bytes=MAX_PREFERENCES)
    for element in root.iter(etree.Element):
        text = (element.text or "").strip()
        try:
            if element.tag in _FLAGS:  # clients know no `true`
                element.text = str(int(not text or msgspec.convert(text.lower(), bool, strict=False)))
            elif element.tag in _NUMBERS and not float(text) >= 0:
                raise ValueError("it must be 0 or more")
            elif element.tag == "venue" and not checked_venue(element.get("name", "")):
                raise MusterdError('a <venue> needs name="..."')
        except ValueError as error:
            raise error_at(source, element, f"<{element.tag!s}> cannot be {text!r}: {error}") from None
        except MusterdError as error:
            raise error_at(source, element, str(error)) from None
    inner = "".join(etree.tostring(child, encoding="unicode") for child in root)
    xml = normalise_preferences(inner, now if root.tag == "global_preferences" else None)
    if len(inner) > MAX_PREFERENCES or (inner and not xml):
        raise MusterdError(f"{source} comes to more than {MAX_PREFERENCES} characters; shorten it")
    return "global" if root.tag == "global_preferences" else "project", xml
