"""Scaling by the kind of column: numbers, flags and categories, vectors, and terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix, Singles, blocks, stack_rows, to_dense
from core.examples import Examples
from core.features.base import FeatureMap, Mapped, Precision
from core.features.cells import Cells, side_by_side
from core.features.indicators import Columns
from core.features.standardising import Standardiser, TermWeighter, looks_like_counts, moments
from core.state import require, within

_CLIP = 4.0
_SAMPLED_CELLS = 1 << 22
_LONG_TAIL = 4.0
_LINEAR = 1e38
_FLAG_SPREAD = 0.5
_MOST_BESIDE_TERMS = 0.5
_WIDEST_TABLE = 2_000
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

    def _scores(self, values: Singles) -> Floats:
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
    if examples.blocks and table.n_features <= _WIDEST_TABLE:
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
