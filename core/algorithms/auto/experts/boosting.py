"""Gradient boosting, for thresholds, categories and their interactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from math import ceil
from operator import iand
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    scores_from_logits,
)
from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, blocks, log_sigmoid, sigmoid, to_signs
from core.examples import Size
from core.features.binning import BINS, Binning, Bins
from core.folds import Split
from core.state import Stored, require, within

# Trees over binned features that each take one Newton step, grown together a level at a time.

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
    steps: Annotated[Floats32, "trees nodes"]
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

    def step(self, bins: Annotated[Bins, "rows columns"]) -> Annotated[Floats32, "rows trees"]:
        n_leaves, width = self.steps.shape[1], bins.shape[1]
        is_narrow = width <= _COLUMNS_PER_LEVEL * (n_leaves.bit_length() - 1)
        sifts = is_narrow and n_leaves <= 64 and width * len(self) <= _MOST_SIEVES
        steps: Floats32 = self.steps.take(self._sift(bins) if sifts else self.leaves(bins))
        return steps

    def leaves(self, bins: Annotated[Bins, "rows columns"]) -> Annotated[Ints, "rows trees"]:
        """Numbered through all trees."""
        # One flat axis, as broadcasting along a short one is several times slower.
        flat, nodes = bins.ravel(), np.tile(np.arange(len(self)), len(bins))
        starts = np.arange(0, bins.size, bins.shape[1]).repeat(len(self))
        for columns, lower_bins in self._levels:
            cells = columns.take(nodes)
            cells += starts
            sides = lower_bins.take(nodes)
            sides >>= flat.take(cells)
            sides &= 1
            nodes += nodes
            nodes += sides
        return nodes.reshape(len(bins), len(self))

    def fitted_to(self, leaves: Ints, residuals: Floats32, curvatures: Floats32) -> "Trees":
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

    @cached_property
    def _levels(self) -> list[tuple[Ints, Ints]]:
        """The columns and lower bins of each level, whose nodes are numbered through all trees."""
        levels = (np.s_[:, 1 << n : 2 << n] for n in range(self.steps.shape[1].bit_length() - 1))
        return [(self.columns[own].ravel(), self.lower_bins[own].ravel()) for own in levels]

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

    nodes: Annotated[Ints, "items"]
    """At first, the number of the item's tree."""
    bins: Annotated[Bins, "items columns"]
    moments: Annotated[NDArray[np.complex64], "items"]
    """The residual, and as the imaginary part the curvature, so that one pass sums both."""


def grow(sample: Sample, is_category: Bools, n_trees: int, depth: int) -> Trees:
    """The nodes of a level are numbered through all trees, so that they are split together.

    The leaves are left at 0, as the sample that chose the splits would flatter them.
    """
    columns, lower_bins = np.zeros((2, n_trees, 1 << depth), np.int64)
    nodes, bins, moments = sample
    starts = np.arange(0, bins.size, bins.shape[1])
    sums = _histograms(sample, n_trees)
    for level in range(depth):
        column, lower = _best_splits(sums, is_category)
        own = np.s_[:, 1 << level : 2 << level]
        columns[own], lower_bins[own] = column.reshape(n_trees, -1), lower.reshape(n_trees, -1)
        if level + 1 < depth:
            nodes = 2 * nodes + (lower.take(nodes) >> bins.take(starts + column.take(nodes)) & 1)
            sums = _split_histograms(sums, Sample(nodes, bins, moments))
    return Trees(columns, lower_bins, np.zeros(columns.shape, np.float32))


def _histograms(sample: Sample, n_nodes: int) -> Annotated[Floats32, "2 nodes columns bins"]:
    nodes, bins, moments = sample
    width = bins.shape[1]
    firsts = np.arange(0, n_nodes * width * BINS, BINS, dtype=np.int32).reshape(n_nodes, width)
    places = firsts.take(nodes, axis=0)
    places += bins
    # Making a sparse matrix dense sums its repeated entries, several times faster than bincount.
    entries = moments.repeat(width), places.ravel(), np.array([0, places.size], np.int32)
    sums = csr_array(entries, (1, n_nodes * width * BINS)).toarray().reshape(n_nodes, width, BINS)
    return np.stack([sums.real, sums.imag])


