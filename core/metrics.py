"""How well answers match the true labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Floats32, Ints, to_sparse
from core.state import Stored

Rows = Annotated[Bools, "rows labels"]
DEPTHS = (1, 3, 5)
# Past these, ROC AUC and average precision come from evenly spaced rows and labels.
_MOST_RANKED_ROWS, _MOST_RANKED_CELLS = 1 << 17, 1 << 23


@dataclass(frozen=True)
class Scores(Stored, kind="scores"):
    exact_match: float
    hamming: float
    jaccard: float
    f1: float
    micro_f1: float
    macro_f1: float
    log_loss: float | None = None
    """The mean of -ln P(true set); None if that is infinite or known only through samples."""
    roc_auc: float | None = None
    """The mean over the labels that are on in some row and off in another; None if none is."""
    average_precision: float | None = None
    """The mean over the labels that are on in some row."""
    precision_at_1: float | None = None
    precision_at_3: float | None = None
    precision_at_5: float | None = None


@dataclass(frozen=True)
class LabelCounts(Stored, kind="label_counts"):
    """A ratio with nothing to count is 0, as in scikit-learn, so an unused label earns nothing."""

    hits: Annotated[Ints, "labels"]
    support: Annotated[Ints, "labels"]
    predicted: Annotated[Ints, "labels"]

    def first(self, n_labels: int) -> "LabelCounts":
        return LabelCounts(self.hits[:n_labels], self.support[:n_labels], self.predicted[:n_labels])

    @property
    def precision(self) -> Floats:
        return ratio(self.hits, self.predicted)

    @property
    def recall(self) -> Floats:
        return ratio(self.hits, self.support)

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.hits, self.support + self.predicted)


def exact_match(truth: Rows, predicted: Rows) -> float:
    return float((truth == predicted).all(axis=1).mean())


def hamming_score(truth: Rows, predicted: Rows) -> float:
    return float((truth == predicted).mean())


def ratio(part: Ints | Floats, total: Ints | Floats, if_none: float = 0) -> Floats:
    return np.where(total > 0, part / np.where(total > 0, total, 1), if_none)


def precision_at_depths(
    marginals: Annotated[NDArray[np.floating], "rows labels"], truth: Bools, known: Bools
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

    def __init__(self, marginals: Annotated[Floats32, "rows labels"], truth: Bools) -> None:
        """NaN marks an unknown cell."""
        places, sizes = np.empty(truth.shape, np.int32), []
        for label, (column, is_on) in enumerate(zip(marginals.T, truth.T, strict=True)):
            levels = np.unique(-column[is_on])
            places[:, label] = levels.searchsorted(-column) + levels.searchsorted(-column, "right")
            sizes.append(2 * len(levels) + 1)
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._labels = np.arange(len(sizes)).repeat(sizes)
        places += self._starts
        self._positives = self._membership(places, truth)
        self._negatives = self._membership(places, ~truth & ~np.isnan(marginals))

    def areas(
        self, weights: Annotated[Floats, "rows"], folds: Ints
    ) -> tuple[float | None, float | None]:
        """The means over labels of the area under the ROC curve, and of average precision.

        AUC = P(a positive is above a negative of its fold) + P(they are level) / 2
        AP = the mean over positives of the precision among the rows that are at least as high

        Across folds, AUC would compare fits that had more and fewer of a rare label's rows.
        """
        disordered, pairs = np.zeros((2, len(self._starts)))
        for fold in np.unique(folds):
            own = weights * (folds == fold)
            on, off = own @ self._positives, own @ self._negatives
            disordered += self._totals(on * (self._running(off) - off / 2))
            pairs += self._totals(on) * self._totals(off)
        on, off = weights @ self._positives, weights @ self._negatives
        precisions = self._totals(on * ratio(self._running(on), self._running(on + off)))
        return (
            _mean_where(1 - ratio(disordered, pairs), pairs > 0),
            _mean_where(ratio(precisions, self._totals(on)), self._totals(on) > 0),
        )

    def _membership(self, places: NDArray[np.int32], chosen: Bools) -> csr_array:
        """Rows by bins. scipy would widen `places` to the type of `starts`."""
        starts = np.append(0, chosen.sum(axis=1).cumsum()).astype(places.dtype)
        shape = len(chosen), len(self._labels)
        return csr_array((np.ones(starts[-1]), places[chosen], starts), shape)

    def _running(self, counts: Floats) -> Floats:
        sums = counts.cumsum()
        within_label: Floats = sums - (sums - counts)[self._starts][self._labels]
        return within_label

    def _totals(self, counts: Floats) -> Floats:
        return np.add.reduceat(counts, self._starts)


def _mean_where(values: Floats, is_defined: Bools) -> float | None:
    return float(values[is_defined].mean()) if is_defined.any() else None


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
        self._ranked: list[tuple[Ints, Floats32]] = []
        self._folds, self._losses = np.zeros(n_rows, np.int64), np.full(n_rows, np.nan)
        self._precisions = np.full((n_rows, len(DEPTHS)), np.nan)

    def add(
        self,
        rows: Ints,
        predicted: Annotated[Bools, "rows labels"],
        log_likelihoods: Annotated[Floats, "rows"] | None = None,
        marginals: Annotated[NDArray[np.floating], "rows labels"] | None = None,
        fold: int = 0,
    ) -> None:
        """Scores that need the optional arrays rest on the blocks that have them.

        The truth may have further labels, which the model lacks and so misses.
        """
        lacking = (0, 0), (0, self._truth.shape[1] - predicted.shape[1])
        predicted = np.pad(predicted, lacking)
        known = np.ones(predicted.shape, bool) if self._known is None else self._known[rows]
        self._rows.append(rows)
        self._folds[rows] = fold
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

    def hamming_without_labels(self, weights: Annotated[Floats, "rows"]) -> float:
        """The Hamming score that never giving a label would get on the same cells."""
        rows, (_, truth, _) = self._cells
        return float(
            1 - ratio(weights[rows] @ truth.sum(axis=1), weights[rows] @ self._n_known[rows])
        )

    def only(self, labels: Ints) -> "Tally":
        """The same sets on these labels alone, without their probabilities."""
        rows, (*_, predicted) = self._cells
        part = Tally(
            self._truth[:, labels], None if self._known is None else self._known[:, labels]
        )
        part._rows, part._predicted = [rows], [predicted[:, labels]]
        return part

    def _areas(self, weights: Floats) -> tuple[float | None, float | None]:
        if not self._ranked or not len(self._ranked_labels):
            return None, None
        rows, rankings = self._rankings
        return rankings.areas(weights[rows], self._folds[rows])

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
