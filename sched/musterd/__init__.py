"""A fast job server for BOINC projects. These names are its Python API; everything else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from musterd.errors import MusterdError

if TYPE_CHECKING:
    from musterd.client import Batch, Client, Job, Result
    from musterd.model.submission import JobOutput
    from musterd.model.task_result import TaskResult

__all__ = ["Batch", "Client", "Job", "JobOutput", "MusterdError", "Result", "TaskResult"]


def __getattr__(name: str) -> object:
    """Every command and server process imports this package, so these are loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'musterd' has no attribute {name!r}")
    return getattr(
        import_module("musterd.model.task_result" if name == "TaskResult" else "musterd.client"), name
    )
