"""musterd node"""

import time
from typing import Annotated

import typer

from musterd.cli.arguments import HostArgument
from musterd.cli.common import JsonOption, open_project, print_listing, with_connection
from musterd.cluster import nodes
from musterd.errors import MusterdError
from musterd.settings.units import parse_size

command = typer.Typer(help="Enrol and drain the hosts that run cluster queues.", no_args_is_help=True)

_MAX_CPUS = 65_536
NodeArgument = Annotated[str, typer.Argument(help="A node's name, or its host's id.")]
CpusOption = Annotated[
    int | None, typer.Option(min=1, max=_MAX_CPUS, help="CPUs. Default: as the host reports.")
]
MemoryOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Memory. Default: as the host reports.")
]
IdealOption = Annotated[int | None, typer.Option(min=0, max=_MAX_CPUS, help="The load to fill first.")]
MaxOption = Annotated[int | None, typer.Option(min=1, max=_MAX_CPUS, help="The load never to pass.")]


def _sizes(ncpus: int | None, memory: str | None, ideal: int | None, most: int | None) -> nodes.NodeSizes:
    try:
        mem = None if memory is None else parse_size(memory, pbs=True)
    except ValueError as error:
        raise MusterdError(f"--memory: {error}") from None
    return nodes.NodeSizes(ncpus=ncpus, mem=mem, ideal_load=ideal, max_load=most)


@command.command()
def add(
    host: HostArgument,
    name: Annotated[str | None, typer.Option(help="Default: node and the host's id, as in node7.")] = None,
    ncpus: CpusOption = None,
    memory: MemoryOption = None,
    ideal_load: IdealOption = None,
    max_load: MaxOption = None,
) -> None:
    """Enrol a host. It then gets cluster jobs, and no volunteer work."""
    chosen, sizes = name or f"node{host}", _sizes(ncpus, memory, ideal_load, max_load)
    with_connection(
        open_project(), lambda connection: nodes.add_node(connection, host, chosen, sizes, time.time())
    )


@command.command("set")
def set_node(
    node: NodeArgument,
    ncpus: CpusOption = None,
    memory: MemoryOption = None,
    ideal_load: IdealOption = None,
    max_load: MaxOption = None,
) -> None:
    """Change a node's size or loads."""
    sizes = _sizes(ncpus, memory, ideal_load, max_load)
    with_connection(open_project(), lambda connection: nodes.resize_node(connection, node, sizes))


@command.command()
def drain(node: NodeArgument) -> None:
    """Place no more jobs on a node. Those that it has run on."""
    with_connection(open_project(), lambda connection: nodes.set_draining(connection, node, True))


@command.command()
def resume(node: NodeArgument) -> None:
    """Place jobs on a drained node again."""
    with_connection(open_project(), lambda connection: nodes.set_draining(connection, node, False))


@command.command()
def remove(node: NodeArgument) -> None:
    """Make an idle node an ordinary host again."""
    with_connection(open_project(), lambda connection: nodes.remove_node(connection, node))


@command.command("list")
def list_nodes(as_json: JsonOption = False) -> None:
    """List nodes and their load."""
    project = open_project()
    rows = []
    for enrolled in with_connection(project, nodes.load_nodes):
        now, timeout = time.time(), project.settings.queues.node_timeout
        node = enrolled.for_cycle(now, timeout)
        rows.append(
            {
                "name": node.name,
                "host": enrolled.host_id,
                "state": enrolled.state(now, timeout),
                "jobs": len(enrolled.occupants),
                "load": node.load,
                "ncpus": node.ncpus,
                "ideal_load": node.ideal,
                "max_load": node.capacity,
                "memory_assigned": round(node.mem_assigned),
                "memory": round(node.mem),
            }
        )
    print_listing(rows, as_json, empty="No nodes. Enrol a host with `musterd node add`.")
