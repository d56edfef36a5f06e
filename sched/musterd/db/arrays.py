"""Long arrays of integers as parameters. asyncpg encodes a list several times more slowly than this text."""

from collections.abc import Sequence

import msgspec

_json = msgspec.json.Encoder().encode


def int_array(values: Sequence[int]) -> str:
    """The value for a parameter written `$1::text::bigint[]`, or for `any_id`."""
    return f"{{{_json(values)[1:-1].decode()}}}"


def any_id(number: int) -> str:
    """SQL for `ANY ($number)`. Only for an indexed column: a filter would search the array for each row.

    The subquery has the text parsed once, and keeps the planner from estimating each element.
    """
    return f"ANY ((SELECT ${number}::text::bigint[])::bigint[])"
