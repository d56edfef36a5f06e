"""Lays out a campaign's batches in rows, each below those that it waits for."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from statistics import fmean

from msgspec import Struct

from musterd.model.views import StageLink

MAX_DRAWN = 12


class Place(Struct, eq=False):
    batch: int | None
    """None where a link passes through the row."""
    above: "list[Place]" = []
    x: float = 0.0
    """Of its middle, in percent of the row."""


def nearest(links: Sequence[StageLink], batch_id: int) -> list[int]:
    """The batches to draw: this one, and those the fewest links away."""
    found = [batch_id]
    for batch in found:  # it grows meanwhile
        for link in links:
            other = link.parent if link.batch == batch else link.batch if link.parent == batch else batch
            if other not in found and len(found) < MAX_DRAWN:
                found.append(other)
    return found


def lay_out(links: Sequence[StageLink], batch_ids: Sequence[int]) -> list[list[Place]]:
    parents = {
        batch: {e.parent for e in links if e.batch == batch and e.parent in batch_ids} for batch in batch_ids
    }
    rows: list[list[Place]] = [[] for _ in batch_ids]
    placed: dict[int, tuple[int, Place]] = {}
    for batch in TopologicalSorter(dict(sorted(parents.items()))).static_order():
        depth, place = max((placed[parent][0] + 1 for parent in parents[batch]), default=0), Place(batch)
        for parent in parents[batch]:
            parents_depth, above = placed[parent]
            for row in rows[parents_depth + 1 : depth]:
                row.append(above := Place(None, [above]))
            place.above.append(above)
        rows[depth].append(place)
        placed[batch] = depth, place
    for row in rows:
        row.sort(
            key=lambda place: fmean(each.x for each in place.above) if place.above else 0
        )  # few crossings
        for n, place in enumerate(row):
            place.x = 100 * (n + 0.5) / len(row)
    return [row for row in rows if row]
