"""Scores gathered a block of rows at a time, on known cells, under any row weights."""

from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Ints, Singles, to_sparse
from core.metrics.ranking import DEPTHS, LabelRankings, precision_at_depths
from core.metrics.scores import LabelCounts, Scores, ratio

# Past these, ROC AUC and average precision come from evenly spaced rows and labels.
_MOST_RANKED_ROWS, _MOST_RANKED_CELLS = 1 << 17, 1 << 23


class Tally:
    """`add` every block first, then read the scores. Two empty sets match perfectly."""

    def __init__(self, truth: Annotated[csr_array, "rows labels"], known: Bools | None) -> None:
        self._truth, self._known = truth, known
        n_rows = truth.shape[0]
        self._row_step = -(-n_rows // _MOST_RANKED_ROWS)
        used = np.unique(truth.indices)
        self._ranked_labels = used[
            :: 1 + len(used) * n_rows // self._row_step // _MOST_RANKED_CELLS
        ]
        self._rows: list[Ints] = []
        self._predicted: list[csr_array] = []
        self._ranked: list[tuple[Ints, Singles]] = []
        self._losses = np.full(n_rows, np.nan)
        self._precisions = np.full((n_rows, len(DEPTHS)), np.nan)

    def add(
        self,
        rows: Ints,
        predicted: Annotated[Bools, "rows labels"],
        log_likelihoods: Annotated[Floats, "rows"] | None = None,
        marginals: Annotated[Floats, "rows labels"] | None = None,
    ) -> None:
        """Scores that need the optional arrays rest on the blocks that have them.

        The truth may have further labels, which the model lacks and so misses.
        """
        lacking = (0, 0), (0, self._truth.shape[1] - predicted.shape[1])
        predicted = np.pad(predicted, lacking)
        known = np.ones(predicted.shape, bool) if self._known is None else self._known[rows]
        self._rows.append(rows)
        self._predicted.append(to_sparse(predicted & known))
        if log_likelihoods is not None:
            self._losses[rows] = -log_likelihoods
        if marginals is not None:
            truth, marginals = self._truth[rows].toarray() > 0, np.pad(marginals, lacking)
            self._precisions[rows] = precision_at_depths(marginals, truth, known)
            kept = rows % self._row_step == 0
            cells = np.where(known, marginals, np.nan)[np.ix_(kept, self._ranked_labels)]
            self._ranked.append((rows[kept], cells.astype(np.float32)))

    def counts(self) -> LabelCounts:
        """Of rows, whatever their weights."""
        _, cells = self._cells
        return LabelCounts(*(np.bincount(c.indices, minlength=c.shape[1]) for c in cells))

    def scores(self, weights: Annotated[Floats, "rows"] | None = None) -> Scores:
        """A row with no known label counts for nothing."""
        rows, cells = self._cells
        weights = np.ones(self._truth.shape[0]) if weights is None else weights
        n_known = self._n_known[rows]
        own = weights[rows] * (n_known > 0)
        hits, support, predicted = (np.diff(matrix.indptr) for matrix in cells)
        wrong = support + predicted - 2 * hits
        label_hits, label_support, label_predicted = (own @ matrix for matrix in cells)
        label_sizes = label_support + label_predicted
        return Scores(
            _mean(wrong == 0, own) or 0.0,
            _mean(1 - ratio(wrong, n_known), own * n_known) or 0.0,
            _mean(ratio(hits, hits + wrong, if_none=1), own) or 0.0,
            _mean(ratio(2 * hits, support + predicted, if_none=1), own) or 0.0,
            float(ratio(2 * label_hits.sum(), label_sizes.sum())),
            float(ratio(2 * label_hits, label_sizes).mean()),
            _mean(self._losses[rows], own),
            *self._areas(weights),
            *(_mean(column, own) for column in self._precisions[rows].T),
        )

    def _areas(self, weights: Floats) -> tuple[float | None, float | None]:
        if not self._ranked or not len(self._ranked_labels):
            return None, None
        rows, rankings = self._rankings
        return rankings.areas(weights[rows])

    @cached_property
    def _n_known(self) -> Ints:
        return np.full(*self._truth.shape) if self._known is None else self._known.sum(axis=1)

    @cached_property
    def _cells(self) -> tuple[Ints, tuple[csr_array, csr_array, csr_array]]:
        """The rows that were added, and their right, true and predicted labels."""
        rows = np.concatenate(self._rows)
        truth, predicted = self._truth[rows], csr_array(vstack(self._predicted, format="csr"))
        return rows, (csr_array(truth * predicted), truth, predicted)

    @cached_property
    def _rankings(self) -> tuple[Ints, LabelRankings]:
        rows, marginals = map(np.concatenate, zip(*self._ranked, strict=True))
        truth = self._truth[rows][:, self._ranked_labels].toarray() > 0
        return rows, LabelRankings(marginals, truth)


def _mean(values: Floats | Bools, weights: Floats) -> float | None:
    """Leaving out NaN. None if nothing is left, or the mean is infinite."""
    counted = ~np.isnan(values) & (weights > 0)
    mean = np.average(values[counted], weights=weights[counted]) if counted.any() else np.inf
    return float(mean) if np.isfinite(mean) else None
