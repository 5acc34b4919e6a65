"""Scaling features for linear models, so that one penalty suits most data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, hstack

from core.arrays import (
    Bools,
    Floats,
    Floats32,
    Ints,
    Matrix,
    blocks,
    row_blocks,
    stack_rows,
    to_dense,
    to_sparse,
)
from core.examples import Examples
from core.features.base import Columns, FeatureMap, Mapped, Precision
from core.features.cells import Cells, side_by_side
from core.state import require, within

# Rows of about unit length, so that one penalty suits most data.

_CLIP = 4.0
_DENSEST_TEXT = 0.15
_SPARSEST_MEASURE = 0.9
_FEWEST_TERMS = 32


@dataclass(frozen=True)
class Standardiser(FeatureMap, kind="standardiser"):
    """Standard scores, clipped, over the root of their number. A missing value is the mean."""

    columns: Columns
    mean: Annotated[Floats, "columns"]
    spread: Annotated[Floats, "columns"]

    @classmethod
    def fit(cls, examples: Examples) -> "Standardiser":
        columns = Columns.fit(examples)
        return cls(columns, *moments(columns.expand(examples.values), examples.weights))

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def sources(self) -> Ints:
        return self.columns.features

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        expanded = to_dense(self.columns.expand(values))
        return _standardise(expanded, self.mean, self.spread).astype(precision, copy=False)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.columns) == self.width, "a mean for each column")
        require((self.spread > 1e-100).all(), "positive spreads")


@dataclass(frozen=True)
class TermWeighter(FeatureMap, kind="term_weighter"):
    """Square root, inverse document frequency and unit length. A missing value is zero.

    Measures are the few columns that are hardly ever zero. They follow the terms, standardised.
    """

    columns: Columns
    rarity: Annotated[Floats, "columns"]
    measures: Annotated[Ints, "measures"]
    mean: Annotated[Floats, "measures"]
    spread: Annotated[Floats, "measures"]

    @classmethod
    def fit(cls, examples: Examples) -> "TermWeighter":
        columns = Columns.fit(examples)
        values = columns.expand(examples.values)
        frequency, n_rows = _non_zero_counts(values, examples.weights), examples.total_weight
        rarity = np.log((1 + n_rows) / (1 + frequency)) + 1
        measures = np.flatnonzero(frequency > _SPARSEST_MEASURE * n_rows)
        rarity[measures] = rarity[frequency == 0] = 0
        return cls(columns, rarity, measures, *moments(values[:, measures], examples.weights))

    @property
    def width(self) -> int:
        return len(self.rarity) + len(self.measures)

    @property
    def sources(self) -> Ints:
        features = self.columns.features
        return np.concatenate([features, features[self.measures]])

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def row_width(self) -> int:
        return 1 + len(self.measures) + len(self.columns.sources)

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        expanded = self.columns.expand(values)
        if isinstance(expanded, np.ndarray) and expanded.size < 1 << 14:
            terms = _root(expanded) * self.rarity
            terms /= np.maximum(np.sqrt((terms * terms).sum(axis=1, keepdims=True)), 1e-30)
            return np.hstack([terms, self._measured(expanded)], dtype=precision)
        sparse = to_sparse(expanded)
        rows = np.arange(sparse.shape[0]).repeat(np.diff(sparse.indptr))
        weights = _root(sparse.data) * self.rarity[sparse.indices]
        weights /= np.maximum(np.sqrt(np.bincount(rows, weights**2))[rows], 1e-30)
        sparse = csr_array((weights.astype(precision), sparse.indices, sparse.indptr), sparse.shape)
        if not len(self.measures):
            return sparse
        measured = csr_array(self._measured(expanded).astype(precision))
        return csr_array(hstack([sparse, measured], format="csr"))

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.columns) == len(self.rarity), "a weight for each column")
        require(within(self.measures, len(self.rarity)), "measures among the columns")
        require((self.spread > 1e-100).all(), "positive spreads")

    def _measured(self, expanded: Matrix) -> Floats:
        if not len(self.measures):
            return np.empty((expanded.shape[0], 0))
        return _standardise(to_dense(expanded[:, self.measures]), self.mean, self.spread) / 2


def looks_like_counts(examples: Examples) -> bool:
    """Told from the values, not from how they are stored, so a file's format changes nothing."""
    filled = _non_zero_counts(examples.values, examples.weights).mean() / examples.total_weight
    return examples.n_features >= _FEWEST_TERMS and bool(filled < _DENSEST_TEXT)


