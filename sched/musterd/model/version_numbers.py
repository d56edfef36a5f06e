"""Three-part version numbers, such as a client's. An app's have two parts: see `model.apps`."""

import re

from musterd.errors import MusterdError


def dotted(version: float) -> str:
    """70216 as 7.2.16."""
    number = int(version)
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def parse_client_version(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2}))?(?:\.([0-9]{1,2}))?", text)
    if not match:
        raise MusterdError(f"{text!r} is not a client version such as 7.20.5, or 0 for any")
    major, minor, release = map(int, match.groups("0"))
    return 10_000 * major + 100 * minor + release


def with_release(number: int) -> int:
    """Older projects leave out the release: their 706 is 7.6.0."""
    return number * 100 if number < 10_000 else number
