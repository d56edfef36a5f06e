from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, Final

class ScanError(ValueError): ...

class Kind(IntEnum):
    RECORD = 0
    GROUP = 1
    INT32 = 2
    INT64 = 3
    FLOAT = 4
    FLAG = 5
    TEXT = 6
    ESCAPED_TEXT = 7
    STDERR = 8
    RAW = 9

class Rule:
    tag: Final[bytes]
    kind: Final[Kind]
    attribute: Final[str]
    max_bytes: Final[int]
    max_count: Final[int]
    make: Final[Callable[..., object] | None]
    children: Final[tuple[Rule, ...]]
    def __init__(
        self,
        tag: str,
        kind: Kind,
        attribute: str = "",
        *,
        max_bytes: int = 0,
        max_count: int = 0,
        make: Callable[..., object] | None = None,
        children: Iterable[Rule] = (),
    ) -> None: ...

def scan(root: Rule, text: bytes, max_items: int) -> Any: ...
def safe_text(data: bytes) -> str: ...