def _standardise(values: Floats32, mean: Floats, spread: Floats) -> Floats:
    scores: Floats = (values - mean) / spread
    np.copyto(scores, 0, where=np.isnan(scores))
    np.minimum(np.maximum(scores, -_CLIP, out=scores), _CLIP, out=scores)
    scores *= len(mean) ** -0.5
    return scores


def moments(values: Mapped, weights: Floats | None) -> tuple[Floats, Floats]:
    """Of the values present. A constant column gets a spread so wide that it reads as zero."""
    parts = row_blocks(values)
    shares = np.ones(values.shape[0]) if weights is None else weights
    counts, sums, squares = np.zeros((3, values.shape[1]))
    for rows in parts:
        block = to_dense(values[rows])
        counts += shares[rows] @ ~np.isnan(block)
        sums += shares[rows] @ np.nan_to_num(block)
    counts[counts == 0] = 1
    mean = sums / counts
    for rows in parts:
        squares += shares[rows] @ np.nan_to_num((to_dense(values[rows]) - mean) ** 2)
    spread = np.sqrt(squares / counts)
    return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1e38)


def _non_zero_counts(values: Matrix, weights: Floats | None) -> Floats:
    shares = np.ones(values.shape[0]) if weights is None else weights
    parts = row_blocks(values) if isinstance(values, np.ndarray) else [slice(None)]
    counts: Floats = np.sum([shares[rows] @ (values[rows] != 0) for rows in parts], axis=0)
    return counts


def _root(values: Floats32) -> Floats:
    roots: Floats = np.copysign(np.sqrt(np.fmax(np.abs(values), 0), dtype=np.float64), values)
    return roots


# Scaling by the kind of column: numbers, flags and categories, vectors, and terms.

_SAMPLED_CELLS = 1 << 22
_LONG_TAIL = 4.0
_LINEAR = 1e38
_FLAG_SPREAD = 0.5
_MOST_BESIDE_TERMS = 0.5
WIDEST_TABLE = 2_000
_ROWS_AT_ONCE = 1_000


