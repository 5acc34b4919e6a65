"""Extremely randomised trees over all labels at once, for thresholds and their interactions.

All trees grow together, a level at a time. Each sees only some rows, and is scored on the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    scores_from_shares,
)
from core.algorithms.auto.plan import Plan
from core.arrays import Floats, Floats32, Ints, blocks, to_dense
from core.examples import Size
from core.features.cells import dense_columns
from core.state import require, within

_MOST_LEVELS = 20
_MOST_COLUMNS, _MOST_ROWS = 512, 10_000
_MOST_ROWS_EACH = 4_000
_SMALLEST_SPLIT = 5
_MOST_LEAF_VALUES = 1 << 22
_DIRECTIONS = 6
_NEVER = 1e38


@dataclass(frozen=True)
class TreesExpert(Expert, kind="trees_expert"):
    """The first nodes are the roots. A leaf is its own lower child, and no row exceeds its cut."""

    n_trees: int
    levels: int
    columns: Annotated[Ints, "nodes"]
    cuts: Annotated[Floats32, "nodes"]
    lower_child: Annotated[Ints, "nodes"]
    leaf_of: Annotated[Ints, "nodes"]
    shares: Annotated[Floats32, "leaves labels"]
    inputs: Annotated[Ints, "inputs"] | None = None
    """The mapped features that `columns` counts among; None for all."""

    def predict(self, batch: Batch) -> ExpertScores:
        inputs = (
            to_dense(batch.mapped)
            if self.inputs is None
            else dense_columns(batch.mapped, self.inputs)
        )
        leaves = self.leaves(inputs.astype(np.float32))
        parts = blocks(len(leaves), self.n_trees * self.shares.shape[1])
        sums = [self._votes @ self.shares.take(leaves[rows], axis=0) for rows in parts]
        return scores_from_shares(np.concatenate(sums))

    def leaves(self, matrix: Floats32) -> Annotated[Ints, "rows trees"]:
        # One flat axis, as indexing and broadcasting are most of what a single row costs.
        rows, nodes = np.divmod(np.arange(len(matrix) * self.n_trees), self.n_trees)
        flat, starts = matrix.ravel(), rows * matrix.shape[1]
        for _ in range(self.levels):
            is_upper = flat[self.columns[nodes] + starts] > self.cuts[nodes]
            nodes = self.lower_child[nodes] + is_upper
        return self.leaf_of[nodes].reshape(len(matrix), self.n_trees)

    @cached_property
    def _votes(self) -> Annotated[Floats, "trees"]:
        return np.full(self.n_trees, 1 / self.n_trees)

    def fits(self, width: int, n_sets: int) -> bool:
        inputs = np.arange(width) if self.inputs is None else self.inputs
        return within(inputs, width) and within(self.columns, len(inputs))

    def check(self, n_features: int, n_labels: int) -> None:
        size = len(self.cuts)
        require(0 < self.n_trees <= size and self.levels <= _MOST_LEVELS, "trees of bounded size")
        highest_child = self.lower_child + (self.cuts < np.float32(_NEVER))
        require(within(self.lower_child, size) and within(highest_child, size), "known children")
        require(within(self.leaf_of, len(self.shares)), "known leaves")


class RandomTrees(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return plan.tree_samples > 0

    def memory(self, size: Size, plan: Plan) -> int:
        return 4 * size.rows * min(size.columns, 2 * _MOST_COLUMNS)

    def trials(self, problem: Problem) -> list[Trial]:
        if not problem.suits_trees:
            return []

        def train(share: float) -> Trained:
            return train_trees(problem, int(share * problem.plan.tree_samples))

        return [Trial("random trees", train, within=0.03)]


def train_trees(problem: Problem, samples: int) -> Trained:
    """`samples` is the number of rows that all trees see together. They share out the splits."""
    random, splits = np.random.default_rng(problem.seed), problem.few_splits
    each = min(*(len(split.train) for split in splits), _MOST_ROWS)
    n_trees = max(min(samples // each, samples // 1000), samples // _MOST_ROWS_EACH, len(splits))
    turns = np.arange(n_trees) % len(splits)
    seen = np.stack([random.permutation(splits[turn].train)[:each] for turn in turns.tolist()])
    smallest = max(_SMALLEST_SPLIT, 2 * seen.size * problem.labels.shape[1] // _MOST_LEAF_VALUES)
    relevant = np.stack(problem.relevant_columns(_MOST_COLUMNS))
    columns = np.unique(relevant)
    matrix = np.ascontiguousarray(to_dense(problem.matrix[:, columns]))
    expert = _grow(matrix, problem, seen, columns.searchsorted(relevant)[turns], smallest, random)

    held_out = problem.untested()
    for turn, (_, test) in enumerate(splits):
        for rows in blocks(len(test), n_trees, 1 << 16):
            leaves = expert.leaves(matrix[test[rows]])[:, turns == turn]
            starts = np.arange(0, leaves.size + 1, leaves.shape[1])
            votes = np.full(leaves.size, 1 / leaves.shape[1])
            held_out[test[rows]] = _summed(votes, leaves.ravel(), starts, expert.shares)
    expert = replace(expert, inputs=columns)
    return Trained(expert, scores_from_shares(held_out), {"trees": n_trees})


def _grow(
    matrix: Floats32,
    problem: Problem,
    seen: Annotated[Ints, "trees rows"],
    allowed: Annotated[Ints, "trees columns"],
    smallest: int,
    random: np.random.Generator,
) -> TreesExpert:
    """`rows` holds the rows of each node of the level in turn, `sizes` how many each has."""
    rows, sizes, trees = seen.ravel(), np.full(len(seen), seen.shape[1]), np.arange(len(seen))
    cases, rates, shares = np.ascontiguousarray(problem.weights), problem.rates(), []
    positives = cases * problem.labels
    levels: list[tuple[Ints, Floats32, Ints]] = []
    directions, n_nodes = _main_directions(problem.centred()), 0
    while len(sizes):
        columns, cuts = np.zeros(len(sizes), np.int64), np.full(len(sizes), _NEVER, np.float32)
        may_split = (sizes >= smallest) & (len(levels) < _MOST_LEVELS)
        if may_split.any():
            members = rows[may_split.repeat(sizes)]
            shape = may_split.sum(), min(max(allowed.shape[1] // 3, 6), 32)
            tried = allowed[trees[may_split, None], random.integers(allowed.shape[1], size=shape)]
            columns[may_split], cuts[may_split] = _best_cuts(
                matrix, directions, members, sizes[may_split], tried, random
            )
        splits = cuts < np.float32(_NEVER)
        own, n_nodes = n_nodes + np.arange(len(sizes)), n_nodes + len(sizes)
        levels.append((columns, cuts, np.where(splits, n_nodes + 2 * splits.cumsum() - 2, own)))

        goes_on, ended = splits.repeat(sizes), sizes[~splits]
        leaves = np.ones(ended.sum()), rows[~goes_on], np.append(0, ended.cumsum())
        # A trace of the label's rate, for a leaf in which it is never known.
        shares.append(
            (_summed(*leaves, positives) + 1e-3 * rates) / (_summed(*leaves, cases) + 1e-3)
        )
        rows, sizes, trees = rows[goes_on], sizes[splits], trees[splits].repeat(2)
        is_upper = matrix[rows, columns[splits].repeat(sizes)] > cuts[splits].repeat(sizes)
        children = 2 * np.arange(len(sizes)).repeat(sizes) + is_upper
        rows, sizes = rows[children.argsort(kind="stable")], np.bincount(children)

    columns, cuts, lower_child = map(np.concatenate, zip(*levels, strict=True))
    leaf_of = np.maximum((cuts >= np.float32(_NEVER)).cumsum() - 1, 0)
    return TreesExpert(
        len(seen), len(levels) - 1, columns, cuts, lower_child, leaf_of, np.vstack(shares)
    )


def _best_cuts(
    matrix: Floats32,
    directions: Floats32,
    rows: Ints,
    sizes: Ints,
    columns: Annotated[Ints, "nodes tried"],
    random: np.random.Generator,
) -> tuple[Ints, Floats32]:
    """For each node, the best of its columns, each cut at the value of a random row."""
    width, shape, starts = matrix.shape[1], columns.shape, np.append(0, sizes.cumsum())
    cuts = matrix[rows[starts[:-1, None] + random.integers(sizes[:, None], size=shape)], columns]
    values = matrix.ravel().take(columns.repeat(sizes, axis=0) + width * rows[:, None])
    is_upper = (values > cuts.repeat(sizes, axis=0)).astype(np.float32)

    places = np.arange(len(rows))
    upper = _summed(np.ones(len(rows)), places, starts, is_upper)
    separation = np.zeros(shape, np.float32)
    for direction in directions:
        target = direction[rows]
        centred = target - (np.add.reduceat(target, starts[:-1]) / sizes).repeat(sizes)
        separation += _summed(centred, places, starts, is_upper) ** 2
    gains = separation * sizes[:, None] / np.maximum(upper * (sizes[:, None] - upper), 1)
    best = np.arange(len(sizes)), gains.argmax(axis=1)
    return columns[best], np.where(gains[best] > 1e-4, cuts[best], np.float32(_NEVER))


def _main_directions(centred: Floats32) -> Annotated[Floats32, "directions rows"]:
    """The labels' first principal components, which judge a split nearly as well as all would."""
    main: Floats32 = np.linalg.eigh(centred.T @ centred)[1][:, -_DIRECTIONS:].T @ centred.T
    return main


def _summed(weights: Floats, members: Ints, starts: Ints, table: Floats32) -> Floats32:
    """For each run of `members` between two `starts`, the weighted sum of those rows of a table."""
    groups = csr_array((weights.astype(np.float32), members, starts), (len(starts) - 1, len(table)))
    sums: Floats32 = groups @ table
    return sums
