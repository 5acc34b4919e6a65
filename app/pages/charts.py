"""Axes that place values in percent, so that a chart stretches while its text keeps its size."""

import math
from collections.abc import Iterable
from typing import NamedTuple

_MOST_STEPS = 5
_NARROWEST = 1e-6


class Tick(NamedTuple):
    place: float
    text: str


class Axis(NamedTuple):
    """From `first` to `last` times the step."""

    first: int
    last: int
    step: float
    in_percent: bool

    @classmethod
    def covering(cls, low: float, high: float, *, in_percent: bool = False) -> "Axis":
        """Ticks at round numbers: 1, 2 or 5 times a power of ten."""
        least = max(high - low, _NARROWEST) / _MOST_STEPS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(f * power for f in (1, 2, 5, 10) if f * power >= least * (1 - 1e-9))
        first = math.floor(round(low / step, 9))
        return cls(first, max(math.ceil(round(high / step, 9)), first + 1), step, in_percent)

    @classmethod
    def of_shares(cls, highest: float = 1) -> "Axis":
        return cls.covering(0, highest, in_percent=True)

    @property
    def ticks(self) -> list[Tick]:
        values = [count * self.step for count in range(self.first, self.last + 1)]
        return [Tick(self.place(value), self._text(value)) for value in values]

    def place(self, value: float) -> float:
        return round(100 * (float(value) / self.step - self.first) / (self.last - self.first), 2)

    def _text(self, value: float) -> str:
        text = f"{100 * value:g}%" if self.in_percent else f"{value:,.10g}"
        return text.replace("-", "\N{MINUS SIGN}")


class Chart(NamedTuple):
    x: Axis
    y: Axis

    def down(self, value: float) -> float:
        """SVG measures from the top."""
        return round(100 - self.y.place(value), 2)

    def line(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.place(x):g},{self.down(y):g}" for x, y in points)
