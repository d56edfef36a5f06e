"""Tells a spreadsheet's row of totals from the jobs above it."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

_LABEL = re.compile(
    r"\W*(?:(?:grand|sub|zwischen|gesamt|sous|eind|общий)\W*)?"
    r"(?:tota(?:ls?|le|al|lt|ux)|sum(?:me|ma|a)?|som(?:me|ma|a)?|gesamt|insgesamt|ergebnis|razem|celkem|spolu"
    r"|i alt|yhteensä|összesen|toplam|jumlah|ukupno|итого?|всего|сумма|разом|σύνολο|\u03a3|∑"
    r"|合計|合计|总计|總計|計|합계|المجموع|कुल)(?:\W+(?:général|general|geral|complessivo))?\W*",
    re.IGNORECASE,
)
_WORD = re.compile(r"\D{3,}|[^\x00-\x7f]+")
_ROUNDING = 0.005  # spreadsheets save 1.2345E+12 as they show it, 1.23E+12


class Totals:
    """Judges each row by its label, by whether it adds up the rows above, and by the cells that it lacks.

    A row is its `texts` and its `numbers`, by column. A job named `sum`, or one that happens to need what
    two others need together, must not be lost, so only a row with all three signs is skipped.
    """

    def __init__(self) -> None:
        self._jobs = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._work: set[str] = set()
        """The columns of arguments and inputs that every job has filled."""

    def add_job(self, texts: Mapping[str, str], numbers: Mapping[str, float]) -> None:
        if not self._jobs:
            self._work = {column for column in (*texts, *numbers) if column.startswith(("args", "input:"))}
        self._work = {column for column in self._work if column in texts or column in numbers}
        self._jobs += 1
        for column, number in numbers.items():
            self._sums[column] += number

    def is_certain(self, texts: Mapping[str, str], numbers: Mapping[str, float]) -> bool:
        return self._adds_up(numbers) and _is_labelled(texts) and self._lacks_work(texts, numbers)

    def is_likely(self, texts: Mapping[str, str], numbers: Mapping[str, float], *, last: bool) -> bool:
        if len(texts) > 1:
            return False
        if _is_labelled(texts):
            is_only_a_name = "name" in texts and "args" not in numbers
            return is_only_a_name or self._adds_up(numbers)
        if not last or not self._adds_up(numbers):
            return False
        has_label = any(_WORD.fullmatch(text) for text in texts.values())
        return self._lacks_work(texts, numbers) or (has_label and (self._jobs > 2 or not self._work))

    def _adds_up(self, numbers: Mapping[str, float]) -> bool:
        if self._jobs < 2 or not numbers:
            return False
        return any(
            number and math.isclose(number, self._sums[column], rel_tol=_ROUNDING)
            for column, number in numbers.items()
        )

    def _lacks_work(self, texts: Mapping[str, str], numbers: Mapping[str, float]) -> bool:
        return any(column not in texts and column not in numbers for column in self._work)


def _is_labelled(texts: Mapping[str, str]) -> bool:
    return len(texts) == 1 and any(map(_LABEL.fullmatch, texts.values()))
