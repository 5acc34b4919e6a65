"""Features as bits, with one cut each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Floats32, Ints, Matrix, blocks, to_dense, to_sparse
from core.examples import Examples
from core.features.base import Columns, FeatureMap, Mapped, Precision
from core.state import require

WIDE = 2048
"""With more features than this, those that are rarely filled are treated as sparse."""

_RARE_BELOW = 0.15
# A sample places a cut as well as all rows do, and sorting more than fit in cache is slow.
_MOST_SORTED_ROWS = 100_000
_JUST_BELOW_ZERO = -np.finfo(np.float32).tiny


@dataclass(frozen=True)
class Binarizer(FeatureMap, kind="binarizer"):
    """A bit is on for the rarer side of its cut, so a missing value reads as the commoner."""

    columns: Columns
    cuts: Annotated[Floats32, "columns"]
    mostly_above: Annotated[Bools, "columns"]

    @classmethod
    def fit(cls, examples: Examples, most_terms: int = WIDE) -> "Binarizer":
        """Of encoded terms, only the `most_terms` that say most about the labels get a bit.

        Terms, and the rarely filled columns of wide data, are cut at zero; the rest by LAIM.
        """
        weights = np.ones(len(examples)) if examples.weights is None else examples.weights
        columns, at_zero = _chosen_columns(examples, weights, most_terms)
        values = columns.expand(examples.values)
        cuts, mostly_above = np.zeros(len(columns), np.float32), np.zeros(len(columns), bool)
        others = values[:, np.flatnonzero(~at_zero)] if at_zero.any() else values
        rows: Ints | slice = slice(None)
        if len(examples) > _MOST_SORTED_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(examples), _MOST_SORTED_ROWS, False))
        cuts[~at_zero], mostly_above[~at_zero] = laim_cuts(
            others[rows], examples.labels[rows], None if examples.weights is None else weights[rows]
        )
        if at_zero.any():
            sparse = to_sparse(values[:, np.flatnonzero(at_zero)])
            cuts[at_zero], mostly_above[at_zero] = _cuts_at_zero(sparse, weights)
        return cls(columns, cuts, mostly_above)

    @property
    def width(self) -> int:
        return len(self.cuts)

    @property
    def sources(self) -> Ints:
        return self.columns.features

    def read(self, values: Matrix) -> tuple[Annotated[Bools, "rows columns"], Bools]:
        """The bits, and which of them are missing."""
        expanded = to_dense(self.columns.expand(values))
        missing = np.isnan(expanded)
        return ((expanded > self.cuts) ^ self.mostly_above) & ~missing, missing

    def bits(self, values: Matrix) -> Annotated[Bools, "rows columns"]:
        parts = blocks(values.shape[0], self.width)
        return np.concatenate([self.read(values[rows])[0] for rows in parts])

    def sparse_bits(self, values: Matrix) -> Annotated[csr_array, "rows columns"]:
        """The same bits as ones, at a cost in proportion to the stored values."""
        stored = to_sparse(self.columns.expand(values))
        at = stored.indices
        on = ((stored.data > self.cuts[at]) ^ self.mostly_above[at]) & ~np.isnan(stored.data)
        changes = on.astype(np.float32) - self._at_zero[at]
        of_zeros = csr_array(np.ones((stored.shape[0], 1), np.float32)) @ self._sparse_at_zero
        return csr_array(of_zeros + csr_array((changes, at, stored.indptr), stored.shape))

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        return self.bits(values).astype(precision)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.columns) == self.width, "a cut for each column")

    @cached_property
    def _at_zero(self) -> Annotated[Bools, "columns"]:
        return (self.cuts < 0) ^ self.mostly_above

    @cached_property
    def _sparse_at_zero(self) -> csr_array:
        return to_sparse(self._at_zero[None])


def _chosen_columns(
    examples: Examples, weights: Floats, most_terms: int
) -> tuple[Columns, Annotated[Bools, "columns"]]:
    """And which of them to cut at zero. Wide data's empty columns are left out."""
    columns, is_term = Columns.fit(examples), np.zeros(examples.n_features, bool)
    for kind, start, stop in examples.blocks:
        is_term[start:stop] = kind == "terms"
    if examples.n_features <= WIDE and not is_term.any():
        return columns, np.zeros(len(columns), bool)
    filled = to_sparse(examples.values).astype(bool)
    filled.eliminate_zeros()
    counts = weights @ filled
    kept = (counts > 0) & ~is_term
    terms = np.flatnonzero(is_term)
    if len(terms):
        chosen = informative_terms(filled[:, terms], examples.sparse_labels, weights, most_terms)
        kept[terms[chosen]] = True
    kept[0] |= not kept.any()
    columns = replace(columns, numeric=columns.numeric[kept[columns.numeric]])
    at_zero = (is_term | (counts < _RARE_BELOW * weights.sum()))[columns.numeric]
    return columns, np.pad(at_zero, (0, len(columns.sources)))


def _cuts_at_zero(values: csr_array, weights: Floats) -> tuple[Floats32, Bools]:
    """Zero goes with whichever sign is rarer."""
    of_cells = weights.repeat(np.diff(values.indptr))
    positive, negative, missing = (
        np.bincount(values.indices, of_cells * marked, values.shape[1])
        for marked in (values.data > 0, values.data < 0, np.isnan(values.data))
    )
    present = weights.sum() - missing
    above = np.where(negative > positive, present - negative, positive)
    return np.where(negative > positive, _JUST_BELOW_ZERO, np.float32(0)), 2 * above > present


