"""Reads the small TOML files that describe fleets and workloads."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from musterd.errors import MusterdError
from musterd.settings.toml_files import read_toml

T = TypeVar("T")


def read_description(path: Path, kind: type[T]) -> T:
    document, _ = read_toml(path)
    try:
        return msgspec.convert(_lowered(document), kind, strict=False)
    except RecursionError:  # a long dotted key, which tomllib reads without recursion
        raise MusterdError(f"{path} nests its values too deeply") from None
    except msgspec.ValidationError as error:
        raise MusterdError(f"{path}: {_located(str(error))}") from None


def _lowered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower().replace("-", "_"): _lowered(inner) for key, inner in value.items()}
    return [_lowered(inner) for inner in value] if isinstance(value, list) else value


def _located(message: str) -> str:
    """Turns "… - at `$.group[0].cpus`" into "[[group]] 1, cpus: …"."""
    problem, _, path = message.partition(" - at `$.")
    place = re.sub(r"^(\w+)\[(\d+)\]", lambda m: f"[[{m[1]}]] {int(m[2]) + 1}", path.rstrip("`"))
    return f"{place.replace('.', ', ')}: {problem}" if place else problem
