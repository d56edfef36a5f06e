"""A placeholder for a BOINC project's own validator, which cannot be imported. It fails until replaced.

Any built-in one could accept what that validator refused, or refuse what it accepted.
"""

from musterd.errors import MusterdError
from musterd.model.task_result import TaskResult

VALIDATOR = f"{__name__}:validate"


def validate(result: TaskResult, other: TaskResult | None) -> bool:
    raise MusterdError("BOINC's validator was not imported; choose one with `musterd app results`")
