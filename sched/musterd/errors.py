"""The errors that are shown to people."""


class MusterdError(Exception):
    """A problem that the user can put right. Its text is one line that names the place and the remedy."""


class NotFound(MusterdError):
    """There is no such job, batch or file, or it is another owner's."""


class Forbidden(MusterdError):
    """The token's owner may not do this."""
