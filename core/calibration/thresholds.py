"""Thresholds on the marginals that maximise micro and macro F1."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit

from core.arrays import Bools, Floats
from core.metrics.scores import ratio
from core.query.types import Objective
from core.state import Stored, require

_GRID = expit(np.arange(-5, 3.01, 0.1))


@dataclass(frozen=True)
class Thresholds(Stored, kind="thresholds"):
    micro_f1: float
    macro_f1: Annotated[Floats, "labels"]

    @classmethod
    def fit(cls, blocks: Iterable[tuple[Floats, Bools, Floats]], n_labels: int) -> "Thresholds":
        """Each block has held-out marginals, the truth, and each cell's weight."""
        cells, hits = np.zeros((2, n_labels, len(_GRID) + 1))
        for marginals, truth, weights in blocks:
            counted = truth | (marginals >= _GRID[0])
            places = counted.nonzero()[1], _GRID.searchsorted(marginals[counted], "right")
            np.add.at(cells, places, weights[counted])
            np.add.at(hits, places, weights[counted] * truth[counted])
        best = _f1_curves(hits, cells).max(axis=1)
        micro = _f1_curves(hits.sum(axis=0), cells.sum(axis=0)).max()
        support = hits.sum(axis=1)
        shrunk = (support * best + 3 * best.mean()) / (support + 3)
        return cls(float(max(micro / 2, _GRID[0])), np.maximum(shrunk / 2, _GRID[0]))

    def of(self, objective: Objective) -> Annotated[Floats, "labels"] | None:
        """None for an objective that needs none."""
        if objective == "micro_f1":
            return np.full(len(self.macro_f1), self.micro_f1)
        return self.macro_f1 if objective == "macro_f1" else None

    def check(self, n_features: int, n_labels: int) -> None:
        every = np.append(self.macro_f1, self.micro_f1)
        require(((every >= 0) & (every <= 1)).all(), "thresholds between 0 and 1")


def _f1_curves(hits: Floats, cells: Floats) -> Floats:
    above, predicted = (counts[..., ::-1].cumsum(axis=-1)[..., ::-1] for counts in (hits, cells))
    return ratio(2 * above[..., 1:], above[..., :1] + predicted[..., 1:])
