"""Describes a child process's exit status."""


def how_it_ended(status: int) -> str:
    """A phrase to follow the process's name. A negative status is a signal, as in `subprocess`."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
