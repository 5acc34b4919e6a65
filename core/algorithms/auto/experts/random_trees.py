"""Extremely randomised trees over all labels at once, for thresholds and their interactions.

All trees grow together, a level at a time. Each sees only some rows, which the others then judge.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import Expert, Opinion, Trained, opinion_from_shares
from core.arrays import Bools, Floats, Ints, Matrix, Singles, blocks, row_blocks, to_dense
from core.features.base import Mapped
from core.state import require, within

_MOST_LEVELS = 20
_SEEN_SHARE = 0.65
_MOST_ROWS = 20_000
_FEWEST_TREES = 30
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
    cuts: Annotated[Singles, "nodes"]
    lower_child: Annotated[Ints, "nodes"]
    leaf_of: Annotated[Ints, "nodes"]
    shares: Annotated[Singles, "leaves labels"]

    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        leaves = self.leaves(to_dense(mapped).astype(np.float32))
        parts = blocks(len(leaves), self.n_trees * self.shares.shape[1])
        sums = [self._votes @ self.shares.take(leaves[rows], axis=0) for rows in parts]
        return opinion_from_shares(np.concatenate(sums))

    def leaves(self, matrix: Singles) -> Annotated[Ints, "rows trees"]:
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
        return within(self.columns, width)

    def check(self, n_features: int, n_labels: int) -> None:
        size = len(self.cuts)
        require(0 < self.n_trees <= size and self.levels <= _MOST_LEVELS, "trees of bounded size")
        highest_child = self.lower_child + (self.cuts < np.float32(_NEVER))
        require(within(self.lower_child, size) and within(highest_child, size), "known children")
        require(within(self.leaf_of, len(self.shares)), "known leaves")


def train_trees(matrix: Singles, labels: Bools, samples: int, seed: int) -> Trained:
    """`samples` is the number of rows that all trees see together."""
    random, (n_rows, n_labels) = np.random.default_rng(seed), labels.shape
    each = min(int(_SEEN_SHARE * n_rows), _MOST_ROWS)
    n_trees = min(max(samples // each, _FEWEST_TREES), samples // 1000)
    seen = np.stack([random.permutation(n_rows)[:each] for _ in range(n_trees)])
    smallest = max(_SMALLEST_SPLIT, 2 * seen.size * n_labels // _MOST_LEAF_VALUES)
    matrix = np.ascontiguousarray(matrix)
    expert = _grow(matrix, labels, seen, smallest, random)

    unseen = np.ones((n_rows, n_trees), bool)
    unseen[seen, np.arange(n_trees)[:, None]] = False
    sums = []
    for rows in row_blocks(unseen, 1 << 16):
        voters = unseen[rows]
        starts = np.append(0, voters.sum(axis=1).cumsum())
        sums.append(
            _summed(np.ones(starts[-1]), expert.leaves(matrix[rows])[voters], starts, expert.shares)
        )
    # A trace of the prior, for a row that every tree happened to see.
    held_out = (np.vstack(sums) + 1e-3 * labels.mean(axis=0)) / (unseen.sum(axis=1)[:, None] + 1e-3)
    return Trained(expert, opinion_from_shares(held_out), {"trees": n_trees})


def _grow(
    matrix: Singles,
    labels: Bools,
    seen: Annotated[Ints, "trees rows"],
    smallest: int,
    random: np.random.Generator,
) -> TreesExpert:
    """`rows` holds the rows of each node of the level in turn, `sizes` how many each has."""
    rows, sizes = seen.ravel(), np.full(len(seen), seen.shape[1])
    targets, shares = labels.astype(np.float32), []
    levels: list[tuple[Ints, Singles, Ints]] = []
    directions, n_nodes = _main_directions(targets), 0
    while len(sizes):
        columns, cuts = np.zeros(len(sizes), np.int64), np.full(len(sizes), _NEVER, np.float32)
        may_split = (sizes >= smallest) & (len(levels) < _MOST_LEVELS)
        if may_split.any():
            members = rows[may_split.repeat(sizes)]
            columns[may_split], cuts[may_split] = _best_cuts(
                matrix, directions, members, sizes[may_split], random
            )
        splits = cuts < np.float32(_NEVER)
        own, n_nodes = n_nodes + np.arange(len(sizes)), n_nodes + len(sizes)
        levels.append((columns, cuts, np.where(splits, n_nodes + 2 * splits.cumsum() - 2, own)))

        goes_on, ended = splits.repeat(sizes), sizes[~splits]
        shares.append(
            _summed(
                (1 / ended).repeat(ended), rows[~goes_on], np.append(0, ended.cumsum()), targets
            )
        )
        rows, sizes = rows[goes_on], sizes[splits]
        is_upper = matrix[rows, columns[splits].repeat(sizes)] > cuts[splits].repeat(sizes)
        children = 2 * np.arange(len(sizes)).repeat(sizes) + is_upper
        rows, sizes = rows[children.argsort(kind="stable")], np.bincount(children)

    columns, cuts, lower_child = map(np.concatenate, zip(*levels, strict=True))
    leaf_of = np.maximum((cuts >= np.float32(_NEVER)).cumsum() - 1, 0)
    return TreesExpert(
        len(seen), len(levels) - 1, columns, cuts, lower_child, leaf_of, np.vstack(shares)
    )


def _best_cuts(
    matrix: Singles, directions: Singles, rows: Ints, sizes: Ints, random: np.random.Generator
) -> tuple[Ints, Singles]:
    """For each node, the best of some random columns, each cut at the value of a random row."""
    width, starts = matrix.shape[1], np.append(0, sizes.cumsum())
    shape = len(sizes), min(max(width // 3, 6), 32)
    columns = random.integers(width, size=shape)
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


def _main_directions(targets: Singles) -> Annotated[Singles, "directions rows"]:
    """The labels' first principal components, which judge a split nearly as well as all would."""
    centred = targets - targets.mean(axis=0)
    main: Singles = np.linalg.eigh(centred.T @ centred)[1][:, -_DIRECTIONS:].T @ centred.T
    return main


def _summed(weights: Floats, members: Ints, starts: Ints, table: Singles) -> Singles:
    """For each run of `members` between two `starts`, the weighted sum of those rows of a table."""
    groups = csr_array((weights.astype(np.float32), members, starts), (len(starts) - 1, len(table)))
    sums: Singles = groups @ table
    return sums
