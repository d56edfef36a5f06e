"""Words for the end of a child process."""


def how_it_ended(status: int) -> str:
    """Follows the process's name. A negative status is a signal, as in `subprocess`."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
