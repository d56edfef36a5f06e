"""The flags that `app add` and `app set` share."""

from typing import Annotated, Any

from msgspec.structs import replace
from typer import Argument, Option

from musterd.errors import MusterdError
from musterd.model.apps import App, parse_version
from musterd.model.jobs import OutputFile
from musterd.model.limits import check_range
from musterd.settings.units import parse_size

_HR_TYPES = {"off": 0, "fine": 1, "coarse": 2, "0": 0, "1": 1, "2": 2}
SWITCHES = ("beta", "deprecated", "homogeneous_app_version", "non_cpu_intensive", "fraction_done_exact")

Name = Annotated[str, Argument(metavar="NAME", help="The app's name.")]
Title = Annotated[str | None, Option(help="The name that volunteers see.")]
Outputs = Annotated[
    list[str] | None,
    Option(
        metavar="FILE", help="A file, FOLDER/ or pattern that each job writes, or stdout. May be repeated."
    ),
]
OptionalOutputs = Annotated[list[str] | None, Option(metavar="FILE", help="A file that a job may write.")]
MaxOutput = Annotated[str | None, Option(metavar="BYTES", help="The limit for each output. Default: 1GB.")]
Hr = Annotated[str | None, Option(metavar="TYPE", help="Homogeneous redundancy: fine, coarse or off.")]
Beta = Annotated[bool | None, Option(help="Only for volunteers who allow test work.")]
Homogeneous = Annotated[bool | None, Option(help="Run all replicas of a job with one version.")]
NonCpuIntensive = Annotated[bool | None, Option(help="Each host runs one job, beside its other work.")]
FractionDoneExact = Annotated[bool | None, Option(help="The client may trust the progress that it reports.")]
MinVersion = Annotated[str | None, Option(metavar="V", help="The oldest version that may still run, or 0.")]


def changed_app(app: App, flags: dict[str, Any]) -> App:
    """What no flag names stays as it was."""
    changes = {name: flags[name] for name in ("title", *SWITCHES) if flags.get(name) is not None}
    if flags["hr"] is not None:
        if flags["hr"].lower() not in _HR_TYPES:
            raise MusterdError(f"--hr takes fine, coarse or off, not {flags['hr']!r}")
        changes["hr_type"] = _HR_TYPES[flags["hr"].lower()]
    if flags["min_version"] is not None:
        changes["min_version"] = 0 if flags["min_version"] == "0" else parse_version(flags["min_version"])
    outputs = [OutputFile(open_name=name) for name in flags["output"] or ()]
    outputs += [OutputFile(open_name=name, optional=True) for name in flags["optional_output"] or ()]
    if outputs and flags.get("no_outputs"):
        raise MusterdError("give --no-outputs or name outputs, not both")
    limits = {output.open_name: output.max_nbytes for output in app.outputs}
    outputs = [replace(one, max_nbytes=limits.get(one.open_name, app.max_output)) for one in outputs]
    if not outputs and not flags.get("no_outputs"):
        outputs = list(app.outputs)
    if flags["max_output"] is not None:
        limit = parse_size(flags["max_output"])
        check_range("--max-output", limit, 1, 2**53)
        changes["max_output"] = int(limit)
        outputs = [replace(output, max_nbytes=int(limit)) for output in outputs]
    return replace(app, outputs=tuple(outputs), **changes)
