from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

class Kind(IntEnum):
    TEXT = 0
    RAW = 1  # all that follows the tag's name: attributes, `>`, then the content
    INTEGER = 2
    NUMBER = 3
    FLAG = 4
    NESTED = 5

class Member:
    def __init__(self, tag: str, name: str, kind: Kind, repeated: bool, inner: Reader | None) -> None: ...

class Reader:
    def __init__(self, make: Callable[..., Any], members: Iterable[Member]) -> None: ...
    def read(self, text: bytes, start: int, end: int) -> Any:
        """Calls `make` with the members that `text[start:end]` holds. Other elements are skipped whole."""
