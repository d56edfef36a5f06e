"""Stores track records and the credit of hosts, users and teams. Lock the hosts before loading."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import astuple

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.lifecycle.credit import HALF_LIFE
from musterd.lifecycle.host_records import HostRecords
from musterd.lifecycle.model import Task
from musterd.model.tasks import TrackRecord, VersionRecord
from musterd.results.locks import writing_accounts

_FIELDS = ", ".join(TrackRecord.__struct_fields__)
_LOAD_RECORDS = f"SELECT host_id, version_id, {_FIELDS} FROM host_version WHERE host_id = ANY ($1)"
_SAVE_RECORDS = f"""
INSERT INTO host_version (host_id, version_id, {_FIELDS})
SELECT host_id, version_id, least(quota, {2**31 - 1}), least(streak, {2**30}), least(speed_samples, {2**30}),
       seconds_per_fpop, least(turnaround_samples, {2**30}), turnaround, least(confirmed, {2**30}), strikes,
       resume_at, succeeded_at, failure_rate, slowness, computed, held, unclaimed
FROM unnest(
    $1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::float8[], $7::bigint[],
    $8::float8[], $9::bigint[], $10::bigint[], $11::float8[], $12::float8[], $13::float8[],
    $14::float8[], $15::float8[], $16::float8[], $17::float8[]
) AS u (host_id, version_id, {_FIELDS})
ON CONFLICT (host_id, version_id) DO UPDATE SET ({_FIELDS}) = (excluded.{_FIELDS.replace(" ", " excluded.")})
"""
_VOUCHED = "SELECT id FROM account WHERE id = ANY ($1) AND vouched"
_CATCH = """
WITH caught AS (UPDATE host SET caught_at = $2 WHERE id = ANY ($1))
UPDATE host_version SET confirmed = 0 WHERE host_id = ANY ($1) AND confirmed > 0
"""
_LOAD_VERSIONS = "SELECT version_id, samples, peak_ratio FROM version_record WHERE version_id = ANY ($1)"
# Other backends may have added samples since $4 were loaded. Their mean and ours count by the number added.
_SAVE_VERSION = """
INSERT INTO version_record AS v VALUES ($1, $2, $3)
ON CONFLICT (version_id) DO UPDATE SET samples = v.samples + $2 - $4,
    peak_ratio = $3 + (v.peak_ratio - $3) * (v.samples - $4) / (v.samples + $2 - $4 - $4)
"""
# Each grant adds to the average and then decays, so the result does not depend on how grants are batched.
_DECAYED = f"expavg_credit * 0.5 ^ least(greatest({{now}} - expavg_time, 0) / {HALF_LIFE}, 64)".format
# `= ANY (ARRAY[x])` makes it an index look-up for each id, so that rows are locked in the order given.
_GRANT = f"""
UPDATE {{table}} t SET total_credit = total_credit + credit, expavg_time = greatest(expavg_time, $3),
    expavg_credit = credit * {math.log(2) * DAY / HALF_LIFE} + {_DECAYED(now="$3")}
FROM unnest($1::bigint[], $2::float8[]) AS u (id, credit) WHERE t.id = ANY (ARRAY[u.id])
"""
_GRANT_HOSTS = _GRANT.format(table="host")
_GRANT_USERS = _GRANT.format(table="account") + "RETURNING team_id, credit"
_GRANT_TEAMS = _GRANT.format(table="team")
_DECAY = f"""
UPDATE {{table}} SET expavg_time = $1, expavg_credit = {_DECAYED(now="$1")} WHERE id = ANY (ARRAY(
    SELECT id FROM {{table}} WHERE expavg_time < $1::float8 - {DAY} AND expavg_credit > 0.001
    LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
))
"""
_DECAY_CHUNK = 20_000


async def load_records(connection: Connection, hosts: HostRecords, tasks: Iterable[Task]) -> dict[int, int]:
    """Returns how many samples each version has, for `save_versions`."""
    keys = {(task.host_id, task.version_id) for task in tasks}
    for row in await connection.fetch(_LOAD_RECORDS, list({host_id for host_id, _ in keys})):
        if (key := row[:2]) in keys:
            hosts.records[key] = TrackRecord(*row[2:])
    for version_id, *fields in await connection.fetch(_LOAD_VERSIONS, list({key[1] for key in keys})):
        hosts.versions[version_id] = VersionRecord(*fields)
    return {version_id: record.samples for version_id, record in hosts.versions.items()}


async def load_vouched(connection: Connection, hosts: HostRecords, user_ids: Iterable[int]) -> None:
    if users := set(user_ids):
        hosts.vouched = {row[0] for row in await connection.fetch(_VOUCHED, list(users))}


async def save_records(connection: Connection, hosts: HostRecords, now: float) -> None:
    if records := [key + astuple(record) for key, record in hosts.records.items()]:
        await connection.execute(_SAVE_RECORDS, *zip(*records, strict=True))
    if hosts.caught:
        await connection.execute(_CATCH, list(hosts.caught), now)


async def save_versions(connection: Connection, hosts: HostRecords, loaded: Mapping[int, int]) -> None:
    changed = [
        (version_id, record.samples, record.peak_ratio, loaded.get(version_id, 0))
        for version_id, record in hosts.versions.items()
        if record.samples > loaded.get(version_id, 0)
    ]
    if changed:
        await connection.executemany(_SAVE_VERSION, sorted(changed))


def _by_id(credit: Mapping[int, float]) -> tuple[list[int], list[float]]:
    ids = sorted(credit)
    return ids, [credit[each] for each in ids]


async def grant_credit(connection: Connection, tasks: list[Task], now: float) -> None:
    if not tasks:
        return
    hosts: dict[int, float] = defaultdict(float)
    users: dict[int, float] = defaultdict(float)
    teams: dict[int, float] = defaultdict(float)
    for task in tasks:
        hosts[task.host_id] += task.credit
        users[task.user_id] += task.credit
    async with writing_accounts(connection, users):
        await connection.execute(_GRANT_HOSTS, *_by_id(hosts), now)
        for team_id, credit in await connection.fetch(_GRANT_USERS, *_by_id(users), now):
            if team_id is not None:
                teams[team_id] += credit
        if teams:
            await connection.execute(_GRANT_TEAMS, *_by_id(teams), now)


async def decay_idle_credit(connection: Connection, now: float) -> None:
    """Brings up to date the recent average of whoever has earned nothing for a day."""
    for table in ("host", "account", "team"):
        while (
            await connection.execute(_DECAY.format(table=table), now, _DECAY_CHUNK)
            == f"UPDATE {_DECAY_CHUNK}"
        ):
            pass
