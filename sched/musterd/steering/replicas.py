"""The outputs of each of a job's tasks, and where they differ."""

import asyncio
import io
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import zip_longest

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.files.outputs import decode_outputs
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.lifecycle.rules import OUTVOTED
from musterd.model.jobs import decode_spec
from musterd.model.tasks import Outcome, Verdict
from musterd.model.views import Difference
from musterd.results.delivery import SPEC_OF_JOB, NamedOutput, named_outputs
from musterd.results.repository import load_handlings
from musterd.validation import numeric

SEARCHED_BYTES = 2**23
"""Of each file."""
MAX_DIFFERENCES = 10
_NUMERIC_BYTES = 200_000  # of unequal lines, whose numbers are slow to compare
_EXCERPT_BYTES = 60

# Once a job has its answer, retention keeps only that and the results that it outvoted.
_TASKS = f"""
SELECT replica, verdict, outputs, coalesce(replica = canonical, false) AS is_answer
FROM task LEFT JOIN ended_job USING (job_id)
WHERE job_id = $1 AND replica = ANY ($2::bigint[]) AND outcome = {Outcome.SUCCESS}
  AND verdict <> {Verdict.PENDING}
  AND (canonical IS NULL OR replica = canonical OR starts_with(remark, '{OUTVOTED}'))
  AND outputs IS NOT NULL
ORDER BY is_answer DESC, verdict = {Verdict.INVALID}, replica
"""
_OF_HOST = f"""
SELECT max(replica) FROM task WHERE job_id = $1 AND host_id = $2 AND verdict = {Verdict.VALID}
"""

_Tolerances = tuple[Decimal, Decimal]


class Replica(Struct, frozen=True):
    number: int
    outputs: list[NamedOutput]


async def read_replicas(connection: Connection, job_id: int, numbers: Sequence[int]) -> list[Replica]:
    """Those of these tasks whose outputs a validator has seen and the project keeps. The answer is first."""
    rows = await connection.fetch(_TASKS, job_id, numbers)
    if not rows or (definition := await connection.fetchval(SPEC_OF_JOB, job_id)) is None:
        return []
    spec = decode_spec(definition)
    return [
        Replica(row["replica"], named_outputs(spec, job_id, row["replica"], row["outputs"]))
        for row in rows
        # A job may end before a report is checked, and a host may claim any size.
        if all(
            math.isfinite(record.nbytes) and 0 <= record.nbytes < 2**62 for record in decode_outputs(row[2])
        )
    ]


async def read_broadcast_reply(connection: Connection, job_id: int, host_id: int) -> list[Replica]:
    """The host's latest valid result, if it has one."""
    return await read_replicas(connection, job_id, [await connection.fetchval(_OF_HOST, job_id, host_id)])


async def find_differences(
    connection: Connection, files: Callable[[], FileStore], job_id: int, replicas: Sequence[Replica]
) -> list[Difference]:
    """Compares each replica with the first."""
    if len(replicas) < 2 or (definition := await connection.fetchval(SPEC_OF_JOB, job_id)) is None:
        return []
    spec = decode_spec(definition)
    if spec.broadcast:
        return []
    handling = (await load_handlings(connection))[spec.app_id]
    tolerances = None
    if handling.validator == "numeric":
        tolerances = Decimal(str(handling.tolerance)), Decimal(str(handling.absolute_tolerance))
    by_number = [{named.output.key.number: named for named in replica.outputs} for replica in replicas]
    suspects = [
        (replica.number, number, by_number[0].get(number), own.get(number))
        for replica, own in zip(replicas[1:], by_number[1:], strict=True)
        for number in sorted(by_number[0].keys() | own.keys())
        if not spec.outputs[number].no_validate
        and _digest(by_number[0].get(number)) != _digest(own.get(number))
    ]
    found = []
    for replica, number, one, other in suspects[:MAX_DIFFERENCES]:
        tasks, packed = (replicas[0].number, replica), spec.outputs[number].gzip_when_done
        if one and other:
            rows = await read_contents(connection, [one.output.key, other.output.key])
            difference = await asyncio.to_thread(_compare, files(), rows, one, other, packed, tolerances)
            found += [difference] if difference else []
        elif named := one or other:
            found.append(Difference(named.name, tasks, f"only replica {tasks[one is None]} has it"))
    return found


