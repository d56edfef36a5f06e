"""The stock client's way of writing elements."""

import html
from types import EllipsisType


def elements(indent: int, /, **values: str | float | EllipsisType | None) -> str:
    """One line for each value: floats as C's `%f`, flags as 0 or 1, `...` as `<tag/>`, None left out."""
    margin = " " * indent
    lines = []
    for tag, value in values.items():
        if isinstance(value, float):
            lines.append(f"{margin}<{tag}>{value:f}</{tag}>\n")
        elif isinstance(value, int):
            lines.append(f"{margin}<{tag}>{value:d}</{tag}>\n")
        elif isinstance(value, str):
            lines.append(f"{margin}<{tag}>{value}</{tag}>\n")
        elif value is not None:
            lines.append(f"{margin}<{tag}/>\n")
    return "".join(lines)


def block(tag: str, content: str, indent: int = 0) -> str:
    margin = " " * indent
    return f"{margin}<{tag}>\n{content}{margin}</{tag}>\n"


def escaped(text: str) -> str:
    """The client escapes byte by byte, so one accented letter becomes two entities."""
    as_bytes = html.escape(text, quote=False).encode().decode("latin-1")
    return as_bytes.encode("ascii", "xmlcharrefreplace").decode()
