"""What held-out rows say of a model's confidence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.pages.charts import Axis, Chart
from core.calibration.acceptance import Cutoff
from core.calibration.held_out import HeldOut

_GROUPS = 10
_Z_95 = 1.96
_SHARES_LISTED = (1, 0.75, 0.5, 0.25, 0.1)
_LEVELS = (0.999, 0.998, 0.995, *(percent / 100 for percent in range(99, 0, -1)))
_LEVELS_LISTED = (0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3)
_LEAST_ACCEPTED = 0.05
"""Below this share, too few rows are accepted for their accuracy to mean much."""


class ConfidenceGroup(NamedTuple):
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


class Observed(NamedTuple):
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
    cutoffs: list[Observed]
    """From the lowest, which accepts every row."""

    @classmethod
    def of(cls, held_out: HeldOut) -> "AcceptanceCurve":
        rows, right = (c[::-1].cumsum()[::-1] for c in (held_out.bin_rows, held_out.bin_correct))
        # No threshold parts bins that start at the same confidence.
        thresholds, firsts = np.unique(held_out.bin_lowest_confidence, return_index=True)
        table = np.column_stack([thresholds, rows[firsts] / rows[0], right[firsts] / rows[firsts]])
        cutoffs = [Observed(*line) for line in table.tolist()]
        return cls([cutoff for cutoff in cutoffs if cutoff.accepted >= _LEAST_ACCEPTED])

    def nearest(self, share: float) -> Observed:
        return min(self.cutoffs, key=lambda cutoff: abs(cutoff.accepted - share))

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(cutoff.accepted, cutoff.accuracy) for cutoff in self.cutoffs]

    @property
    def listed(self) -> list[Observed]:
        return sorted({self.nearest(share) for share in _SHARES_LISTED})

    def chart(self, guarantees: "Guarantees | None") -> Chart:
        heights = [y for _, y in self.points + (guarantees.staircase if guarantees else [])]
        return Chart(Axis.of_shares(), Axis.covering(min(*heights, 0.95), 1, in_percent=True))


@dataclass(frozen=True)
class Guarantees:
    cutoffs: list[Cutoff]
    """From the highest level that can be guaranteed, to the first that accepts every row."""

    @classmethod
    def of(cls, held_out: HeldOut) -> "Guarantees | None":
        record, cutoffs = held_out.acceptance(), []
        for cutoff in filter(None, map(record.cutoff, _LEVELS)) if record else ():
            cutoffs.append(cutoff)
            if cutoff.share == 1:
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
