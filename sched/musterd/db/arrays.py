"""Long arrays as parameters. asyncpg encodes a list several times more slowly than this text."""

from collections.abc import Sequence

import msgspec

_json = msgspec.json.Encoder().encode


def int_array(values: Sequence[int]) -> str:
    """The value for a parameter written `$1::text::bigint[]`, or for `any_id`."""
    return _literal(values)


def columns(rows: Sequence[Sequence[object]], literals: int, others: int) -> list[object]:
    """An array for each column. The first are literals, for parameters written like `$1::text::bigint[]`.

    Those hold numbers, or text without control characters, which JSON writes as PostgreSQL reads them.
    """
    arrays = list(zip(*rows, strict=True)) if rows else [()] * (literals + others)
    return [*map(_literal, arrays[:literals]), *arrays[literals:]]


def _literal(values: Sequence[object]) -> str:
    return f"{{{_json(values)[1:-1].decode()}}}"


def any_id(number: int) -> str:
    """SQL for `ANY ($number)`. Only for an indexed column: a filter would search the array for each row.

    The subquery has the text parsed once, and keeps the planner from estimating each element.
    """
    return f"ANY ((SELECT ${number}::text::bigint[])::bigint[])"
