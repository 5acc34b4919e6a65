"""The course of a search for a chain's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.pages.charts import Axis, Chart

_FEWEST_PROPOSALS_SHOWN = 5
_LEAST_RANGE = 0.005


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
