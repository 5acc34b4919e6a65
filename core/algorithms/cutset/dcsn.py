"""dCSN (Di Mauro et al., 2015): split a leaf while two trees fit its rows better than one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.counts import (
    Counts,
    WeightedRows,
    cooccurrences,
    table_log_likelihood,
    x_log_x,
)
from core.algorithms.cutset.chow_liu import ChowLiuTrees, TreeLearner
from core.algorithms.cutset.leaf import Branch
from core.arrays import Floats, Ints, blocks, to_dense
from core.posterior.forest import ROOT

MOST_CANDIDATES = 2048
_REFIT_CELLS = 1 << 18
_FEWEST_REFITS = 32
_FEWEST_SEARCHED_BITS, MOST_SEARCHED_BITS = 64, 512
# A smaller share of a node's weight could be the rounding of a subtraction.
_LEAST_SHARE = 1e-9


class _Node(NamedTuple):
    rows: WeightedRows
    counts: Counts
    tree: ChowLiuTrees
    """Exactly one."""
    path: dict[int, bool]

    @classmethod
    def fit(
        cls, learner: TreeLearner, rows: WeightedRows, counts: Counts, path: dict[int, bool]
    ) -> "_Node":
        excluded = np.zeros((1, rows.values.shape[1]), bool)
        excluded[0, list(path)] = True
        return cls(rows, counts, learner.fit(Counts.stack([counts]), excluded), path)

    def branch(self, total: float) -> Branch:
        share, path = self.rows.total / total, self.path
        variables, values = np.array([*path], np.int64), np.array([*path.values()], bool)
        return Branch(variables, values, share, self.tree.leaf(0, float(np.log(share))))


@dataclass(frozen=True)
class Grower:
    """Of N rows, a node's n split if that gains more than n ln(N) / 2N in log-likelihood."""

    learner: TreeLearner
    first_candidate: int
    """The variables before this one are never split on."""
    min_split_share: float
    max_depth: int

    def grow(self, rows: WeightedRows) -> tuple[Branch, ...]:
        if isinstance(rows.values, csr_array):
            return tuple(self._sparse_branches(rows))
        return tuple(self._branches(rows))

    def _branches(self, root: WeightedRows) -> Iterator[Branch]:
        """Depth first, the off side first. The on side's counts are not kept while it waits."""
        total, n_parents = root.total, self.learner.n_parents
        waiting: list[tuple[WeightedRows, Counts | None, dict[int, bool]]]
        waiting = [(root, self.learner.whole, {})]
        while waiting:
            rows, counts, path = waiting.pop()
            node = _Node.fit(self.learner, rows, counts or rows.counts(n_parents), path)
            may_split = (
                rows.total > int(self.min_split_share * total) + 1 and len(path) < self.max_depth
            )
            variable, gain = self._best_split(node) if may_split else (0, -np.inf)
            if gain / rows.total > np.log(total) / (2 * total):
                on, off = rows.where(rows.dense[:, variable]), rows.where(~rows.dense[:, variable])
                waiting.append((on, None, path | {variable: True}))
                waiting.append((off, node.counts - on.counts(n_parents), path | {variable: False}))
            else:
                yield node.branch(total)

    def _sparse_branches(self, rows: WeightedRows) -> Iterator[Branch]:
        """Splits are sought among the commonest bits; the leaves are then fitted to all of them.

        The search is quadratic in its bits, so it takes about the root of the bits that are on.
        """
        learner, n_labels = self.learner, self.learner.n_parents
        on = learner.whole.on[0, n_labels:]
        count = int(np.clip(np.sqrt(on.sum()), _FEWEST_SEARCHED_BITS, MOST_SEARCHED_BITS))
        searched = np.append(np.arange(n_labels), n_labels + _highest(on, count))
        narrow = WeightedRows(to_dense(rows.values[:, searched]) > 0, rows.weights)
        grower = replace(self, learner=replace(learner, whole=narrow.counts(n_labels)))
        for found in grower.grow(narrow):
            inside = rows.where((narrow.dense[:, found.variables] == found.values).all(axis=1))
            path = dict(zip(searched[found.variables].tolist(), found.values, strict=True))
            yield _Node.fit(learner, inside, inside.counts(n_labels), path).branch(rows.total)

    def _best_split(self, node: _Node) -> tuple[int, float]:
        """Score every split with the node's own edges, then refit the children of the best."""
        on = node.counts.on[0]
        balance = np.minimum(on, node.rows.total - on)
        balance[: self.first_candidate] = 0
        n_divided = int((balance > _LEAST_SHARE * self.learner.whole.rows[0, 0]).sum())
        candidates = _highest(balance, min(n_divided, MOST_CANDIDATES))
        if not len(candidates):
            return 0, -np.inf
        cells = node.counts.both_on.size
        refits = max(_REFIT_CELLS // cells, _FEWEST_REFITS)
        if len(candidates) > refits:
            candidates = candidates[_highest(_fit_with_same_edges(node, candidates), refits)]
        groups = blocks(len(candidates), cells, 1 << 16)
        fits = np.concatenate([self._refit(node, candidates[group]) for group in groups])
        best = _highest(fits, 1)[0]
        return int(candidates[best]), float(fits[best] - node.tree.log_likelihood[0])

    def _refit(self, node: _Node, candidates: Ints) -> Annotated[Floats, "candidates"]:
        sides = (node.rows.where(node.rows.dense[:, c]) for c in candidates)
        on = Counts.stack([side.counts(self.learner.n_parents) for side in sides])
        excluded = node.tree.excluded.repeat(len(candidates), axis=0)
        excluded[np.arange(len(candidates)), candidates] = True
        total = np.zeros(len(candidates))
        for side in (on, node.counts - on):
            rows = side.rows[:, 0, 0]
            total += self.learner.fit(side, excluded).log_likelihood
            total += rows * np.log(rows / node.rows.total)
        return total


def _fit_with_same_edges(node: _Node, candidates: Ints) -> Annotated[Floats, "candidates"]:
    """Each split's log-likelihood if both children kept the node's edges, less a constant."""
    parent, values, weights = node.tree.parent[0], node.rows.dense, node.rows.weights
    splits = values.take(candidates, axis=1)
    on = cooccurrences(splits, values, weights)
    both_on = cooccurrences(splits, values & values.take(parent, axis=1), weights)
    rows = node.counts.on[0, candidates][:, None]
    rest = node.counts.rows - rows, node.counts.on - on, node.counts.with_parent(parent) - both_on

    total = x_log_x(rows)[:, 0] + x_log_x(rest[0])[:, 0]
    has_parent = parent != ROOT
    for side_rows, side_on, side_both in ((rows, on, both_on), rest):
        parent_on = side_on.take(parent, axis=1) * has_parent
        terms = table_log_likelihood(side_rows, parent_on, side_on, side_both * has_parent)
        total += (terms - x_log_x(parent_on) - x_log_x(side_rows - parent_on)).sum(axis=1)
    return total


def _highest(scores: Floats, count: int) -> Ints:
    """In order of position, with ties going to the first."""
    return np.sort(np.argsort(-scores.round(6), kind="stable")[:count])
