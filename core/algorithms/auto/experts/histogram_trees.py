"""Trees over binned features that each take one Newton step, grown together a level at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iand
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Bools, Ints, Singles
from core.features.binning import BINS, Bins
from core.state import Stored, require

_PENALTY = 8.0
_LEAST_CURVATURE = 0.5
_CATEGORY_SMOOTHING = 20.0
# Choosing the order of its bins gains a category something by chance alone.
_CATEGORY_DISCOUNT = 0.5
_EMPTY = 1e-4  # above what rounding leaves when histograms are subtracted
_MAIN_NODES = 8
_COLUMNS_PER_LEVEL, _MOST_SIEVES = 5, 1 << 16
_UP_TO = np.triu(np.ones((BINS, BINS), np.float32))


@dataclass(frozen=True)
class Trees(Stored, kind="histogram_trees"):
    """Complete trees. The root is node 1, and node n has the children 2n and 2n + 1."""

    columns: Annotated[Ints, "trees nodes"]
    lower_bins: Annotated[Ints, "trees nodes"]
    """A bit for each bin that goes to the odd child. None is set where a node does not split."""
    steps: Annotated[Singles, "trees nodes"]
    """For each leaf."""

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> "Trees":
        fields = zip(*((part.columns, part.lower_bins, part.steps) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.steps)

    def each(self) -> Iterator["Trees"]:
        return map(Trees, self.columns[:, None], self.lower_bins[:, None], self.steps[:, None])

    def times(self, factor: float) -> "Trees":
        return replace(self, steps=self.steps * np.float32(factor))

    def reading(self, columns: Ints) -> "Trees":
        """For a wider table, in which these are the columns that the trees were grown on."""
        return replace(self, columns=columns[self.columns])

    @property
    def main_columns(self) -> Ints:
        """Those that are cut near the roots."""
        return np.extract(self.lower_bins[:, :_MAIN_NODES], self.columns[:, :_MAIN_NODES])

    def step(self, bins: Annotated[Bins, "rows columns"]) -> Annotated[Singles, "rows trees"]:
        n_leaves, width = self.steps.shape[1], bins.shape[1]
        is_narrow = width <= _COLUMNS_PER_LEVEL * (n_leaves.bit_length() - 1)
        sifts = is_narrow and n_leaves <= 64 and width * len(self) <= _MOST_SIEVES
        steps: Singles = self.steps.take(self._sift(bins) if sifts else self.leaves(bins))
        return steps

    def leaves(self, bins: Annotated[Bins, "rows columns"]) -> Annotated[Ints, "rows trees"]:
        """Numbered through all trees."""
        columns, lower_bins, flat = self.columns.ravel(), self.lower_bins.ravel(), bins.ravel()
        n_leaves = self.steps.shape[1]
        offsets = np.arange(0, self.steps.size, n_leaves)
        starts = np.arange(0, bins.size, bins.shape[1])[:, None]
        nodes = 2 + (self.lower_bins[:, 1] >> bins.take(self.columns[:, 1], axis=1) & 1)
        for _ in range(n_leaves.bit_length() - 2):
            places = nodes + offsets
            nodes += nodes
            cells = columns.take(places)
            cells += starts
            sides = lower_bins.take(places)
            sides >>= flat.take(cells)
            sides &= 1
            nodes += sides
        leaves: Ints = nodes + (offsets - n_leaves)
        return leaves

    def fitted_to(self, leaves: Ints, residuals: Singles, curvatures: Singles) -> "Trees":
        """step = sum(residuals) / (sum(curvatures) + penalty), over the items in each leaf."""
        pulls, weights = (
            np.bincount(leaves.ravel(), own.ravel(), self.steps.size)
            for own in (residuals, curvatures)
        )
        steps = (pulls / (weights + _PENALTY)).astype(np.float32)
        return replace(self, steps=steps.reshape(self.steps.shape))

    def check(self, n_features: int, n_labels: int) -> None:
        n_leaves = self.steps.shape[1]
        require(n_leaves > 1 and n_leaves.bit_count() == 1, "complete trees")

    def _sift(self, bins: Bins) -> Ints:
        """The same as `leaves`: each column rules out some of each tree's, until one is left.

        This is QuickScorer (Lucchese et al., 2015). With many trees on few columns it is
        about twice as fast.
        """
        allowed = (sieve.take(bins[:, column], axis=0) for column, sieve in self._sieves)
        left = reduce(iand, allowed)
        leaves: Ints = np.bitwise_count(left - 1) + self.steps.shape[1] * np.arange(len(self))
        return leaves

    @cached_property
    def _sieves(self) -> list[tuple[int, Annotated[NDArray[np.uint64], "bins trees"]]]:
        """For each column that is cut, and each of its bins, a bit for each leaf that it allows."""
        n_leaves, trees = self.steps.shape[1], np.arange(len(self))
        used, places = np.unique(self.columns[:, 1:], return_inverse=True)
        sieves = np.full((len(used), len(self), BINS), 2**n_leaves - 1, np.uint64)
        for node in range(1, n_leaves):
            half = n_leaves >> node.bit_length()
            even = (2**half - 1) << (2 * half * node - n_leaves)
            ruled_out = np.array([even << half, even], np.uint64)
            is_odd = self.lower_bins[:, node, None] >> np.arange(BINS) & 1
            sieves[places[:, node - 1], trees] &= ~ruled_out[is_odd]
        return list(zip(used.tolist(), sieves.transpose(0, 2, 1).copy(), strict=True))


class Sample(NamedTuple):
    """The rows that each tree sees."""

    trees: Annotated[Ints, "items"]
    rows: Annotated[Ints, "items"]
    moments: Annotated[NDArray[np.complex64], "items"]
    """The residual, and as the imaginary part the curvature, so that one pass sums both."""


def grow(bins: Bins, is_category: Bools, sample: Sample, n_trees: int, depth: int) -> Trees:
    """The nodes of a level are numbered through all trees, so that they are split together.

    The leaves are left at 0, as the sample that chose the splits would flatter them.
    """
    cells = np.add(bins, BINS * np.arange(bins.shape[1]), dtype=np.int32)
    columns, lower_bins = np.zeros((2, n_trees, 1 << depth), np.int64)
    nodes, starts = sample.trees, sample.rows * bins.shape[1]
    sums = _histograms(cells, sample.rows, nodes, sample.moments, n_trees)
    for level in range(depth):
        column, lower = _best_splits(sums, is_category)
        own = np.s_[:, 1 << level : 2 << level]
        columns[own], lower_bins[own] = column.reshape(n_trees, -1), lower.reshape(n_trees, -1)
        if level + 1 < depth:
            nodes = 2 * nodes + (lower[nodes] >> bins.ravel()[starts + column[nodes]] & 1)
            sums = _split_histograms(sums, cells, sample, nodes)
    return Trees(columns, lower_bins, np.zeros(columns.shape, np.float32))


def _histograms(
    cells: NDArray[np.int32], rows: Ints, nodes: Ints, moments: NDArray[np.complex64], n_nodes: int
) -> Annotated[Singles, "2 nodes columns bins"]:
    width = cells.shape[1]
    places = cells.take(rows, axis=0)
    places += (nodes * (width * BINS)).astype(np.int32)[:, None]
    # Making a sparse matrix dense sums its repeated entries, several times faster than bincount.
    entries = moments.repeat(width), places.ravel(), np.array([0, places.size], np.int32)
    sums = csr_array(entries, (1, n_nodes * width * BINS)).toarray().reshape(n_nodes, width, BINS)
    return np.stack([sums.real, sums.imag])


def _split_histograms(
    parents: Singles, cells: NDArray[np.int32], sample: Sample, children: Ints
) -> Singles:
    """Only the smaller child of each node is summed; the other is what is left."""
    n_parents = parents.shape[1]
    sizes = np.bincount(children, minlength=2 * n_parents)
    smaller = 2 * np.arange(n_parents) + (sizes[1::2] < sizes[::2])
    items = np.flatnonzero(smaller[children >> 1] == children)
    summed = _histograms(
        cells, sample.rows[items], children[items] >> 1, sample.moments[items], n_parents
    )
    sums = np.empty((2, 2 * n_parents, *parents.shape[2:]), np.float32)
    sums[:, smaller], sums[:, smaller ^ 1] = summed, parents - summed
    return sums


def _best_splits(sums: Singles, is_category: Bools) -> tuple[Ints, Ints]:
    """Each node's column and lower bins."""
    offers = [
        _best_cuts(sums, np.flatnonzero(is_category == kind), are_categories=kind)
        for kind in np.unique(is_category)
    ]
    gains, columns, lower_bins = zip(*offers, strict=True)
    winner = np.argmax(gains, axis=0)
    return winner.choose(columns), winner.choose(lower_bins)


