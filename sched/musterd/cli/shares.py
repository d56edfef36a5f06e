"""musterd shares"""

import time

from musterd.cli.common import JsonOption, open_project, print_listing, with_connection
from musterd.queues.shares import UNKNOWN
from musterd.store.database import Connection
from musterd.store.policy import load_policy
from musterd.store.usage import decay_usage, load_owners, load_usage


def command(as_json: JsonOption = False) -> None:
    """Show each owner's fair share against its usage, in percent."""
    project = open_project()
    policy = load_policy(project.folder, project.settings.queues)

    async def read(connection: Connection) -> dict[str, float]:
        await decay_usage(connection, time.time(), policy.half_life)
        return dict.fromkeys(await load_owners(connection), 0.0) | await load_usage(connection)

    used, tree = with_connection(project, read), policy.tree
    shares = tree.shares(used)
    groups = {tree.group_of(name) for name in shares}
    total = sum(used.values()) or 1
    rows = [
        {
            "owner": owner,
            "group": tree.group_of(owner),
            "share": round(100 * shares[owner], 3),
            "usage": round(100 * used.get(owner, 0) / total, 3),
            "cpu_seconds": round(used.get(owner, 0)),
        }
        for owner in sorted(used.keys() | (tree.entries.keys() - groups - {UNKNOWN}))
    ]
    print_listing(rows, as_json, empty="Nobody has submitted a job.")
