"""Reads musterd.toml and `--set KEY=VALUE`. A name goes to the group of `Settings` that has such a field."""

import datetime
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from musterd.errors import MusterdError
from musterd.settings import Settings
from musterd.settings.toml_files import read_toml, suggestion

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


class _Given(NamedTuple):
    name: str
    value: object
    place: str

    @property
    def group(self) -> str:
        return SETTINGS[self.name].group


def load_settings(path: Path | None, overrides: Iterable[str] = ()) -> Settings:
    """The defaults, then the file if there is one, then each `KEY=VALUE` in turn."""
    given = _read_file(path) if path else {}
    for override in overrides:
        _apply_override(override, given)
    return Settings(
        **{
            group.name: _make_group(group.type, [each for each in given.values() if each.group == group.name])
            for group in msgspec.structs.fields(Settings)
        }
    )


def _make_group(kind: Any, given: list[_Given]) -> Any:
    values = {each.name: _convert(each) for each in given}
    try:
        return kind(**values)
    except ValueError as error:  # the group's own check
        complaint = str(error)
    for each in given:
        try:
            kind(**{each.name: values[each.name]})
        except ValueError as error:
            if str(error) == complaint:
                raise MusterdError(f"{each.place}: bad value for {each.name}: {complaint}") from None
    raise MusterdError(f"the settings disagree: {complaint}")


def _read_file(path: Path) -> dict[str, _Given]:
    document, text = read_toml(path)
    given: dict[str, _Given] = {}
    for key, value in document.items():
        place = f"{path}:{_line_of(key, text)}"
        if isinstance(value, dict) and plain_name(key) not in SETTINGS and value.keys() & SETTINGS.keys():
            raise MusterdError(f"{place}: there is no section {key!r}: remove the heading [{key}]")
        name = _resolve(key, place)
        if name in given:
            raise MusterdError(f"{place}: {key} is the same setting as at {given[name].place}: keep one")
        given[name] = _Given(name, value, place)
    return given


def _line_of(key: str, text: str) -> int:
    match = re.search(rf"""^[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", text, re.MULTILINE)
    return text.count("\n", 0, match.start() if match else 0) + 1


def _apply_override(override: str, given: dict[str, _Given]) -> None:
    """`table.key=VALUE` changes one key of a table, and keeps the others."""
    key, equals, text = override.partition("=")
    key, dot, inner_key = key.partition(".")
    name = _resolve(key, "--set")
    if not equals:
        raise MusterdError(f"--set: {name} needs a value, as in --set {name}=VALUE")
    value: object = text.strip()
    if SETTINGS[name].type not in (str, str | None):
        with suppress(tomllib.TOMLDecodeError):  # then it is a bare word, as people type it in a shell
            value = tomllib.loads(f"value = {text}")["value"]
    if dot:
        table = given[name].value if name in given else None
        value = {**(table if isinstance(table, dict) else {}), plain_name(inner_key): value}
    given[name] = _Given(name, value, "the command line")


def plain_name(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return ALIASES.get(name, name)


def _resolve(key: str, place: str) -> str:
    name = plain_name(key)
    if name in SETTINGS:
        return name
    remedy = suggestion(name, SETTINGS, "docs/reference/settings.md lists them all")
    raise MusterdError(f"{place}: there is no setting {key!r}; {remedy}")


def _convert(given: _Given) -> object:
    name, value, place = given
    kind = SETTINGS[name].type
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if any(get_origin(each) is tuple for each in kinds) and not isinstance(value, list):
        value = [value]
    if isinstance(value, datetime.time):  # TOML's reading of a PBS duration such as 12:00:00
        value = value.isoformat()
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise MusterdError(f"{place}: bad value for {name}: {error}{_choices(kinds)}") from None


def _choices(kinds: tuple[Any, ...]) -> str:
    if bool in kinds:
        return "; use true or false"
    words = [str(word) for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    return "; use one of " + ", ".join(words) if words else ""