def _best_cuts(sums: Singles, columns: Ints, *, are_categories: bool) -> tuple[Singles, Ints, Ints]:
    """Numbers are cut in the order of their bins, and categories in that of their own steps."""
    sums, nodes = sums.take(columns, axis=2), np.arange(sums.shape[1])
    order = np.broadcast_to(np.arange(BINS), sums.shape[1:])
    if are_categories:
        pulls, weights = sums
        whole_pull, whole_weight = sums[:, :, :1].sum(axis=-1, keepdims=True)
        surplus = pulls - weights * (whole_pull / (whole_weight + _PENALTY))
        order = (surplus / (weights + _CATEGORY_SMOOTHING)).argsort(axis=-1)
        starts = np.arange(0, order.size, BINS).reshape(len(nodes), -1, 1)
        sums = sums.reshape(2, -1).take(order + starts, axis=1)

    lower = (sums.reshape(-1, BINS) @ _UP_TO).reshape(2, len(nodes), -1)
    whole = lower[..., -1:]
    upper = whole - lower
    gains = _gain(lower) + _gain(upper)
    gains *= np.minimum(lower[1], upper[1]) > _LEAST_CURVATURE
    best = gains.argmax(axis=1)
    gain = (gains[nodes, best] - _gain(whole)[:, 0]) * (_CATEGORY_DISCOUNT if are_categories else 1)
    column, cut = np.divmod(best, BINS)
    is_lower = np.arange(BINS) <= cut[:, None]
    if are_categories:
        # Those that a node has not seen go with the majority, not wherever they were sorted.
        is_majority = lower[1, nodes, best] > upper[1, nodes, best]
        is_lower = np.where(sums[1, nodes, column] < _EMPTY, is_majority[:, None], is_lower)
    is_lower &= (gain > 0)[:, None]
    return gain, columns[column], (is_lower << order[nodes, column]).sum(axis=1)


def _gain(sums: Singles) -> Singles:
    gain: Singles = sums[0] * sums[0] / (sums[1] + np.float32(_PENALTY))
    return gain
