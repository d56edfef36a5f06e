"""Reads the TOML files that people write."""

import tomllib
from pathlib import Path
from typing import Any

from musterd.errors import MusterdError

MAX_FILE_BYTES = 2**20


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """The document, and its text."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MusterdError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a TOML file: shorten it")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text), text
    except UnicodeDecodeError:
        raise MusterdError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise MusterdError(
            f'{path} is not valid TOML: {error}. Write name = 1, name = true or name = "text"'
        ) from None
    except RecursionError:
        raise MusterdError(f"{path} nests its values too deeply") from None
