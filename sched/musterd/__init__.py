"""A fast job server for BOINC projects. These names are its Python API; everything else is internal."""

from typing import TYPE_CHECKING

from musterd.errors import MusterdError

if TYPE_CHECKING:
    from musterd.client import Batch, Client, Job, Result

__all__ = ["Batch", "Client", "Job", "MusterdError", "Result"]


def __getattr__(name: str) -> object:
    """Every command and server process imports this package, and none of them needs the client."""
    if name not in __all__:
        raise AttributeError(f"module 'musterd' has no attribute {name!r}")
    from musterd import client

    return getattr(client, name)
