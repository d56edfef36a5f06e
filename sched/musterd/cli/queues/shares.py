"""musterd shares"""

import time

from musterd.cli.common import JsonOption, open_project, print_listing, with_connection
from musterd.jobs.fair_share_usage import list_shares


def command(as_json: JsonOption = False) -> None:
    """Show each owner's fair share against its usage, in percent."""
    project = open_project()
    rows = with_connection(project, lambda connection: list_shares(connection, project, time.time()))
    print_listing(rows, as_json, empty="Nobody has submitted a job.")
