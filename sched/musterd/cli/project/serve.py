"""musterd serve"""

from functools import partial
from typing import Annotated

import typer

from musterd.cli.common import SetOption, open_project, printable


def command(
    port: Annotated[int | None, typer.Option(help="The TCP port; 0 takes a free one. Default: 8000.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in. Default: 127.0.0.1."),
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Default: half the cores, at least 2.")] = None,
    backends: Annotated[
        int | None, typer.Option(help="Processes that apply reports. Default: one for every 8 cores, 1 to 4.")
    ] = None,
    database: Annotated[
        str | None, typer.Option(metavar="DSN", help="Use this PostgreSQL database instead of the project's.")
    ] = None,
    no_backend: Annotated[
        bool, typer.Option("--no-backend", help="Leave validation and deadlines to another machine.")
    ] = False,
    overrides: SetOption = None,
) -> None:
    """Serve the project until Ctrl-C or SIGTERM. SIGHUP reads the settings again."""
    from musterd.files.open import check_storage
    from musterd.server.logs import set_up_logging
    from musterd.server.supervisor import supervise, usual_roles

    flags = {"port": port, "listen": listen, "workers": workers, "backends": backends, "database": database}
    given = [f"{name}={value}" for name, value in flags.items() if value is not None]
    opener = partial(open_project, [*(overrides or ()), *given])
    project = opener()
    check_storage(project)

    def announce(url: str) -> None:
        settings = project.settings.server
        print(f"Serving {printable(settings.long_name)} at {url}", flush=True)
        if settings.master_url:
            print(f"Hosts attach to {printable(settings.master_url)}", flush=True)

    set_up_logging()
    supervise(opener, usual_roles(project, with_backend=not no_backend), announce)
