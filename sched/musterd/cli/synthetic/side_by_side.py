"""The table of `musterd simulate`, with a column for each combination of settings."""

from collections.abc import Iterable

from musterd.cli.common import print_table


def print_side_by_side(
    columns: list[tuple[str, ...]], figures: Iterable[Iterable[tuple[str, object]]]
) -> None:
    tables = [
        [*((setting.partition("=")[::2]) for setting in column), *own]
        for column, own in zip(columns, figures, strict=True)
    ]
    rows = [[cells[0][0], *(value for _, value in cells)] for cells in zip(*tables, strict=True)]
    print_table([str(cell) for cell in rows[0]], rows[1:])
