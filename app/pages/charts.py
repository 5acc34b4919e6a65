"""The report's charts: reliability, acceptance, and the search for a chain's order.

Axes place values in percent, so that a chart stretches while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.calibration.guarantees import LEVELS, Cutoff, LabelThreshold
from core.calibration.held_out import HeldOut

_MOST_STEPS = 5
_NARROWEST = 1e-6
_GROUPS = 10
_Z_95 = 1.96
_SHARES_LISTED = (1, 0.75, 0.5, 0.25, 0.1)
_LEVELS_LISTED = (0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3)
_LEAST_ACCEPTED = 0.05
"""Below this share, too few rows are accepted for their accuracy to mean much."""
_FEWEST_PROPOSALS_SHOWN = 5
_LEAST_RANGE = 0.005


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


class ConfidenceGroup(NamedTuple):
    """Rows of similar confidence."""

    rows: int
    confidence: float
    accuracy: float

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%, for the accuracy."""
        prior = _Z_95**2 / self.rows
        centre = self.accuracy + prior / 2
        half = (prior * self.accuracy * (1 - self.accuracy) + prior**2 / 4) ** 0.5
        return max((centre - half) / (1 + prior), 0), min((centre + half) / (1 + prior), 1)


class ObservedShare(NamedTuple):
    """What comes of accepting the rows with at least this confidence."""

    confidence: float
    accepted: float
    accuracy: float


@dataclass(frozen=True)
class Reliability:
    groups: list[ConfidenceGroup]

    @classmethod
    def of(cls, held_out: HeldOut) -> "Reliability":
        sums = np.column_stack(
            [held_out.bin_rows, held_out.bin_rows * held_out.bin_confidence, held_out.bin_correct]
        )
        merged = [bins.sum(axis=0) for bins in np.array_split(sums, min(_GROUPS, len(sums)))]
        return cls(
            [
                ConfidenceGroup(int(rows), stated / rows, right / rows)
                for rows, stated, right in merged
            ]
        )

    @property
    def gap(self) -> float:
        """The expected calibration error."""
        gaps = [abs(group.confidence - group.accuracy) for group in self.groups]
        return float(np.average(gaps, weights=[group.rows for group in self.groups]))

    @property
    def chart(self) -> Chart:
        axis = Axis.of_shares(max(max(g.confidence, g.interval[1]) for g in self.groups))
        return Chart(axis, axis)


@dataclass(frozen=True)
class AcceptanceCurve:
    cutoffs: list[ObservedShare]
    """From the lowest, which accepts every row."""

    @classmethod
    def of(cls, held_out: HeldOut) -> "AcceptanceCurve":
        rows, right = (c[::-1].cumsum()[::-1] for c in (held_out.bin_rows, held_out.bin_correct))
        # No threshold parts bins that start at the same confidence.
        thresholds, firsts = np.unique(held_out.bin_lowest_confidence, return_index=True)
        table = np.column_stack([thresholds, rows[firsts] / rows[0], right[firsts] / rows[firsts]])
        cutoffs = [ObservedShare(*line) for line in table.tolist()]
        return cls([cutoff for cutoff in cutoffs if cutoff.accepted >= _LEAST_ACCEPTED])

    def nearest(self, share: float) -> ObservedShare:
        return min(self.cutoffs, key=lambda cutoff: abs(cutoff.accepted - share))

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(cutoff.accepted, cutoff.accuracy) for cutoff in self.cutoffs]

    @property
    def listed(self) -> list[ObservedShare]:
        return sorted({self.nearest(share) for share in _SHARES_LISTED})

    def chart(self, guarantees: "Guarantees | None") -> Chart:
        heights = [y for _, y in self.points + (guarantees.staircase if guarantees else [])]
        return Chart(Axis.of_shares(), Axis.covering(min(*heights, 0.95), 1, in_percent=True))


@dataclass(frozen=True)
class Guarantees:
    cutoffs: list[Cutoff]
    """From the highest level that can be guaranteed, to the first that accepts all it can."""

    @classmethod
    def of(cls, held_out: HeldOut) -> "Guarantees | None":
        record, cutoffs = held_out.acceptance(), []
        for level in LEVELS:
            if record and (cutoff := record.cutoff(level)):
                cutoffs.append(cutoff)
                if cutoff.log_probability == record.log_probabilities[record.reach - 1]:
                    break
        return cls(cutoffs) if cutoffs else None

    @property
    def staircase(self) -> list[tuple[float, float]]:
        starts = [0.0, *(cutoff.share for cutoff in self.cutoffs[:-1])]
        steps = zip(starts, self.cutoffs, strict=True)
        return [(share, cutoff.level) for start, cutoff in steps for share in (start, cutoff.share)]

    @property
    def listed(self) -> list[Cutoff]:
        ends = self.cutoffs[0], self.cutoffs[-1]
        return [
            cutoff for cutoff in self.cutoffs if cutoff in ends or cutoff.level in _LEVELS_LISTED
        ]


def precision_levels(held_out: HeldOut) -> list[LabelThreshold]:
    """The highest that can be guaranteed, and the usual ones below it."""
    if (record := held_out.precision) is None or record.best_level is None:
        return []
    levels = [record.best_level, *(level for level in _LEVELS_LISTED if level < record.best_level)]
    return [threshold for level in levels if (threshold := record.threshold(level))]


@dataclass(frozen=True)
class OrderSearchTrace:
    proposals: int
    gains: list[tuple[int, float]]
    """The payoff at the start, then each proposal that raised it, with the new payoff."""

    @classmethod
    def of(cls, trace: Sequence[float]) -> "OrderSearchTrace":
        rises = np.flatnonzero(np.diff(trace, prepend=-np.inf) > 0).tolist()
        return cls(len(trace) - 1, [(proposal, trace[proposal]) for proposal in rises])

    @property
    def staircase(self) -> list[tuple[int, float]]:
        ends = [proposal for proposal, _ in self.gains[1:]] + [self.proposals]
        steps = zip(self.gains, ends, strict=True)
        return [(place, payoff) for (start, payoff), end in steps for place in (start, end)]

    @property
    def improvement(self) -> float:
        """By what share the mean probability grew."""
        with np.errstate(over="ignore"):
            return float(np.expm1(self.gains[-1][1] - self.gains[0][1]))

    @property
    def chart(self) -> Chart:
        low, high = self.gains[0][1], self.gains[-1][1]
        return Chart(
            Axis.covering(0, max(self.proposals, _FEWEST_PROPOSALS_SHOWN)),
            Axis.covering(low, max(high, low + _LEAST_RANGE)),
        )
