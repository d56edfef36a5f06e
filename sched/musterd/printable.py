"""Text from hosts and users, made safe for a terminal or a log."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escapes what would steer a terminal or start a new line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
