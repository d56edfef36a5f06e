"""The POSIX extended patterns that BOINC's configuration files hold."""

import re
import string
import warnings

MAX_SUBJECT = 1024
"""Hosts choose the text that is searched, so only this much of it counts."""

_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class Pattern:
    """Raises `ValueError` for a text that is not a pattern."""

    def __init__(self, text: str) -> None:
        self.text = text
        translated = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], name[0]), text)
        try:
            with warnings.catch_warnings(action="error"):  # an unknown class is only a warning to `re`
                self._compiled = re.compile(translated)
        except (re.error, FutureWarning, OverflowError, RecursionError) as error:
            raise ValueError(f"{text!r} is not a valid pattern: {error}") from None

    def occurs_in(self, subject: str) -> bool:
        return self._compiled.search(subject, 0, MAX_SUBJECT) is not None
