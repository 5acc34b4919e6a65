"""Counts of binary variables, and the information and trees that follow from them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, blocks, to_sparse
from core.posterior.forest import ROOT

Bits = Bools | csr_array
"""Rows by binary variables."""

MOST_PAIRED_TERMS = 300
"""The terms of a text that are kept where every pair of them is counted."""

_SPARSE_BELOW = 0.04
_SPARSE_FROM_WORK = 1 << 26
# Subtracting weighted counts can round a tiny cell to zero or below.
_SMALLEST_CELL = 1e-20


def cooccurrences(left: Bools, right: Bits, weights: Floats | None = None) -> Floats:
    """left' diag(weights) right: for each pair of columns, the rows in which both are on."""
    is_large = left.size * right.shape[1] > _SPARSE_FROM_WORK
    if isinstance(right, csr_array) or (
        is_large and np.count_nonzero(right) < _SPARSE_BELOW * right.size
    ):
        first = to_sparse(left).T if weights is None else to_sparse(left).T * weights
        return np.asarray((first @ to_sparse(right)).toarray(), np.float64)
    precision = np.float32 if weights is None else np.float64
    counts = np.zeros((left.shape[1], right.shape[1]))
    for rows in blocks(len(left), right.shape[1]):
        block = (
            left[rows].astype(precision) if weights is None else left[rows] * weights[rows, None]
        )
        counts += block.T @ right[rows].astype(precision)
    return counts


@dataclass(frozen=True)
class Counts:
    """Enough for the 2x2 table of every variable with each of the first few, the `parents`.

    Leading axes, where there are any, run over separate groups of rows.
    """

    rows: Annotated[Floats, "... 1 1"]
    on: Annotated[Floats, "... 1 variables"]
    both_on: Annotated[Floats, "... parents variables"]

    @classmethod
    def of(cls, values: Bits, n_parents: int, weights: Floats | None = None) -> "Counts":
        always = np.ones((values.shape[0], 1), bool)
        parents = values[:, :n_parents]
        parents = parents.toarray() > 0 if isinstance(parents, csr_array) else parents
        counts = cooccurrences(np.hstack([always, parents]), values, weights)
        rows = len(always) if weights is None else weights.sum()
        return cls(np.full((1, 1), float(rows)), counts[:1], counts[1:])

    @classmethod
    def stack(cls, groups: list["Counts"]) -> "Counts":
        return cls(*map(np.stack, zip(*((g.rows, g.on, g.both_on) for g in groups), strict=True)))

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.rows - other.rows, self.on - other.on, self.both_on - other.both_on)

    def plus_even(self, rows: float) -> "Counts":
        """With imagined rows, spread evenly over the cells of each table."""
        return Counts(self.rows + rows, self.on + rows / 2, self.both_on + rows / 4)

    def plus_like(self, prior: "Counts", rows: Floats) -> "Counts":
        """With imagined rows, spread as in `prior`."""
        share = rows / prior.rows
        both_on = self.both_on + share * prior.both_on
        return Counts(self.rows + rows, self.on + share * prior.on, both_on)

    def mutual_information(self) -> Annotated[Floats, "... parents variables"]:
        """N I(a; b) = sum of n_ab ln(N n_ab / (n_a n_b)) over the four cells, in nats."""
        n_parents = self.both_on.shape[-2]
        parent_on = self.on[..., :n_parents].swapaxes(-1, -2)
        singles = x_log_x(self.on) + x_log_x(self.rows - self.on)
        information = table_log_likelihood(self.rows, parent_on, self.on, self.both_on)
        information -= singles
        information -= singles[..., :n_parents].swapaxes(-1, -2) - x_log_x(self.rows)
        return information

    def log_odds(self, parent: Annotated[Ints, "... variables"]) -> tuple[Floats, Floats]:
        """Of each variable while its parent is off, and while it is on."""
        rows, on = self.rows[..., 0], self.on[..., 0, :]
        parent_on = np.take_along_axis(on, parent, axis=-1)
        both_on = self.with_parent(parent)
        is_root = parent == ROOT
        alone = _log_ratio(on, rows - on)
        off = _log_ratio(on - both_on, rows - parent_on - on + both_on)
        under_on = _log_ratio(both_on, parent_on - both_on)
        return np.where(is_root, alone, off), np.where(is_root, alone, under_on)

    def with_parent(self, parent: Annotated[Ints, "... variables"]) -> Floats:
        return np.take_along_axis(self.both_on, parent[..., None, :], axis=-2)[..., 0, :]


class WeightedRows(NamedTuple):
    values: Bits
    weights: Annotated[Floats, "rows"] | None
    """None counts each row once."""

    @property
    def total(self) -> float:
        return float(self.values.shape[0] if self.weights is None else self.weights.sum())

    @property
    def dense(self) -> Bools:
        return self.values if isinstance(self.values, np.ndarray) else self.values.toarray() > 0

    def where(self, chosen: Annotated[Bools, "rows"]) -> "WeightedRows":
        weights = None if self.weights is None else self.weights[chosen]
        return WeightedRows(self.values[chosen], weights)

    def counts(self, n_parents: int) -> Counts:
        return Counts.of(self.values, n_parents, self.weights)


def _log_ratio(on: Floats, off: Floats) -> Floats:
    ratio: Floats = np.log(np.maximum(on, _SMALLEST_CELL) / np.maximum(off, _SMALLEST_CELL))
    return ratio


def x_log_x(counts: Floats) -> Floats:
    result = np.maximum(counts, 1e-30)
    np.log(result, out=result)
    result *= counts
    return result


def table_log_likelihood(rows: Floats, first: Floats, second: Floats, both: Floats) -> Floats:
    """The sum of c ln c over the cells of 2x2 tables, given their margins and one cell."""
    only_second = second - both
    total = x_log_x(both)
    total += x_log_x(first - both)
    total += x_log_x(only_second)
    total += x_log_x((rows - first) - only_second)
    return total


def spanning_trees(
    weights: Annotated[Floats, "trees nodes nodes"], excluded: Annotated[Bools, "trees nodes"]
) -> Annotated[Ints, "trees nodes"]:
    """Each node's parent in a maximum spanning tree, by Prim's algorithm on all trees at once.

    The root is the first node not excluded. Ties go to the lower number; zero is still an edge.
    """
    trees = np.arange(len(weights))
    parent = np.full(excluded.shape, ROOT)
    barrier = np.where(excluded, -np.inf, 0.0)
    nearest = barrier - np.finfo(np.float64).max
    for _ in range(excluded.shape[1] - 1):
        joined = nearest.argmax(axis=1)
        barrier[trees, joined] = nearest[trees, joined] = -np.inf
        offered = weights[trees, joined] + barrier
        np.copyto(parent, joined[:, None], where=offered > nearest)
        np.maximum(nearest, offered, out=nearest)
    return parent
