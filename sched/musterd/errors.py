"""The error that is shown to people."""


class MusterdError(Exception):
    """A problem that the user can put right. Its text is one line that names the place and the remedy."""
