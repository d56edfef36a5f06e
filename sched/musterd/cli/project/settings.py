"""musterd settings"""

import re
from typing import Annotated

import msgspec
from typer import Option

from musterd.cli.common import JsonOption, SetOption, open_project, print_json, printable
from musterd.settings import Settings
from musterd.settings.loader import SETTINGS

_SECRET_NAME = re.compile("secret|password")
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^:/@]*:).*(?=@)|(?<=password=)[^&]*")


def command(
    changed: Annotated[bool, Option("--changed", help="Only those that differ from the default.")] = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the settings that `serve` would use now, without passwords."""
    values, defaults = _flat(open_project(overrides).settings), _flat(Settings())
    shown = {
        name: _hidden(name, value) for name, value in values.items() if not changed or value != defaults[name]
    }
    if as_json:
        print_json(shown)
        return
    for name, value in shown.items():
        print(name, "=", printable(msgspec.json.encode(value).decode()))


def _flat(settings: Settings) -> dict[str, object]:
    return {name: getattr(getattr(settings, SETTINGS[name].group), name) for name in sorted(SETTINGS)}


def _hidden(name: str, value: object) -> object:
    if not (isinstance(value, str) and value):
        return value
    return "***" if _SECRET_NAME.search(name) else _PASSWORD_IN_URL.sub(r"\1***", value)
