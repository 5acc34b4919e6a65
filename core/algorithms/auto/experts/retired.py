"""Experts that `auto` no longer trains, and that stored models may hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    scores_from_shares,
)
from core.arrays import Floats, Floats32, Ints, blocks, to_dense
from core.features.cells import dense_columns
from core.state import require, within

_MOST_LEVELS = 20
_NEVER = 1e38


@dataclass(frozen=True)
class TreesExpert(Expert, kind="trees_expert"):
    """Extremely randomised trees over all labels at once.

    The first nodes are the roots. A leaf is its own lower child, and no row exceeds its cut.
    """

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
