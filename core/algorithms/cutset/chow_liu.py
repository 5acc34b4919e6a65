"""Learning Chow-Liu trees from counts, many at a time."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from core.algorithms.counts import Counts, WeightedRows, spanning_trees
from core.algorithms.cutset.leaf import Leaf
from core.arrays import Bools, Floats, Ints, log_sigmoid
from core.posterior.forest import ROOT

_DIGITS = 8


class ChowLiuTrees(NamedTuple):
    parent: Annotated[Ints, "trees variables"]
    if_parent_off: Annotated[Floats, "trees variables"]
    if_parent_on: Annotated[Floats, "trees variables"]
    excluded: Annotated[Bools, "trees variables"]
    log_likelihood: Annotated[Floats, "trees"]

    def leaf(self, index: int, log_weight: float = 0.0) -> Leaf:
        parent, off, on, excluded = (column[index] for column in self[:4])
        is_child = parent != ROOT
        to_parents = (log_sigmoid(-on) - log_sigmoid(-off))[is_child]
        unary = off + np.bincount(parent[is_child], to_parents, len(parent))
        constant = float(log_sigmoid(-off[~excluded]).sum()) + log_weight
        return Leaf(parent, np.where(excluded, 0.0, unary), on - off, constant)


@dataclass(frozen=True)
class TreeLearner:
    """Smooths every table towards that of the whole training set."""

    whole: Counts
    strength: float
    """The number of imagined rows for each real one."""

    @classmethod
    def on(cls, rows: WeightedRows, n_parents: int, smoothing: float | None) -> "TreeLearner":
        """With the labels as the only `n_parents`, the trees are restricted."""
        imagined = max(1, rows.total // 100) if smoothing is None else smoothing
        return cls(rows.counts(n_parents), imagined / rows.total)

    @property
    def n_parents(self) -> int:
        return len(self.whole.both_on)

    def fit(self, counts: Counts, excluded: Annotated[Bools, "trees variables"]) -> ChowLiuTrees:
        """For each group of counts, the tree with the most mutual information along its edges."""
        smoothed = counts.plus_like(self.whole.plus_even(1), self.strength * counts.rows)
        # Rounded, so that ties are broken by rule and not by the last bit.
        information = smoothed.mutual_information().round(_DIGITS)
        first = self.n_parents
        parent = np.hstack(
            [
                spanning_trees(information[..., :first], excluded[:, :first]),
                information[..., first:].argmax(axis=1),
            ]
        )
        parent[excluded] = ROOT
        off, on = smoothed.log_odds(parent)

        ones, both_on = counts.on[:, 0], counts.with_parent(parent)
        parent_on = np.take_along_axis(ones, parent, axis=1)
        terms = counts.rows[:, 0] * log_sigmoid(-off) + ones * off + both_on * (on - off)
        terms += parent_on * (log_sigmoid(-on) - log_sigmoid(-off))
        return ChowLiuTrees(parent, off, on, excluded, terms.sum(axis=1, where=~excluded))
