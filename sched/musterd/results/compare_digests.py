"""Validates small outputs by the digests that were taken as they arrived, so that no content is read.

It decides only what a built-in validator would decide the same way. All else gets a validation work item.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import asyncpg
import msgspec

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.files.outputs import OutputRecord, by_number, decode_outputs
from musterd.files.upload_rows import ROW_VERSIONS
from musterd.lifecycle.model import ValidationResult
from musterd.model.launcher import STATUS_FILE, SUCCESS_STATUS
from musterd.model.tasks import Verdict
from musterd.results.repository import StoredJob

BUILT_IN_VALIDATORS = frozenset({"bytewise", "numeric", "any"})

_DIGESTS = f"""
SELECT job_id, replica, number, md5, ordinal, length(content), sha256 FROM upload
WHERE job_id = {any_id(1)} AND md5 IS NOT NULL
"""
_EARLIER = "SELECT job_id, replica, outputs FROM task WHERE job_id = ANY ($1) AND outputs IS NOT NULL"

_TaskKey = tuple[int, int]
"""A job id and a replica."""
_Rows = Mapping[tuple[int, int, int, str], list[asyncpg.Record]]
"""By job id, replica, output number and MD5."""
_Digests = dict[int, bytes]
"""The SHA-256 of each output that is compared, by number. A host could make two MD5s collide."""

_encode = msgspec.msgpack.Encoder().encode
_PENDING = Verdict.PENDING
_NO_PAIRS: frozenset[tuple[int, int]] = frozenset()
_SUCCESS_SHA256 = hashlib.sha256(SUCCESS_STATUS).digest()


async def validate_by_digests(
    connection: Connection, loaded: Mapping[int, StoredJob], reported: Mapping[_TaskKey, bytes]
) -> tuple[dict[int, ValidationResult], dict[_TaskKey, bytes]]:
    """`reported` has the outputs of the tasks that are pending since this transaction.

    Returns the validations by job id, and the outputs to record for their pending tasks.
    """
    validations: dict[int, ValidationResult] = {}
    validated: dict[_TaskKey, bytes] = {}
    jobs = [
        job
        for job in map(loaded.__getitem__, {job_id for job_id, _ in reported})
        if job.handling.validator in BUILT_IN_VALIDATORS and job.spec.outputs and not job.spec.broadcast
    ]
    if not jobs:
        return validations, validated
    rows = defaultdict(list)
    for row in await connection.fetch(_DIGESTS, int_array([job.id for job in jobs])):
        rows[row[:4]].append(row)
    earlier = {}
    if replicated := [job.id for job in jobs if len(job.tasks) > 1]:
        earlier = {row[:2]: row[2] for row in await connection.fetch(_EARLIER, replicated)}
    for job in jobs:
        digests, records = {}, {}
        # A job's only task is the pending one that was reported.
        for task in job.tasks.values() if len(job.tasks) == 1 else job.to_examine():
            key, is_new = (job.id, task.replica), task.verdict == _PENDING
            encoded = (reported if is_new else earlier).get(key)
            if not (encoded and (found := _match(job, task.replica, encoded, rows, is_new))):
                break
            digests[task.replica] = found[0]
            if is_new:
                records[key] = _encode(found[1])
        else:
            disagreements = _disagreements(job, digests) if len(digests) > 1 else _NO_PAIRS
            if disagreements is not None:
                validations[job.id] = ValidationResult(dict.fromkeys(digests), disagreements)
                validated |= records
    return validations, validated


def _match(
    job: StoredJob, replica: int, encoded: bytes, rows: _Rows, is_new: bool
) -> tuple[_Digests, list[OutputRecord]] | None:
    """None unless the task has every output that it needs, in a row and with the MD5 on record."""
    outputs, digests, records = job.spec.outputs, {}, []
    for number, record in enumerate(by_number(decode_outputs(encoded), len(outputs))):
        output = outputs[number]
        if record is None:
            if output.optional:
                continue
            return None
        found = rows.get((job.id, replica, number, record.md5.lower()), ())
        if len(found) != 1 or output.archive:  # what an archive holds has to be checked
            return None
        ordinal, nbytes, sha256 = found[0][4:]
        if not is_new and record.version != ROW_VERSIONS[ordinal]:
            return None
        if output.open_name == STATUS_FILE:
            if sha256 != _SUCCESS_SHA256:
                return None
        elif not output.no_validate:
            digests[number] = sha256
        records.append(OutputRecord(record.name, nbytes, record.md5, ROW_VERSIONS[ordinal]))
    return digests, records


def _disagreements(job: StoredJob, digests: Mapping[int, _Digests]) -> frozenset[tuple[int, int]] | None:
    """None if only the contents can tell."""
    validator = job.handling.validator
    if validator == "any":
        return frozenset()
    if any(output.gzip_when_done for output in job.spec.outputs):
        return None
    pairs = (pair for pair in combinations(sorted(digests), 2) if job.canonical in (None, *pair))
    differing = frozenset((a, b) for a, b in pairs if digests[a] != digests[b])
    return None if differing and validator == "numeric" else differing
