"""What held-out rows say of a model's confidence."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from app.pages.charts import Axis, Chart
from core.calibration.held_out import HeldOut

_GROUPS = 10
_Z_95 = 1.96
_SHARES_LISTED = (1, 0.75, 0.5, 0.25, 0.1)
_LEAST_ACCEPTED = 0.05
"""Below this share, too few rows are accepted for their accuracy to mean much."""


class Group(NamedTuple):
    """Rows of similar confidence."""

    rows: int
    confidence: float
    accuracy: float

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%, for the accuracy."""
        pull = _Z_95**2 / self.rows
        centre = self.accuracy + pull / 2
        reach = (pull * self.accuracy * (1 - self.accuracy) + pull**2 / 4) ** 0.5
        return max((centre - reach) / (1 + pull), 0), min((centre + reach) / (1 + pull), 1)


class Cutoff(NamedTuple):
    """What comes of accepting the rows with at least this confidence."""

    confidence: float
    accepted: float
    accuracy: float


@dataclass(frozen=True)
class Reliability:
    groups: list[Group]

    @classmethod
    def of(cls, held_out: HeldOut) -> "Reliability":
        sums = np.column_stack(
            [held_out.bin_rows, held_out.bin_rows * held_out.bin_confidence, held_out.bin_correct]
        )
        merged = [bins.sum(axis=0) for bins in np.array_split(sums, min(_GROUPS, len(sums)))]
        return cls(
            [Group(int(rows), stated / rows, right / rows) for rows, stated, right in merged]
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
class Acceptance:
    cutoffs: list[Cutoff]
    """From the lowest, which accepts every row."""

    @classmethod
    def of(cls, held_out: HeldOut) -> "Acceptance":
        rows, right = (c[::-1].cumsum()[::-1] for c in (held_out.bin_rows, held_out.bin_correct))
        # No threshold parts bins that start at the same confidence.
        thresholds, firsts = np.unique(held_out.bin_lowest_confidence, return_index=True)
        table = np.column_stack([thresholds, rows[firsts] / rows[0], right[firsts] / rows[firsts]])
        cutoffs = [Cutoff(*line) for line in table.tolist()]
        return cls([cutoff for cutoff in cutoffs if cutoff.accepted >= _LEAST_ACCEPTED])

    def nearest(self, share: float) -> Cutoff:
        return min(self.cutoffs, key=lambda cutoff: abs(cutoff.accepted - share))

    def curve(self, outcome: Literal["accepted", "accuracy"]) -> list[tuple[float, float]]:
        """It starts level, as any threshold below the lowest confidence accepts every row."""
        points = [(cutoff.confidence, getattr(cutoff, outcome)) for cutoff in self.cutoffs]
        return [(0, points[0][1]), *points]

    @property
    def listed(self) -> list[Cutoff]:
        return sorted({self.nearest(share) for share in _SHARES_LISTED})

    @property
    def chart(self) -> Chart:
        return Chart(Axis.covering(0, self.cutoffs[-1].confidence), Axis.of_shares())