def _split_histograms(parents: Floats32, sample: Sample) -> Floats32:
    """Only the smaller child of each node is summed; the other is what is left."""
    (children, bins, moments), n_parents = sample, parents.shape[1]
    sizes = np.bincount(children, minlength=2 * n_parents)
    smaller = 2 * np.arange(n_parents) + (sizes[1::2] < sizes[::2])
    items = np.flatnonzero(smaller.repeat(2).take(children) == children)
    part = Sample(children.take(items) >> 1, bins.take(items, axis=0), moments.take(items))
    summed = _histograms(part, n_parents)
    sums = np.empty((2, 2 * n_parents, *parents.shape[2:]), np.float32)
    sums[:, smaller], sums[:, smaller ^ 1] = summed, parents - summed
    return sums


def _best_splits(sums: Floats32, is_category: Bools) -> tuple[Ints, Ints]:
    """Each node's column and lower bins."""
    offers = [
        _best_cuts(sums, np.flatnonzero(is_category == kind), are_categories=kind)
        for kind in np.unique(is_category)
    ]
    gains, columns, lower_bins = zip(*offers, strict=True)
    winner = np.argmax(gains, axis=0)
    return winner.choose(columns), winner.choose(lower_bins)


def _best_cuts(
    sums: Floats32, columns: Ints, *, are_categories: bool
) -> tuple[Floats32, Ints, Ints]:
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


def _gain(sums: Floats32) -> Floats32:
    gain: Floats32 = sums[0] * sums[0] / (sums[1] + np.float32(_PENALTY))
    return gain


# Gradient boosting, for thresholds, categories and their interactions.
#
# The expert is the mean of one ensemble for each split. The held-out rows say when each label
# stops.

_SHALLOWEST, _DEEPEST = 3, 6
_ROWS_PER_LEAF = 120
_MOST_SEEN, _MOST_VALIDATED = 150_000, 10_000
# One tree is offered this share of the columns and rows, up to these numbers.
_SHARE, _MOST_COLUMNS, _MOST_ROWS = 0.7, 24, 5_000
_HIGHEST_CHANCE = 0.8
# Once most rows are easy, as for a rare label, the sample shrinks.
_LARGEST_SCALE = 8
_LEARNING_RATE = 0.2
_PATIENCE, _FEWEST_ROUNDS = 10, 20
_BINNED_COLUMNS = 512
_CACHED_CELLS = 1 << 15


@dataclass(frozen=True)
class BoostedExpert(Expert, kind="boosted_expert"):
    binning: Binning
    trees: Trees
    first_trees: Annotated[Ints, "labels"]
    """Each label's trees stand together."""
    bias: Annotated[Floats, "labels"]

    @classmethod
    def mean_of(cls, binning: Binning, boosters: list["_Booster"], rounds: Ints) -> "BoostedExpert":
        """With each label's first so many trees."""
        trees = Trees.join(
            [
                tree
                for label, n in enumerate(rounds)
                for b in boosters
                for tree in b.trees[label][:n]
            ]
        )
        first_trees = len(boosters) * (rounds.cumsum() - rounds)
        bias = np.mean([booster.bias for booster in boosters], axis=0)
        return cls(binning, trees.times(1 / len(boosters)), first_trees, bias)

    def predict(self, batch: Batch) -> ExpertScores:
        return scores_from_logits(self.logits(self.binning.bins(batch.values)))

    def logits(self, bins: Bins) -> Annotated[Floats, "rows labels"]:
        sums = [
            np.add.reduceat(self.trees.step(bins[rows]), self.first_trees, axis=1, dtype=np.float64)
            for rows in blocks(len(bins), len(self.trees), _CACHED_CELLS)
        ]
        logits: Floats = np.concatenate(sums) + self.bias
        return logits

    def check(self, n_features: int, n_labels: int) -> None:
        require(within(self.trees.columns, len(self.binning.features)), "cuts of known columns")
        counts = np.diff(self.first_trees, append=len(self.trees))
        require(within(self.first_trees, len(self.trees)) and (counts > 0).all(), "trees in order")


