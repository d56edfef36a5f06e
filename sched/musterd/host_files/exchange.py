"""The part of a batch of requests that concerns files on hosts. It runs only once a host is watched."""

import hashlib
from collections.abc import Sequence

import msgspec

from musterd.boinc.host_state import HostState
from musterd.boinc.preferences import global_preferences, preference
from musterd.boinc.reply import Reply
from musterd.boinc.request import SchedulerRequest
from musterd.boinc.transfers import is_task_name
from musterd.clock import HOUR
from musterd.db.connections import Connection
from musterd.dispatch.capacity import free_disk
from musterd.dispatch.catalog import ANONYMOUS
from musterd.host_files import rules
from musterd.host_files.rules import Exchange, Listing
from musterd.host_files.transfers import any_is_chunk, watch_hosts
from musterd.model.transfers import State, Transfer
from musterd.settings.dispatch import DispatchSettings

MAX_OPEN = 200
"""Of one host's transfers, so many are looked at in one request."""
CALL_WITHIN = 6 * HOUR
"""A watched host is asked to call this often, so that silence means that it has gone."""
CALL_AFTER_DELETE = 30.0

_WATCHED = f"""
SELECT host_id, digest, leaving, ARRAY(
    SELECT (id, kind, name, nbytes, md5, source, purpose, state, attempt, due_at) FROM host_transfer t
    WHERE t.host_id = s.host_id AND ended_at IS NULL ORDER BY id LIMIT {MAX_OPEN}
) FROM host_storage s WHERE host_id = ANY ($1::bigint[])
"""
_FORGET_FILES = "DELETE FROM host_file WHERE host_id = $1 AND name <> ALL ($2::text[])"
_LIST_FILES = """
INSERT INTO host_file AS f SELECT $1, * FROM unnest($2::text[], $3::bigint[], $4::boolean[])
ON CONFLICT (host_id, name) DO UPDATE SET nbytes = excluded.nbytes, present = excluded.present
WHERE (f.nbytes, f.present) <> (excluded.nbytes, excluded.present)
"""
_CHANGE = """
UPDATE host_transfer SET state = $2, attempt = $3, nbytes = $4, reason = $5, ended_at = $6,
    due_at = CASE WHEN $6::float8 IS NULL THEN due_at ELSE 0 END
WHERE id = $1 AND ended_at IS NULL
"""


def disk_room(request: SchedulerRequest, global_prefs: str, venue: str, settings: DispatchSettings) -> float:
    return free_disk(
        request, request.working_preferences or global_preferences(global_prefs, venue), settings
    )


def has_opted_out(project_prefs: str, venue: str) -> bool:
    return preference(project_prefs, venue, "no_archive") not in (None, "0")


async def exchange_files(
    connection: Connection,
    asking: Sequence[tuple[SchedulerRequest, HostState]],
    settings: DispatchSettings,
    now: float,
) -> dict[int, Exchange]:
    """Stores what the requests show, and returns what to tell each watched host.

    It commits ahead of the requests themselves. That is safe, since a repeated request gives the same.
    """
    watched = {row[0]: row[1:] for row in await connection.fetch(_WATCHED, [host.id for _, host in asking])}
    exchanges = {}
    for request, host in asking:
        if host.banned:
            continue
        if host.id not in watched:
            # A host that has got a new id, or that is newer than a restored backup, may hold chunks.
            if not await any_is_chunk(connection, (file.name for file in request.sticky_files)):
                continue
            await watch_hosts(connection, [host.id], now)
        old_digest, was_leaving, open_transfers = watched.get(host.id, (None, False, ()))
        listing = rules.listing_of(request)
        digest = hashlib.sha256(msgspec.msgpack.encode(listing, order="sorted")).digest()
        room = disk_room(request, host.account.global_prefs, host.venue, settings)
        is_full = not room and request.host_info.d_total > 0
        is_unwilling = has_opted_out(host.account.project_prefs, host.venue)
        is_leaving = is_full or is_unwilling or request.platform_name == ANONYMOUS  # it can send no chunk
        transfers = [Transfer(*row) for row in open_transfers]
        result = exchanges[host.id] = rules.exchange(request, listing, transfers, room, is_leaving)
        if result.changed or (digest, is_leaving) != (old_digest, was_leaving):
            async with connection.transaction():
                update = "UPDATE host_storage SET digest = $2, leaving = $3 WHERE host_id = $1 RETURNING true"
                is_watched = await connection.fetchval(update, host.id, digest, is_leaving)
                if is_watched and digest != old_digest:
                    await _store_listing(connection, host.id, listing)
                await connection.executemany(_CHANGE, [_change(*each, now) for each in result.changed])
    return exchanges


async def _store_listing(connection: Connection, host_id: int, listing: Listing) -> None:
    await connection.execute(_FORGET_FILES, host_id, list(listing))
    if listing:
        await connection.execute(_LIST_FILES, host_id, list(listing), *zip(*listing.values(), strict=True))


def _change(transfer: Transfer, reason: str, now: float) -> tuple[object, ...]:
    ended_at = None if transfer.state in (State.WAITING, State.SENT) else now
    return transfer.id, transfer.state, transfer.attempt, transfer.nbytes, reason, ended_at


def add_to_reply(reply: Reply, result: Exchange, settings: DispatchSettings) -> None:
    reply.transfers = result.send
    reply.acks = [*reply.acks, *result.stale_tasks]
    reply.aborts = [name for name in reply.aborts if not is_task_name(name)]
    reply.files_to_delete = [*reply.files_to_delete, *result.delete]
    # Only its next request shows that a file is gone.
    within = CALL_AFTER_DELETE if result.delete else CALL_WITHIN
    reply.next_rpc_delay = min(reply.next_rpc_delay or settings.next_rpc_delay or within, within)
