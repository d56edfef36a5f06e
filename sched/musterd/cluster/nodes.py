"""Hosts that the operator has enrolled as cluster nodes, and the work that is on them."""

from itertools import product

import msgspec
from msgspec import Struct

from musterd.boinc.preferences import project_preferences
from musterd.boinc.request import SchedulerRequest
from musterd.db.connections import Connection
from musterd.dispatch.catalog import Catalog
from musterd.errors import MusterdError
from musterd.jobs.specs import load_specs
from musterd.model import limits
from musterd.model.jobs import JobSpec, Target
from musterd.queues.model import Node

CYCLE_LOCK = int.from_bytes(b"PBScycle")

_NODES = """
SELECT node.*, coalesce(rpc_at, 0) AS seen, request, host.venue, project_prefs,
       banned OR banned_at IS NOT NULL AS banned
FROM node JOIN host ON host.id = node.host_id JOIN account ON account.id = host.user_id
LEFT JOIN host_state USING (host_id) LEFT JOIN host_description USING (host_id)
ORDER BY enrolled_at, host_id
"""
# One statement, so that a job that is claimed meanwhile is seen exactly once.
_OCCUPANTS = f"""
SELECT job.id, host_id, since, sent, given_up, spec_id FROM (
    SELECT id AS job_id, target_id AS host_id, changed_at AS since, false AS sent, false AS given_up
    FROM open_job JOIN job_comment ON job_id = id
    WHERE target = {Target.HOST} AND target_id = ANY ($1) AND unsent > 0 AND NOT held
    UNION ALL
    SELECT job_id, host_id, sent_at, true, overdue OR abort > 0 FROM running_task WHERE host_id = ANY ($1)
) occupant JOIN job ON job.id = job_id
"""
_NAMED = """
SELECT name, host_id FROM node WHERE $1 IN (name, host_id::text, 'name:' || name, 'id:' || host_id)
ORDER BY host_id
"""


class NodeSizes(Struct, frozen=True, kw_only=True):
    """None is the default: what the host reports, and for loads its CPUs."""

    ncpus: int | None = None
    mem: float | None = None
    ideal_load: float | None = None
    max_load: float | None = None


class Occupant(Struct, gc=False):
    """A job that is placed on a node, or a task that is there."""

    job_id: int
    since: float
    sent: bool
    given_up: bool
    """It is overdue or being aborted, but may still use the node."""
    spec: JobSpec


class EnrolledNode(Struct, kw_only=True):
    host_id: int
    name: str
    ncpus: int
    mem: float
    ideal_load: float | None
    max_load: float | None
    description: SchedulerRequest
    allows_beta: bool = False
    draining: bool
    seen: float
    occupants: list[Occupant] = []

    def state(self, now: float, timeout: float) -> str:
        if now - self.seen > timeout:
            return "down"
        if self.draining:
            return "draining" if self.occupants else "drained"
        return "up"

    def arch(self, catalog: Catalog) -> frozenset[str]:
        """Each of its platforms, with each plan class that it meets and each kind of version it takes."""
        request, classes = self.description, catalog.plan_classes
        met = [name for name in catalog.plan_classes_in_use if classes.could_suit(name, request)]
        platforms = (request.platform_name, *request.alt_platforms)
        return frozenset(arch_of(*each) for each in product(platforms, met, {False, self.allows_beta}))

    def for_cycle(self, now: float, timeout: float, arch: frozenset[str] = frozenset()) -> Node:
        return Node(
            name=self.name,
            ncpus=self.ncpus,
            mem=self.mem,
            arch=arch,
            ideal_load=self.ideal_load,
            max_load=self.max_load,
            in_service=self.state(now, timeout) == "up",
            exclusive=any(each.spec.nodes for each in self.occupants),
            load=sum(each.spec.ncpus for each in self.occupants),
            mem_assigned=sum(each.spec.memory for each in self.occupants),
        )


def arch_of(platform: str, plan_class: str, beta: bool) -> str:
    arch = f"{platform} ({plan_class})" if plan_class else platform
    return f"{arch} with test versions allowed" if beta else arch


async def load_nodes(connection: Connection) -> list[EnrolledNode]:
    """In the order of enrolment."""
    nodes = {}
    for row in await connection.fetch(_NODES):
        request = msgspec.json.decode(row["request"] or "{}", type=SchedulerRequest)
        nodes[row["host_id"]] = EnrolledNode(
            **{field: row[field] for field in ("host_id", "name", "ideal_load", "max_load", "seen")},
            ncpus=row["ncpus"] or max(1, request.host_info.p_ncpus),
            mem=row["mem"] or request.host_info.m_nbytes,
            description=request,
            allows_beta=project_preferences(row["project_prefs"], row["venue"]).allow_beta_work,
            draining=row["draining"] or row["banned"],
        )
    rows = await connection.fetch(_OCCUPANTS, list(nodes)) if nodes else []
    specs = await load_specs(connection, {row["spec_id"] for row in rows})
    for job_id, host_id, since, sent, given_up, spec_id in rows:
        if spec_id in specs:  # else just purged
            nodes[host_id].occupants.append(Occupant(job_id, since, sent, given_up, specs[spec_id]))
    return list(nodes.values())


async def add_node(connection: Connection, host_id: int, name: str, sizes: NodeSizes, now: float) -> None:
    limits.check_name("node name", name)
    async with connection.transaction():
        if not await connection.fetchval("UPDATE host SET node = true WHERE id = $1 RETURNING id", host_id):
            raise MusterdError(f"there is no host {host_id}; attach its client, then see `musterd host list`")
        added = await connection.fetchval(
            "INSERT INTO node VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING host_id",
            *(host_id, name, now, *msgspec.structs.astuple(sizes)),
        )
        if added is None:
            raise MusterdError(
                f"host {host_id} or the name {name} is enrolled already; see `musterd node list`"
            )


async def _find_node(connection: Connection, reference: str) -> int:
    """By its name or its host's id."""
    found = await connection.fetch(_NAMED, reference)
    if len(found) > 1:
        candidates = " or ".join(f"node {row['name']} (host {row['host_id']})" for row in found)
        raise MusterdError(f"{reference!r} could mean {candidates}; write name:{reference} or id:{reference}")
    if not found:
        raise MusterdError(f"there is no node {reference!r}; `musterd node list` shows them")
    return int(found[0]["host_id"])


async def resize_node(connection: Connection, reference: str, sizes: NodeSizes) -> None:
    await connection.execute(
        "UPDATE node SET ncpus = coalesce($2, ncpus), mem = coalesce($3, mem),"
        " ideal_load = coalesce($4, ideal_load), max_load = coalesce($5, max_load) WHERE host_id = $1",
        await _find_node(connection, reference),
        *msgspec.structs.astuple(sizes),
    )


async def set_draining(connection: Connection, reference: str, draining: bool) -> None:
    host_id = await _find_node(connection, reference)
    await connection.execute("UPDATE node SET draining = $2 WHERE host_id = $1", host_id, draining)


async def remove_node(connection: Connection, reference: str) -> None:
    async with connection.transaction():
        await connection.execute(f"SELECT pg_advisory_xact_lock({CYCLE_LOCK})")
        host_id = await _find_node(connection, reference)
        if any(not row["given_up"] for row in await connection.fetch(_OCCUPANTS, [host_id])):
            raise MusterdError(f"the node {reference} has jobs; run `musterd node drain`, and let them end")
        await connection.execute("DELETE FROM node WHERE host_id = $1", host_id)
        await connection.execute("UPDATE host SET node = false WHERE id = $1", host_id)
