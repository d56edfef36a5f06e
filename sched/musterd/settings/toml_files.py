"""Reads the TOML files that people write."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from musterd.errors import MusterdError
from musterd.text_files import read_text

MAX_FILE_BYTES = 2**20


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """The document, and its text."""
    text = read_text(path, MAX_FILE_BYTES)
    try:
        return tomllib.loads(text), text
    except tomllib.TOMLDecodeError as error:
        raise MusterdError(
            f'{path} is not valid TOML: {error}. Write name = 1, name = true or name = "text"'
        ) from None
    except RecursionError:
        raise MusterdError(f"{path} nests its values too deeply") from None


def suggestion(key: str, known: Iterable[str], otherwise: str) -> str:
    """What to tell someone who wrote an unknown key."""
    nearest = difflib.get_close_matches(key, known, n=1)
    return f"did you mean {nearest[0]}?" if nearest else otherwise
