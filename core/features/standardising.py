"""Rows of about unit length, so that one penalty suits most data."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, hstack

from core.arrays import Floats, Ints, Matrix, Singles, row_blocks, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap, Mapped, Precision
from core.features.indicators import Columns
from core.state import require, within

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


def _standardise(values: Singles, mean: Floats, spread: Floats) -> Floats:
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


def _root(values: Singles) -> Floats:
    roots: Floats = np.copysign(np.sqrt(np.fmax(np.abs(values), 0), dtype=np.float64), values)
    return roots
