"""Gradient boosting, for thresholds, categories and their interactions.

The expert is the mean of one ensemble for each split. The held-out rows say when each label stops.
"""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np
from scipy.special import expit

from core.algorithms.auto.experts.base import Expert, Opinion, Problem, Trained, opinion_from_logits
from core.algorithms.auto.experts.histogram_trees import Sample, Trees, grow
from core.arrays import Bools, Floats, Ints, Matrix, Singles, blocks, log_sigmoid, to_signs
from core.features.base import Mapped
from core.features.binning import Binning, Bins
from core.folds import Split
from core.state import require, within

_SHALLOWEST, _DEEPEST = 3, 6
_ROWS_PER_LEAF = 120
_MOST_SEEN, _MOST_JUDGED = 150_000, 10_000
# One tree is offered this share of the columns and rows, up to these numbers.
_SHARE, _MOST_COLUMNS, _MOST_ROWS = 0.7, 24, 5_000
_HIGHEST_CHANCE = 0.8
_LEARNING_RATE = 0.2
_PATIENCE = 10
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

    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        return opinion_from_logits(self.logits(self.binning.bins(values)))

    def logits(self, bins: Bins) -> Annotated[Floats, "rows labels"]:
        sums = [
            np.add.reduceat(self.trees.step(bins[rows]), self.first_trees, axis=1, dtype=np.float64)
            for rows in blocks(len(bins), len(self.trees), _CACHED_CELLS)
        ]
        logits: Floats = np.concatenate(sums) + self.bias
        return logits

    def fits(self, width: int, n_sets: int) -> bool:
        return True

    def check(self, n_features: int, n_labels: int) -> None:
        require(within(self.trees.columns, len(self.binning.features)), "cuts of known columns")
        counts = np.diff(self.first_trees, append=len(self.trees))
        require(within(self.first_trees, len(self.trees)) and (counts > 0).all(), "trees in order")


def train_boosted(problem: Problem, features: Ints, n_trees: int) -> Trained:
    """Each split grows about `n_trees`. What a label does not need goes to the others."""
    examples, splits = problem.examples, problem.few_splits
    random, binning = np.random.default_rng(problem.seed), Binning.fit(examples, features)
    bins, labels = binning.bins(examples.values), examples.labels
    depth = min(max(int(np.log2(len(labels) / _ROWS_PER_LEAF)), _SHALLOWEST), _DEEPEST)
    boosters = [_Booster(bins, binning.is_category, problem, split, random) for split in splits]

    lowest, rounds = np.full(examples.n_labels, np.inf), np.zeros(examples.n_labels, np.int64)
    active, done = np.arange(examples.n_labels), 0
    while len(active) and n_trees > 0:
        losses = np.sum([booster.add_trees(active, depth) for booster in boosters], axis=0)
        done, n_trees, is_better = done + 1, n_trees - len(active), losses < lowest[active]
        lowest[active[is_better]], rounds[active[is_better]] = losses[is_better], done
        active = active[done < rounds[active] + _PATIENCE]

    held_out = problem.untested()
    for booster, (_, test) in zip(boosters, splits, strict=True):
        held_out[test] = BoostedExpert.mean_of(binning, [booster], rounds).logits(bins[test])
    expert = BoostedExpert.mean_of(binning, boosters, rounds)
    settings = {"depth": depth, "trees": len(expert.trees)}
    return Trained(expert, opinion_from_logits(held_out), settings)


class _Booster:
    """One split's ensembles. Its rows are those that it learns from, then those that judge it."""

    def __init__(
        self,
        bins: Bins,
        is_category: Bools,
        problem: Problem,
        split: Split,
        random: np.random.Generator,
    ) -> None:
        seen = random.permutation(split.train)[:_MOST_SEEN]
        rows = np.append(seen, random.permutation(split.test)[:_MOST_JUDGED])
        self._bins, self._is_category, self._random = bins[rows], is_category, random
        self._n_seen, self._targets = len(seen), np.ascontiguousarray(problem.labels[rows].T)
        self._cases, rates = np.ascontiguousarray(problem.weights[rows].T), problem.rates(seen)
        self.bias = np.log(rates / (1 - rates), dtype=np.float64)
        self._logits = self.bias.astype(np.float32)[:, None].repeat(len(rows), axis=1)
        self._uses = np.zeros(bins.shape[1])
        self.trees: list[list[Trees]] = [[] for _ in self.bias]

    def add_trees(self, labels: Ints, depth: int) -> Floats:
        """One for each of the labels. Returns their held-out losses."""
        for part in blocks(len(labels), min(self._n_seen, _MOST_ROWS), _CACHED_CELLS):
            self._grow(labels[part], depth)
        judged = np.s_[labels, self._n_seen :]
        margins = self._logits[judged] * to_signs(self._targets[judged])
        losses: Floats = -(log_sigmoid(margins.astype(np.float64)) * self._cases[judged]).sum(
            axis=1
        )
        return losses

    def _grow(self, labels: Ints, depth: int) -> None:
        """A sample of the rows chooses the splits, and all of them set the leaves."""
        columns, seen = self._offer_columns(), np.s_[labels, : self._n_seen]
        bins, predicted = self._bins.take(columns, axis=1), expit(self._logits[seen])
        residuals = (self._targets[seen] - predicted) * self._cases[seen]
        curvatures = predicted * (1 - predicted) * self._cases[seen]
        sample = self._sample(residuals, curvatures)
        trees = grow(bins, self._is_category[columns], sample, len(labels), depth)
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
        """Columns that have served are likelier to be offered again."""
        width = len(self._uses)
        luck = np.log(self._uses + self._uses.mean() + 1e-9) + self._random.gumbel(size=width)
        return np.argsort(-luck)[: min(_MOST_COLUMNS, ceil(_SHARE * width))]

    def _sample(self, residuals: Singles, curvatures: Singles) -> Sample:
        """Rows with more to teach are likelier to be drawn, and weigh less to make up for it."""
        chances = np.sqrt(residuals**2 + 0.1 * curvatures + 1e-6)
        chances *= min(_MOST_ROWS, _SHARE * self._n_seen) / chances.sum(axis=1, keepdims=True)
        np.minimum(chances, _HIGHEST_CHANCE, out=chances)
        items = np.flatnonzero(self._random.random(chances.shape, np.float32) < chances)
        moments = (residuals.take(items) + 1j * curvatures.take(items)) / chances.take(items)
        trees, rows = np.divmod(items, self._n_seen)
        return Sample(trees, rows, moments.astype(np.complex64, copy=False))
