"""How commands are told which jobs or which host they are to act on."""

from typing import Annotated

from typer import Argument, Option

from musterd.cli.listing import MAX_ID

JobsArgument = Annotated[list[str] | None, Argument(metavar="[JOB]...", help="Names or ids.")]
BatchOption = Annotated[str | None, Option(metavar="B", help="Only the batch with this number or name.")]
OwnerOption = Annotated[str | None, Option(metavar="O", help="Only this owner's.")]
HostArgument = Annotated[int, Argument(min=1, max=MAX_ID, help="A host's id.")]
