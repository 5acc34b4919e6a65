"""Thresholds on the marginals that maximise micro and macro F1.

On calibrated probabilities, the best threshold is half the best F1 (Lipton et al., 2014). A few
positives tell the height of an F1 curve's peak far better than its place, so only that is read.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, log_sigmoid, sigmoid
from core.calibration.confidence import Calibration
from core.metrics import ratio
from core.query.types import Objective
from core.state import Stored, require

_STEP, _SMOOTHING = 0.2, 0.3
_LOGITS = np.arange(-6, 9, _STEP)
_CANDIDATES = sigmoid(_LOGITS)


@dataclass(frozen=True)
class Thresholds(Stored, kind="thresholds"):
    micro_f1: float
    macro_f1: Annotated[Floats, "labels"]

    @classmethod
    def fit(
        cls, blocks: Iterable[tuple[Floats, Bools, Floats]], n_labels: int, calibrated: bool
    ) -> "Thresholds":
        """Each block has held-out marginals, the truth and each cell's weight, rows by labels."""
        cells, hits = np.zeros((2, n_labels, len(_CANDIDATES) + 1))
        for marginals, truth, weights in blocks:
            counted = truth | (marginals >= _CANDIDATES[0])
            places = counted.nonzero()[1], _CANDIDATES.searchsorted(marginals[counted], "right")
            np.add.at(cells, places, weights[counted])
            np.add.at(hits, places, weights[counted] * truth[counted])
        all_hits, all_cells = hits.sum(axis=0), cells.sum(axis=0)
        chances = _CANDIDATES if calibrated else _true_chances(all_hits[1:], all_cells[1:])
        micro = np.interp(_f1_curves(all_hits, all_cells).max() / 2, chances, _CANDIDATES)
        return cls(float(micro), np.interp(_best_f1(hits, cells) / 2, chances, _CANDIDATES))

    def of(self, objective: Objective) -> Annotated[Floats, "labels"] | None:
        """None for an objective that needs none."""
        if objective == "micro_f1":
            return np.full(len(self.macro_f1), self.micro_f1)
        return self.macro_f1 if objective == "macro_f1" else None

    def check(self, n_features: int, n_labels: int) -> None:
        every = np.append(self.macro_f1, self.micro_f1)
        require(((every >= 0) & (every <= 1)).all(), "thresholds between 0 and 1")


def _best_f1(hits: Floats, cells: Floats) -> Annotated[Floats, "labels"]:
    """The peak of each label's smoothed curve, shrunk to the labels' mean by one pseudo-count."""
    kernel = np.exp(-(((_LOGITS[:, None] - _LOGITS) / _SMOOTHING) ** 2) / 2)
    peaks = (_f1_curves(hits, cells) @ (kernel / kernel.sum(axis=0))).max(axis=1)
    support = hits.sum(axis=1)
    typical = peaks[support > 0].mean() if support.any() else 1
    best: Floats = (support * peaks + typical) / (support + 1)
    return best


def _f1_curves(hits: Floats, cells: Floats) -> Annotated[Floats, "... candidates"]:
    """F1(t) = 2 * hits from t up / (all hits + cells from t up). Bin 0 is below every candidate."""
    above, predicted = (counts[..., ::-1].cumsum(axis=-1)[..., ::-1] for counts in (hits, cells))
    return ratio(2 * above[..., 1:], above[..., :1] + predicted[..., 1:])


def _true_chances(hits: Floats, cells: Floats) -> Annotated[Floats, "candidates"]:
    """How often a label with each marginal is on: naive Bayes, for one, is far too sure."""
    calibration = Calibration.fit(log_sigmoid(_LOGITS + _STEP / 2), ratio(hits, cells), cells)
    return calibration(log_sigmoid(_LOGITS))
