"""Numbers, times and causes as the pages show them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from musterd.model.apps import version_text
from musterd.model.durations import duration
from musterd.model.messages import Cause
from musterd.model.tasks import Stage
from musterd.model.version_numbers import dotted

_LAST_MOMENT = 2.5e11  # before the year 10000

_CAUSES = {
    "NO_JOBS": "No jobs were waiting",
    "MEMORY": "Too little memory",
    "DISK": "Too little disk space",
    "BANDWIDTH": "Too little bandwidth",
    "DEADLINE": "Would miss the deadline",
    "QUOTA": "Daily quota used up",
    "IN_PROGRESS_LIMIT": "At its limit of tasks in progress",
    "HR_CLASS": "Jobs bound to another kind of host",
    "HAS_REPLICA": "Already had a task of each job",
    "NOT_RELIABLE": "Jobs kept for reliable hosts",
    "VERSION": "No suitable app version",
    "PLAN_CLASS": "Plan class not met",
    "PLATFORM": "No version for its platform",
    "PREFERENCES": "Excluded by preferences",
    "NOT_REQUESTED": "Asked for another processor's work",
    "TOO_SOON": "Asked again too soon",
    "PAUSED": "Sending is paused",
    "STORAGE": "Uploads cannot be stored",
    "BANNED": "Host is banned",
}
_STAGES = {
    Stage.FRESH: "new",
    Stage.STARTED: "replicas",
    Stage.RETRY: "retries",
    Stage.URGENT: "urgent",
    Stage.SECOND_OPINION: "for trusted hosts",
    Stage.LAST_RESORT: "last retries",
}


def number(value: float) -> str:
    return f"{value:,.2f}" if 0 < abs(value) < 100 and value % 1 else f"{value:,.0f}"


def _scaled(value: float, step: int, units: list[str]) -> str:
    while abs(value) >= 999.5 and len(units) > 1:
        value, units = value / step, units[1:]
    return f"{value:.3g} {units[0]}"


def size(nbytes: float) -> str:
    return _scaled(nbytes, 1024, ["B", "KB", "MB", "GB", "TB"])


def operations(count: float) -> str:
    return _scaled(count, 1000, [f"{prefix}FLOP" for prefix in ("", *"kMGTPE")])


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(max(seconds, 0), _LAST_MOMENT), UTC):%Y-%m-%d %H:%M:%S} UTC"


def percent(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.2f}%"


def cause(kind: Cause) -> str:
    return _CAUSES.get(kind.name, kind.name.replace("_", " ").capitalize())


def stage(value: int) -> str:
    return _STAGES.get(Stage(value), "")


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, duration, size, operations, moment, percent, cause, stage, dotted, version_text)
}
