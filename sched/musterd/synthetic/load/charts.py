"""Lays out line charts for the report's template to draw as SVG."""

from collections.abc import Sequence
from math import ceil, floor, log10
from typing import NamedTuple

WIDTH, HEIGHT = 520, 240
LEFT, RIGHT, TOP, BOTTOM = 52, 504, 12, 200


class Series(NamedTuple):
    name: str
    style: str
    points: Sequence[tuple[float, float | None]]


class Tick(NamedTuple):
    at: float
    label: str


class Chart(NamedTuple):
    title: str
    x_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]
    """In the picture's coordinates."""


class _Axis:
    def __init__(self, values: list[float], start: float, end: float, logarithmic: bool = False) -> None:
        self._start, self._end, self._logarithmic = start, end, logarithmic
        highest = max(values, default=0) or 1.0
        if logarithmic:
            low = floor(log10(min(values, default=highest)))
            self.marks = [10.0**power for power in range(low, max(ceil(log10(highest)), low + 1) + 1)]
        else:
            unit = 10.0 ** floor(log10(highest / 5))
            step = next(unit * factor for factor in (1, 2, 5, 10) if highest / (unit * factor) <= 6)
            self.marks = [step * n for n in range(ceil(highest / step - 0.02) + 1)]

    def place(self, value: float) -> float:
        scale = log10 if self._logarithmic else float
        low, high = scale(self.marks[0]), scale(self.marks[-1])
        return round(self._start + (self._end - self._start) * (scale(value) - low) / (high - low), 1)

    def ticks(self) -> list[Tick]:
        return [Tick(self.place(mark), f"{mark:,.6g}") for mark in self.marks]


def chart(
    title: str, x_title: str, series: list[Series], *, logarithmic: bool = False, x_labels: Sequence[str] = ()
) -> Chart:
    """With `x_labels`, the x values are 0, 1, 2 and so on."""
    known = [[(x, y) for x, y in each.points if y is not None] for each in series]
    across = _Axis([x for points in known for x, _ in points], LEFT, RIGHT)
    up = _Axis([y for points in known for _, y in points], BOTTOM, TOP, logarithmic)
    x_ticks = across.ticks()
    if x_labels:
        across.marks = [0, len(x_labels) - 1]
        x_ticks = [Tick(across.place(x), label) for x, label in enumerate(x_labels)]
    placed = [
        each._replace(points=[(across.place(x), up.place(y)) for x, y in points])
        for each, points in zip(series, known, strict=True)
    ]
    return Chart(title, x_title, x_ticks, up.ticks(), placed)