def _digest(named: NamedOutput | None) -> tuple[int, str] | None:
    return (named.output.nbytes, named.output.md5) if named else None


def _start_of(
    files: FileStore, rows: Mapping[OutputKey, bytes], key: OutputKey, packed: bool
) -> bytes | None:
    with suppress(FileNotFoundError, KeyError, zlib.error):
        content = rows[key] if is_in_row(key) else files.read(key, 0, min(_size(files, key), SEARCHED_BYTES))
        return zlib.decompressobj(wbits=31).decompress(content, SEARCHED_BYTES) if packed else content
    return None


def _size(files: FileStore, key: OutputKey) -> int:
    if (stored := files.stat(key)) is None:
        raise FileNotFoundError
    return stored.nbytes


def _compare(
    files: FileStore,
    rows: Mapping[OutputKey, bytes],
    one: NamedOutput,
    other: NamedOutput,
    packed: bool,
    tolerances: _Tolerances | None,
) -> Difference | None:
    tasks = one.output.key.replica, other.output.key.replica
    a, b = (_start_of(files, rows, named.output.key, packed) for named in (one, other))
    if a is None or b is None:
        return Difference(one.name, tasks, f"that of replica {tasks[a is not None]} cannot be read")
    is_whole = max(len(a), len(b), one.output.nbytes, other.output.nbytes) < SEARCHED_BYTES
    if not is_whole:  # both are cut at one place, and at a line's end if there is one
        length = min(len(a), len(b)) if packed else SEARCHED_BYTES
        a, b = (
            text[: text.rfind(b"\n", 0, length) + 1 or length] if tolerances else text[:length]
            for text in (a, b)
        )
    place = _first_in_numbers(a, b, tolerances) if tolerances else _first_in_bytes(a, b)
    if isinstance(place, int):
        if is_whole and place == len(a):
            return None
        return Difference(
            one.name, tasks, f"not in the first {place:,} bytes, which is all that was searched"
        )
    line = a.count(b"\n", 0, place[0]) + 1
    where = f"line {line:,}, byte {place[0] + 1:,}"
    return Difference(one.name, tasks, where, (_excerpt(a, place[0]), _excerpt(b, place[1])))


def _first_in_bytes(a: bytes, b: bytes) -> tuple[int, int] | int:
    """The offset of the first difference in each, or else how many bytes of `a` agree."""
    if a == b:
        return len(a)
    step = 4096
    start = next(at for at in range(0, len(a) + step, step) if a[at : at + step] != b[at : at + step])
    offset = next(at for at in range(start, start + step) if a[at : at + 1] != b[at : at + 1])
    return offset, offset


def _first_in_numbers(a: bytes, b: bytes, tolerances: _Tolerances) -> tuple[int, int] | int:
    """The same, passing over numbers that are close enough. It compares line with line."""
    at_a = at_b = compared = 0
    for one, other in zip_longest(io.BytesIO(a), io.BytesIO(b), fillvalue=b""):
        if one != other:
            if (compared := compared + len(one) + len(other)) > _NUMERIC_BYTES:
                return at_a
            in_one = in_other = 0
            for x, y in zip_longest(numeric.tokens([one]), numeric.tokens([other]), fillvalue=b""):
                in_one, in_other = one.find(x, in_one), other.find(y, in_other)
                if x != y and not numeric.are_close(x, y, *tolerances):
                    return at_a + in_one, at_b + in_other
                in_one, in_other = in_one + len(x), in_other + len(y)
        at_a, at_b = at_a + len(one), at_b + len(other)
    return at_a


def _excerpt(content: bytes, offset: int) -> str:
    """The part of the line around the offset, with its end, since that may be what differs."""
    start = max(content.rfind(b"\n", 0, offset) + 1, offset - _EXCERPT_BYTES // 2)
    stop = min(content.find(b"\n", offset) + 1 or len(content), start + _EXCERPT_BYTES)
    return content[start:stop].decode(errors="backslashreplace")
