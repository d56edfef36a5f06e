"""Reads the small TOML files that describe fleets and workloads."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.inspect import StructType, VarTupleType, type_info

from musterd.errors import MusterdError
from musterd.settings.toml_files import read_toml, suggestion

T = TypeVar("T")


def read_description(path: Path, kind: type[T]) -> T:
    document, _ = read_toml(path)
    try:
        document = _lowered(document)
        _check_keys(document, type_info(kind), str(path))
        return msgspec.convert(document, kind, strict=False)
    except RecursionError:  # a long dotted key, which tomllib reads without recursion
        raise MusterdError(f"{path} nests its values too deeply") from None
    except msgspec.ValidationError as error:
        raise MusterdError(f"{path}: {_located(str(error))}") from None


def _lowered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower().replace("-", "_"): _lowered(inner) for key, inner in value.items()}
    return [_lowered(inner) for inner in value] if isinstance(value, list) else value


def _check_keys(table: object, kind: object, place: str) -> None:
    """Finds the mistakes for which msgspec's own message does not say what to write."""
    if not (isinstance(table, dict) and isinstance(kind, StructType)):
        return
    fields = {field.encode_name: field.type for field in kind.fields}
    for key, value in table.items():
        if key not in fields:
            remedy = suggestion(key, fields, f"use one of {', '.join(fields)}")
            raise MusterdError(f"{place}: there is no field {key!r}; {remedy}")
        inner = fields[key]
        if isinstance(inner, VarTupleType) and isinstance(inner.item_type, StructType):
            if not isinstance(value, list):
                raise MusterdError(f"{place}: write [[{key}]], with double brackets, above each {key}")
            for number, item in enumerate(value, 1):
                _check_keys(item, inner.item_type, f"{place}: [[{key}]] {number}")


def _located(message: str) -> str:
    """Turns "… - at `$.group[0].cpus`" into "[[group]] 1, cpus: …"."""
    problem, _, path = message.partition(" - at `$.")
    place = re.sub(r"^(\w+)\[(\d+)\]", lambda m: f"[[{m[1]}]] {int(m[2]) + 1}", path.rstrip("`"))
    return f"{place.replace('.', ', ')}: {problem}" if place else problem
