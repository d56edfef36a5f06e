"""Reads the small TOML files that describe fleets and workloads."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from musterd.errors import MusterdError

T = TypeVar("T")

MAX_FILE_BYTES = 2**20


def read_description(path: Path, kind: type[T]) -> T:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MusterdError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for such a file")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return msgspec.convert(_lowered(document), kind, strict=False)
    except UnicodeDecodeError:
        raise MusterdError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise MusterdError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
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