# One cut for each column, chosen by LAIM (Cano et al., 2016).


def laim_cuts(
    values: Annotated[Matrix, "rows columns"],
    labels: Annotated[Bools, "rows labels"],
    weights: Annotated[Floats, "rows"] | None,
) -> tuple[Annotated[Floats32, "columns"], Annotated[Bools, "columns"]]:
    """The cuts, and whether most of a column's rows lie above its cut."""
    counted = np.ones(len(labels), np.int32) if weights is None else weights
    by_label = np.ascontiguousarray(labels.T)
    cuts, mostly_above = np.empty(values.shape[1], np.float32), np.empty(values.shape[1], bool)
    for columns, block in _column_blocks(values):
        low, high = np.fmin.reduce(block, axis=0), np.fmax.reduce(block, axis=0)
        chosen = _between(np.nan_to_num(low), np.nan_to_num(high))
        for column in np.flatnonzero(((low < block) & (block < high)).any(axis=0)):
            chosen[column] = _best_cut(np.ascontiguousarray(block[:, column]), by_label, weights)
        lean = (block > chosen).view(np.int8) - (block <= chosen).view(np.int8)
        cuts[columns], mostly_above[columns] = chosen, np.einsum("r,rc", counted, lean) > 0
    return cuts, mostly_above


def _column_blocks(values: Matrix) -> Iterator[tuple[slice, Floats32]]:
    by_column = values if isinstance(values, np.ndarray) else values.tocsc()
    for columns in blocks(values.shape[1], values.shape[0], 1 << 22):
        block = by_column[:, columns]
        yield columns, block if isinstance(block, np.ndarray) else block.toarray()


def _between(low: Floats32, high: Floats32) -> Floats32:
    """A cut that `low` does not exceed and a higher `high` does, however the midpoint rounds."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def _best_cut(
    column: Annotated[Floats32, "rows"],
    labels: Annotated[Bools, "labels rows"],
    weights: Floats | None,
) -> float:
    """Maximises the two sides' sum of max_l(n_l)^2 / sum_l(n_l), with n_l rows of label l."""
    lowest = np.nanmin(column)
    # Rows at the lowest value, which in text are nearly all, need no sorting.
    rows = np.flatnonzero(column > lowest)
    rows = rows[column[rows].argsort()]
    ordered = np.concatenate([[lowest], column[rows]])
    steps = np.flatnonzero(ordered[1:] > ordered[:-1])

    peaks, sums = np.zeros((2, 2, len(steps)))
    present, precision = ~np.isnan(column), np.int32 if weights is None else np.float64
    for group in blocks(len(labels), len(column)):
        cells: NDArray[Any] = labels[group] & present
        cells = cells.view(np.uint8) if weights is None else cells * weights
        above = cells.take(rows[::-1], axis=1).cumsum(axis=1, dtype=precision)
        above = above.take(len(rows) - 1 - steps, axis=1)
        below = cells.sum(axis=1, dtype=precision, keepdims=True) - above
        for side, counts in enumerate((below, above)):
            np.maximum(peaks[side], counts.max(axis=0), out=peaks[side])
            sums[side] += counts.sum(axis=0)
    merit = (peaks**2 / np.where(sums > 0, sums, 1)).sum(axis=0) * (sums > 0).all(axis=0)
    best = steps[merit.argmax()]
    return float(_between(ordered[best], ordered[best + 1]))


# The terms that say most about the labels, for the models that cannot take them all.

_CANDIDATES_PER_TERM = 4
_MOST_OVERLAP = 0.5


def informative_terms(
    present: Annotated[csr_array, "rows terms"],
    labels: Annotated[csr_array, "rows labels"],
    weights: Annotated[Floats, "rows"],
    count: int,
) -> Ints:
    """At most `count`, and none that mostly repeats an earlier one, as a word's n-grams do."""
    ranked = np.argsort(-_association(present, labels, weights).round(6), kind="stable")
    candidates = np.sort(ranked[: _CANDIDATES_PER_TERM * count])
    distinct = candidates[~_repeats(present[:, candidates], weights)]
    return ranked[np.isin(ranked, distinct)][:count]


def _association(
    present: csr_array, labels: csr_array, weights: Floats
) -> Annotated[Floats, "terms"]:
    """For each term, the sum over the labels that it favours of n ln(n / e) - (n - e).

    Here n rows have both, and chance would give e: this is the Poisson deviance of that cell.
    """
    by_label = csr_array(labels.T * weights)
    together = (by_label @ present).tocoo()
    expected = by_label.sum(axis=1)[together.row] * (weights @ present)[together.col]
    expected /= weights.sum()
    seen = np.maximum(together.data, expected)
    deviances = seen * np.log(seen / expected) - (seen - expected)
    return np.bincount(together.col, deviances, present.shape[1]).astype(np.float64)


def _repeats(present: csr_array, weights: Floats) -> Bools:
    """Whether each term shares too many of its rows with an earlier one, by Jaccard's index."""
    by_term, counts = csr_array(present.T * weights), weights @ present
    repeats = np.zeros(len(counts), bool)
    for terms in blocks(len(counts), len(counts)):
        shared = (by_term[terms] @ present).tocoo()
        later = shared.row + terms.start
        either = counts[later] + counts[shared.col] - shared.data
        repeats[later[(shared.col < later) & (shared.data > _MOST_OVERLAP * either)]] = True
    return repeats
