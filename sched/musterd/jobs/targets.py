"""Refuses a job whose target does not exist or was merged, since the job would wait for ever."""

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.jobs import JobSpec, Target

_SUCCESSORS = {
    Target.HOST: "SELECT coalesce(merged_into, id) FROM host WHERE id = $1",
    Target.USER: "SELECT id FROM account WHERE id = $1",
    Target.TEAM: "SELECT id FROM team WHERE id = $1",
}


async def check_target(connection: Connection, spec: JobSpec) -> None:
    if spec.target is None or spec.target is Target.EVERYONE:
        return
    kind = spec.target.name.lower()
    found = await connection.fetchval(_SUCCESSORS[spec.target], spec.target_id)
    if found is None:
        raise MusterdError(f"there is no {kind} {spec.target_id}; give the id of one as the target")
    if found != spec.target_id:
        raise MusterdError(f"host {spec.target_id} has been merged into host {found}; target that one")
