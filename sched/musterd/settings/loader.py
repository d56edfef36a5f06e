"""Reads musterd.toml and `--set KEY=VALUE`. A name goes to the group of `Settings` that has such a field."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from musterd.errors import MusterdError
from musterd.settings import Settings

MAX_FILE_BYTES = 2**20

ALIASES = {"cuda_multiplier": "gpu_multiplier"}
"""Older names that BOINC and PBS still accept."""


class Setting(NamedTuple):
    group: str
    type: Any


SETTINGS = {
    field.name: Setting(group.name, field.type)
    for group in msgspec.structs.fields(Settings)
    for field in msgspec.structs.fields(group.type)
}


def load_settings(path: Path | None, overrides: Iterable[str] = ()) -> Settings:
    """The defaults, then the file if there is one, then each `KEY=VALUE` in turn."""
    groups: dict[str, dict[str, object]] = {setting.group: {} for setting in SETTINGS.values()}
    for name, value in (*(_read_file(path) if path else ()), *map(_read_override, overrides)):
        groups[SETTINGS[name].group][name] = value
    try:
        return Settings(
            **{group.name: group.type(**groups[group.name]) for group in msgspec.structs.fields(Settings)}
        )
    except ValueError as error:  # a group's own check of one setting against another
        raise MusterdError(f"{path}: {error}" if path else str(error)) from None


def _read_file(path: Path) -> Iterator[tuple[str, object]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MusterdError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a settings file")
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise MusterdError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise MusterdError(
            f'{path} is not valid TOML: {error}. Write name = 1, name = true or name = "text"'
        ) from None
    except RecursionError:
        raise MusterdError(f"{path} nests its values too deeply") from None
    spellings: dict[str, str] = {}
    for key, value in document.items():
        place = f"{path}:{_line_of(key, text)}"
        if isinstance(value, dict) and _plain(key) not in SETTINGS:
            raise MusterdError(f"{place}: the file has no sections: remove the heading [{key}]")
        name = _resolve(key, place)
        if spellings.setdefault(name, key) != key:
            raise MusterdError(f"{place}: {key} and {spellings[name]} are the same setting: keep one")
        yield name, _convert(name, value, place)


def _line_of(key: str, text: str) -> int:
    match = re.search(rf"""^[ \t]*\[*[ \t]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", text, re.MULTILINE)
    return text.count("\n", 0, match.start() if match else 0) + 1


def _read_override(override: str) -> tuple[str, object]:
    key, equals, text = override.partition("=")
    name = _resolve(key, "--set")
    if not equals:
        raise MusterdError(f"--set: {name} needs a value, as in --set {name}=VALUE")
    value: object = text.strip()
    if SETTINGS[name].type is not str:
        with suppress(tomllib.TOMLDecodeError):  # then it is a bare word, as people type it in a shell
            value = tomllib.loads(f"value = {text}")["value"]
    return name, _convert(name, value, "--set")


def _plain(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return ALIASES.get(name, name)


def _resolve(key: str, place: str) -> str:
    name = _plain(key)
    if name in SETTINGS:
        return name
    nearest = difflib.get_close_matches(name, SETTINGS, n=1)
    remedy = f"did you mean {nearest[0]}?" if nearest else "docs/settings.md lists them all"
    raise MusterdError(f"{place}: there is no setting {key!r}; {remedy}")


def _convert(name: str, value: object, place: str) -> object:
    kind = SETTINGS[name].type
    if get_origin(kind) is tuple and not isinstance(value, list):
        value = [value]
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise MusterdError(f"{place}: bad value for {name}: {error}{_choices(kind)}") from None


def _choices(kind: Any) -> str:
    if kind is bool:
        return "; use true or false"
    words = get_args(kind)
    if words and all(isinstance(word, str | int) for word in words):
        return "; use one of " + ", ".join(map(str, words))
    return ""
