"""musterd app results"""

import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace
from typer import Argument, Option

from musterd.apps.catalog import add_app, find_app, lock_catalog
from musterd.cli.common import JsonOption, open_project, print_json, print_table, with_connection
from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.limits import MAX_AMOUNT, check_range
from musterd.model.result_options import Handling
from musterd.results.work_items import retry_failed_work_items
from musterd.validation.code_process import FindFunction
from musterd.validation.project_code import CodeFailed, CodeRunner
from musterd.validation.scripts import find_program

_KINDS = {"validator": ("bytewise", "numeric", "any", "script"), "assimilator": ("keep", "script")}
_SCRIPTS = {"validator": ("init_script", "compare_script"), "assimilator": ("assimilate_script",)}
_MAX_ADAPTIVE_QUORUM = 10

Number = float | None
Text = str | None


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _changed(handling: Handling, changes: dict[str, Any]) -> Handling:
    """A script or a tolerance implies its kind of validator or assimilator."""
    implied = [(role, "script", script) for role, scripts in _SCRIPTS.items() for script in scripts]
    implied += [("validator", "numeric", "tolerance"), ("validator", "numeric", "absolute_tolerance")]
    for role, kind, field in implied:
        if changes.get(field) not in (None, "") and changes.setdefault(role, kind) != kind:
            raise MusterdError(f"{_flag(field)} goes with --{role} {kind}, not {changes[role]}")
    handling = replace(handling, **changes)
    for role, scripts in _SCRIPTS.items():
        kind = getattr(handling, role)
        if kind not in _KINDS[role] and ":" not in kind:
            raise MusterdError(f"--{role} takes {', '.join(_KINDS[role])} or MODULE:FUNCTION, not {kind!r}")
        if kind != "script":
            handling = replace(handling, **dict.fromkeys(scripts, ""))
        elif not any(getattr(handling, script) for script in scripts):
            raise MusterdError(f"--{role} script needs {' or '.join(map(_flag, scripts))}")
    if handling.credit not in ("fixed", "runtime"):
        raise MusterdError(f"--credit takes fixed or runtime, not {handling.credit!r}")
    check_range("--tolerance", handling.tolerance, 0, 1)
    check_range("--absolute-tolerance", handling.absolute_tolerance, 0, MAX_AMOUNT)
    check_range("--time-limit", handling.time_limit, 0.1, DAY)
    if handling.adaptive_quorum:
        check_range("--adaptive-quorum, unless 0,", handling.adaptive_quorum, 2, _MAX_ADAPTIVE_QUORUM)
    return handling


def _check_script(folder: Path, field: str, script: str) -> None:
    try:
        program, *_ = shlex.split(script)
    except ValueError:
        raise MusterdError(f"{_flag(field)} needs a command, with its quotes closed") from None
    if not find_program(folder, program):
        raise MusterdError(
            f"{_flag(field)}: no executable {program!r} in the project's folder, its bin/ or PATH"
        )


async def _check_function(folder: Path, role: str, function: str, time_limit: float) -> None:
    runner = CodeRunner(folder, 1)
    try:
        if not (await runner.call(FindFunction(function), time_limit)).truth:
            raise MusterdError(f"--{role}: {function} is not a function")
    except CodeFailed as failure:
        raise MusterdError(f"--{role}: importing {function} from the project's folder {failure}") from None
    finally:
        await runner.close()


def results(
    context: typer.Context,
    name: Annotated[str, Argument(metavar="NAME", help="The app's name.")],
    validator: Annotated[Text, Option(metavar="V", help="bytewise, numeric, any or MODULE:FUNCTION.")] = None,
    tolerance: Annotated[Number, Option(metavar="X", help="Relative, for numeric.")] = None,
    absolute_tolerance: Annotated[Number, Option(metavar="X", help="For numbers near 0.")] = None,
    init_script: Annotated[Text, Option(metavar="COMMAND", help="Checks one result.")] = None,
    compare_script: Annotated[Text, Option(metavar="COMMAND", help="Compares two results.")] = None,
    assimilator: Annotated[Text, Option(metavar="A", help="keep or MODULE:FUNCTION.")] = None,
    assimilate_script: Annotated[Text, Option(metavar="COMMAND", help="Takes each ended job.")] = None,
    boinc_scripts: Annotated[bool | None, Option(help="Run scripts where and as BOINC runs them.")] = None,
    time_limit: Annotated[Number, Option(metavar="SECONDS", help="For one call of your code.")] = None,
    adaptive_quorum: Annotated[int | None, Option(metavar="Q", help="For untrusted hosts; 0 is off.")] = None,
    credit: Annotated[Text, Option(metavar="SCHEME", help="fixed or runtime.")] = None,
    accelerate: Annotated[bool | None, Option(help="Copy all of a batch's last jobs, as BOINC does.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show or change how an app's results are validated, credited and delivered."""
    project = open_project()
    changes = {field: value for field in asdict(Handling()) if (value := context.params[field]) is not None}

    async def change(connection: Connection) -> Handling:
        handling = _changed((await find_app(connection, name)).handling, changes)
        if not changes:
            return handling
        for role, scripts in _SCRIPTS.items():
            if ":" in changes.get(role, ""):
                await _check_function(project.folder, role, changes[role], Handling().time_limit)
            for script in scripts:
                if changes.get(script):
                    _check_script(project.folder, script, changes[script])
        async with connection.transaction():
            await lock_catalog(connection)
            app = await find_app(connection, name)
            app = await add_app(connection, replace(app, handling=_changed(app.handling, changes)))
        await retry_failed_work_items(connection, app.id, time.time())
        return app.handling

    fields = asdict(with_connection(project, change))
    if as_json:
        print_json(fields)
    else:
        print_table(
            ("option", "value"), ((_flag(field), value) for field, value in fields.items() if value != "")
        )