class BoostedTrees(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return plan.boosted_trees >= _FEWEST_ROUNDS * size.labels

    def memory(self, size: Size, plan: Plan) -> int:
        return 4 * size.rows * min(size.columns, 2 * _BINNED_COLUMNS)

    def trials(self, problem: Problem) -> list[Trial]:
        if not problem.suits_trees:
            return []
        boosting = cache(partial(Boosting, problem))

        def train(share: float) -> Trained:
            return boosting().train(int(share * problem.plan.boosted_trees))

        return [Trial("boosted trees", train, within=0.03)]


class Boosting:
    """The ensembles of all splits, which a larger budget grows further."""

    def __init__(self, problem: Problem) -> None:
        examples, splits = problem.examples, problem.few_splits
        features = [problem.features.sources[c] for c in problem.relevant_columns(_BINNED_COLUMNS)]
        self._problem, random = problem, np.random.default_rng(problem.seed)
        self._binning = binning = Binning.fit(examples, np.unique(np.hstack(features)))
        self._bins = binning.bins(examples.values)
        depth = int(np.log2(len(examples) / _ROWS_PER_LEAF))
        self._depth = min(max(depth, _SHALLOWEST), _DEEPEST)
        usable = (np.isin(binning.features, own) for own in features)
        self._boosters = [
            _Booster(self._bins, binning.is_category, own, problem, split, random)
            for split, own in zip(splits, usable, strict=True)
        ]
        # All splits choose the expert's rounds. For a split's held-out scores, only the others do.
        others = 1 - np.eye(len(splits)) * (len(splits) > 1)
        self._voters = np.vstack([others, np.ones(len(splits))])
        self._lowest = np.full((len(self._voters), examples.n_labels), np.inf)
        self._best_rounds = np.zeros(self._lowest.shape, np.int64)
        self._active, self._n_rounds, self._n_trees = np.arange(examples.n_labels), 0, 0

    def train(self, n_trees: int) -> Trained:
        """Until each split has about `n_trees`. A label that stops leaves its share."""
        while len(self._active) and self._n_trees < n_trees:
            self._add_round()
        splits, held_out = self._problem.few_splits, self._problem.untested()
        *of_splits, rounds = self._best_rounds
        for booster, (_, test), own in zip(self._boosters, splits, of_splits, strict=True):
            without = BoostedExpert.mean_of(self._binning, [booster], own)
            held_out[test] = without.logits(self._bins[test])
        scores = scores_from_logits(self._problem.without_fold_bias(held_out, splits))
        expert = BoostedExpert.mean_of(self._binning, self._boosters, rounds)
        settings = {"depth": self._depth, "trees": len(expert.trees)}
        return Trained(expert, scores, settings, is_complete=not len(self._active))

    def _add_round(self) -> None:
        active, lowest, best = self._active, self._lowest, self._best_rounds
        losses = self._voters @ [own.add_trees(active, self._depth) for own in self._boosters]
        self._n_rounds += 1
        self._n_trees += len(active)
        best[:, active] = np.where(losses < lowest[:, active], self._n_rounds, best[:, active])
        lowest[:, active] = np.minimum(losses, lowest[:, active])
        self._active = active[self._n_rounds < best[-1, active] + _PATIENCE]


class _Booster:
    """One split's ensembles. Its rows are those that it learns from, then its validation rows."""

    def __init__(
        self,
        bins: Bins,
        is_category: Bools,
        is_usable: Bools,
        problem: Problem,
        split: Split,
        random: np.random.Generator,
    ) -> None:
        seen = random.permutation(split.train)[:_MOST_SEEN]
        rows = np.append(seen, random.permutation(split.test)[:_MOST_VALIDATED])
        self._bins, self._is_category, self._random = bins[rows], is_category, random
        self._n_seen, self._targets = len(seen), np.ascontiguousarray(problem.labels[rows].T)
        self._cases, rates = np.ascontiguousarray(problem.weights[rows].T), problem.rates(seen)
        self.bias = np.log(rates / (1 - rates), dtype=np.float64)
        self._logits = self.bias.astype(np.float32)[:, None].repeat(len(rows), axis=1)
        self._uses, self._usable = np.zeros(bins.shape[1]), np.flatnonzero(is_usable)
        self.trees: list[list[Trees]] = [[] for _ in self.bias]

    def add_trees(self, labels: Ints, depth: int) -> Floats:
        """One for each of the labels. Returns their held-out losses."""
        for part in blocks(len(labels), min(self._n_seen, _MOST_ROWS), _CACHED_CELLS):
            self._grow(labels[part], depth)
        validation = np.s_[labels, self._n_seen :]
        margins = self._logits[validation] * to_signs(self._targets[validation])
        losses: Floats = -(log_sigmoid(margins.astype(np.float64)) * self._cases[validation]).sum(
            axis=1
        )
        return losses

    def _grow(self, labels: Ints, depth: int) -> None:
        """A sample of the rows chooses the splits, and all of them set the leaves."""
        columns, seen = self._offer_columns(), np.s_[labels, : self._n_seen]
        bins, predicted = self._bins.take(columns, axis=1), sigmoid(self._logits[seen])
        residuals = (self._targets[seen] - predicted) * self._cases[seen]
        curvatures = predicted * (1 - predicted) * self._cases[seen]
        sample = self._sample(bins, residuals, curvatures)
        trees = grow(sample, self._is_category[columns], len(labels), depth)
        parts = blocks(len(bins), len(labels), _CACHED_CELLS)
        leaves = np.hstack([trees.leaves(bins[rows]).T for rows in parts])
        trees = trees.fitted_to(leaves[:, : self._n_seen], residuals, curvatures)
        trees = trees.times(_LEARNING_RATE)
        self._logits[labels] += trees.steps.take(leaves)
        trees = trees.reading(columns)
        np.add.at(self._uses, trees.main_columns, 1)
        for label, tree in zip(labels, trees.each(), strict=True):
            self.trees[label].append(tree)

    def _offer_columns(self) -> Ints:
        """Columns that were used before are likelier to be drawn, by the Gumbel top-k trick."""
        uses = self._uses[self._usable]
        noisy = np.log(uses + uses.mean() + 1e-9) + self._random.gumbel(size=len(uses))
        return self._usable[np.argsort(-noisy)[: min(_MOST_COLUMNS, ceil(_SHARE * len(uses)))]]

    def _sample(self, bins: Bins, residuals: Floats32, curvatures: Floats32) -> Sample:
        """Rows with more to teach are likelier to be drawn, and weigh less to make up for it."""
        chances = np.sqrt(residuals**2 + 0.1 * curvatures + 1e-6)
        scales = min(_MOST_ROWS, _SHARE * self._n_seen) / chances.sum(axis=1, keepdims=True)
        chances *= np.minimum(scales, _LARGEST_SCALE)
        np.minimum(chances, _HIGHEST_CHANCE, out=chances)
        items = np.flatnonzero(self._random.random(chances.shape, np.float32) < chances)
        moments = (residuals.take(items) + 1j * curvatures.take(items)) / chances.take(items)
        trees, rows = np.divmod(items, self._n_seen)
        return Sample(trees, bins.take(rows, axis=0), moments.astype(np.complex64, copy=False))
