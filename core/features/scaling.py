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
        return cls(columns, *_moments(columns.expand(examples.values)))

    @property
    def width(self) -> int:
        return len(self.mean)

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
        frequency = _non_zero_counts(values)
        rarity = np.log((1 + len(examples)) / (1 + frequency)) + 1
        measures = np.flatnonzero(frequency > _SPARSEST_MEASURE * len(examples))
        rarity[measures] = rarity[frequency == 0] = 0
        return cls(columns, rarity, measures, *_moments(values[:, measures]))

    @property
    def width(self) -> int:
        return len(self.rarity) + len(self.measures)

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


def fit_scaling(examples: Examples) -> Standardiser | TermWeighter:
    """Chosen by the values, not by how they are stored, so a file's format changes nothing."""
    filled = _non_zero_counts(examples.values).sum() / (len(examples) * examples.n_features)
    looks_like_text = examples.n_features >= _FEWEST_TERMS and filled < _DENSEST_TEXT
    return TermWeighter.fit(examples) if looks_like_text else Standardiser.fit(examples)


def _standardise(values: Singles, mean: Floats, spread: Floats) -> Floats:
    scores: Floats = (values - mean) / spread
    np.copyto(scores, 0, where=np.isnan(scores))
    np.minimum(np.maximum(scores, -_CLIP, out=scores), _CLIP, out=scores)
    scores *= len(mean) ** -0.5
    return scores


def _moments(values: Matrix) -> tuple[Floats, Floats]:
    """Of the values present. A constant column gets a spread so wide that it reads as zero."""
    parts = row_blocks(values)
    counts, sums, squares = np.zeros((3, values.shape[1]))
    for rows in parts:
        block = to_dense(values[rows])
        counts += (~np.isnan(block)).sum(axis=0)
        sums += np.nansum(block, axis=0, dtype=np.float64)
    mean = sums / np.maximum(counts, 1)
    for rows in parts:
        squares += np.nansum((to_dense(values[rows]) - mean) ** 2, axis=0)
    spread = np.sqrt(squares / np.maximum(counts, 1))
    return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1e38)


def _non_zero_counts(values: Matrix) -> Ints:
    if isinstance(values, np.ndarray):
        counts: Ints = np.count_nonzero(values, axis=0)
        return counts
    return np.bincount(values.indices[values.data != 0], minlength=values.shape[1])


def _root(values: Singles) -> Floats:
    roots: Floats = np.copysign(np.sqrt(np.fmax(np.abs(values), 0), dtype=np.float64), values)
    return roots