@dataclass(frozen=True)
class BlockScaler(FeatureMap, kind="block_scaler"):
    """The table's columns, then the vectors', as scores; then the terms as they are.

    score = gain * clip((knee * asinh(x / knee) - centre) / spread), and 0 where x is missing.
    """

    columns: Columns
    """Of the features before the terms."""
    n_terms: int
    bent: Annotated[Ints, "bent"]
    """The columns with a long tail, which turns logarithmic past their knee."""
    knees: Annotated[Floats, "bent"]
    centre: Annotated[Floats, "columns"]
    spread: Annotated[Floats, "columns"]
    gain: Annotated[Floats, "columns"]

    @classmethod
    def fit(cls, examples: Examples) -> "BlockScaler":
        """The table comes to about unit length, like each vector and each block of terms."""
        n_terms = sum(b.stop - b.start for b in examples.blocks if b.kind == "terms")
        head = _first_features(examples, examples.n_features - n_terms)
        columns = Columns.fit(head)
        step = 1 + len(head) * len(columns) // _SAMPLED_CELLS
        weights = None if head.weights is None else head.weights[::step]
        values = to_dense(columns.expand(head.values[::step])).astype(np.float64)
        is_flag = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
        numeric, in_table = columns.numeric, np.ones(len(columns), bool)
        vectors = [
            slice(*numeric.searchsorted([block.start, block.stop]))
            for block in examples.blocks
            if block.kind == "vector"
        ]
        for vector in vectors:
            in_table[vector] = False
        bent, knees = _long_tails(values, weights, in_table & ~is_flag)
        centre, spread = moments(_bend(values, bent, knees), weights)
        variance = np.where(spread < _LINEAR, spread, 0) ** 2
        # A rare flag says little, so it is not stretched to the spread of a common one.
        spread[is_flag & in_table] = _FLAG_SPREAD
        if n_terms:
            centre[is_flag & in_table] = 0  # which keeps the rows sparse
        gain = np.full(len(columns), max((variance / spread**2)[in_table].sum(), 1) ** -0.5)
        if n_terms:
            gain = np.minimum(2 * gain, _MOST_BESIDE_TERMS)
        for vector in vectors:
            spread[vector] = np.sqrt(variance[vector].mean()) or _LINEAR
            gain[vector] = (vector.stop - vector.start) ** -0.5
        return cls(columns, n_terms, bent, knees, centre, spread, gain)

    @property
    def width(self) -> int:
        return len(self.columns) + self.n_terms

    @property
    def sources(self) -> Ints:
        return np.append(self.columns.features, self._n_dense + np.arange(self.n_terms))

    @property
    def is_sparse(self) -> bool:
        return self.n_terms > 0

    @property
    def row_width(self) -> int:
        return 1 + len(self.columns)

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        """Terms stay in single precision, in which they were weighed."""
        if not self.n_terms:
            return self._scores(to_dense(values)).astype(precision, copy=False)
        if not self._n_dense and isinstance(values, csr_array) and not np.isnan(values.data).any():
            return values
        if values.shape[0] <= _ROWS_AT_ONCE:
            return self._beside_terms(values)
        parts = blocks(values.shape[0], 1, _ROWS_AT_ONCE)
        return stack_rows([self._beside_terms(values[rows]) for rows in parts])

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.n_terms >= 0 and self._n_dense + self.n_terms == n_features, "every feature")
        require(within(self.columns.features, self._n_dense), "columns before the terms")
        require(len(self.columns) == len(self.centre), "a centre for each column")
        require(within(self.bent, len(self.centre)), "tails among the columns")
        require((self.spread > 1e-100).all() and (self.knees > 1e-100).all(), "positive scales")

    @cached_property
    def _n_dense(self) -> int:
        return len(np.unique(self.columns.features))

    def _scores(self, values: Floats32) -> Floats:
        expanded = to_dense(self.columns.expand(values)).astype(np.float64)
        scores = _bend(expanded, self.bent, self.knees)
        scores -= self.centre
        scores /= self.spread
        np.copyto(scores, 0, where=np.isnan(scores))
        np.minimum(np.maximum(scores, -_CLIP, out=scores), _CLIP, out=scores)
        scores *= self.gain
        return scores

    def _beside_terms(self, values: Matrix) -> csr_array:
        cells, n_rows, n_dense = Cells.of(values), values.shape[0], self._n_dense
        is_term = cells.columns >= n_dense
        # A term that is withheld comes as NaN, and reads as absent.
        terms = cells.where(is_term & ~np.isnan(cells.values))
        parts = [terms.shifted(len(self.columns) - n_dense)]
        if n_dense:
            scores = self._scores(cells.where(~is_term).dense((n_rows, n_dense)))
            parts.insert(0, Cells.of(scores.astype(np.float32)))
        return side_by_side(parts, (n_rows, self.width))


def fit_scaling(examples: Examples) -> FeatureMap:
    """The map that suits the examples best, going by their values alone."""
    table = _first_features(examples, examples.blocks[0].start) if examples.blocks else examples
    if examples.blocks and table.n_features <= WIDEST_TABLE:
        return BlockScaler.fit(examples)
    return TermWeighter.fit(examples) if looks_like_counts(table) else Standardiser.fit(examples)


def _first_features(examples: Examples, count: int) -> Examples:
    if count == examples.n_features:
        return examples
    return replace(examples, values=examples.values[:, :count])


def _long_tails(values: Floats, weights: Floats | None, eligible: Bools) -> tuple[Ints, Floats]:
    """Columns of great skewness, such as counts of sales, each with a small value of its own."""
    centre, spread = moments(values, weights)
    scores = (values - centre) / spread
    skewness, _ = moments(scores * scores * scores, weights)
    bent = np.flatnonzero(eligible & (np.abs(skewness) > _LONG_TAIL))
    sizes = np.abs(values[:, bent])
    logs, deviations = moments(np.log(np.where(sizes > 0, sizes, np.nan)), weights)
    return bent, np.exp(logs - np.where(deviations < _LINEAR, deviations, 0))


def _bend(values: Floats, bent: Ints, knees: Floats) -> Floats:
    """In place."""
    if len(bent):
        values[:, bent] = knees * np.arcsinh(values[:, bent] / knees)
    return values
