from typing import Any, TypeAlias

TEXT: int
"""Trimmed text, its entities decoded. An empty-element tag reads as "1"."""
NESTED: int
RAW: int
"""Everything after the element's name, up to its end tag: attributes, `>`, then the content."""
REPEATED: int

Schema: TypeAlias = dict[bytes, tuple[str, int, "Schema | None"]]

def read_elements(text: bytes, start: int, end: int, schema: Schema) -> dict[str, Any]:
    """The elements in `text[start:end]`, by a table of tag: (key, kind, children). Others are skipped whole."""
