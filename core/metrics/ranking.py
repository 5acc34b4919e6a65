"""Scores of probabilities by their order: of rows for each label, and of labels for each row."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Singles
from core.metrics.scores import ratio

DEPTHS = (1, 3, 5)


def precision_at_depths(
    marginals: Annotated[Floats, "rows labels"], truth: Bools, known: Bools
) -> Annotated[Floats, "rows depths"]:
    """The share of true labels among each row's k likeliest known ones, or all if it has fewer."""
    left, rows = np.where(known, marginals, -1), np.arange(len(truth))
    hits = np.empty((len(rows), max(DEPTHS)))
    for place in range(max(DEPTHS)):
        best = left.argmax(axis=1)
        hits[:, place] = truth[rows, best] & (left[rows, best] >= 0)
        left[rows, best] = -1
    listed = np.minimum(DEPTHS, known.sum(axis=1, keepdims=True))
    return ratio(hits.cumsum(axis=1)[:, np.subtract(DEPTHS, 1)], listed)


class LabelRankings:
    """Rows in order of each label's probability, sorted once and then scored under any weights.

    Only a row's place among the label's positives matters. So each label has bins, from the top:
    above the first distinct positive, level with it, between it and the next, and so on.
    """

    def __init__(self, marginals: Annotated[Singles, "rows labels"], truth: Bools) -> None:
        """NaN marks an unknown cell."""
        places, sizes = np.empty(truth.shape, np.int64), []
        for label, (column, is_on) in enumerate(zip(marginals.T, truth.T, strict=True)):
            levels = np.unique(-column[is_on])
            places[:, label] = levels.searchsorted(-column) + levels.searchsorted(-column, "right")
            sizes.append(2 * len(levels) + 1)
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._labels = np.arange(len(sizes)).repeat(sizes)
        places += self._starts
        self._positives = self._membership(places, truth)
        self._negatives = self._membership(places, ~truth & ~np.isnan(marginals))

    def areas(self, weights: Annotated[Floats, "rows"]) -> tuple[float | None, float | None]:
        """The means over labels of the area under the ROC curve, and of average precision.

        AUC = P(a positive is above a negative) + P(they are level) / 2
        AP = the mean over positives of the precision among the rows that are at least as high
        """
        on, off = weights @ self._positives, weights @ self._negatives
        on_so_far, off_so_far = self._running(on), self._running(off)
        n_on, n_off = self._totals(on), self._totals(off)
        disordered = self._totals(on * (off_so_far - off / 2))
        precisions = self._totals(on * ratio(on_so_far, on_so_far + off_so_far))
        return (
            _mean(1 - ratio(disordered, n_on * n_off), n_on * n_off > 0),
            _mean(ratio(precisions, n_on), n_on > 0),
        )

    def _membership(self, places: Ints, chosen: Bools) -> Annotated[csr_array, "rows bins"]:
        starts = np.append(0, chosen.sum(axis=1).cumsum())
        shape = len(chosen), len(self._labels)
        return csr_array((np.ones(starts[-1]), places[chosen], starts), shape)

    def _running(self, counts: Floats) -> Floats:
        sums = counts.cumsum()
        within_label: Floats = sums - (sums - counts)[self._starts][self._labels]
        return within_label

    def _totals(self, counts: Floats) -> Floats:
        return np.add.reduceat(counts, self._starts)


def _mean(values: Floats, is_defined: Bools) -> float | None:
    return float(values[is_defined].mean()) if is_defined.any() else None
