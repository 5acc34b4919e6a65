"""dCSN (Di Mauro et al., 2015): split a leaf while two trees fit its rows better than one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from core.algorithms.counts import Counts, cooccurrences, table_log_likelihood, x_log_x
from core.algorithms.cutset.chow_liu import ChowLiuTrees, TreeLearner
from core.algorithms.cutset.leaf import Branch
from core.arrays import Bools, Floats, Ints, blocks
from core.posterior.forest import ROOT

_MOST_CANDIDATES = 2048
_REFIT_CELLS = 1 << 18
_FEWEST_REFITS = 32


class _Node(NamedTuple):
    values: Annotated[Bools, "rows variables"]
    counts: Counts
    tree: ChowLiuTrees
    """Exactly one."""
    path: dict[int, bool]


@dataclass(frozen=True)
class Grower:
    learner: TreeLearner
    first_candidate: int
    """The variables before this one are never split on."""
    min_split_share: float
    max_depth: int

    def grow(self, values: Annotated[Bools, "rows variables"]) -> tuple[Branch, ...]:
        return tuple(self._branches(self._node(values, self.learner.whole, {}), len(values)))

    def _branches(self, node: _Node, total: int) -> Iterator[Branch]:
        n_rows = len(node.values)
        may_split = n_rows > int(self.min_split_share * total) + 1
        if may_split and len(node.path) < self.max_depth:
            variable, gain = self._best_split(node)
            if gain / n_rows > np.log(total) / (2 * total):
                is_on = node.values[:, variable]
                on = Counts.of(node.values[is_on], self.learner.n_parents)
                for value, counts in ((False, node.counts - on), (True, on)):
                    path = {**node.path, variable: value}
                    child = self._node(node.values[is_on == value], counts, path)
                    yield from self._branches(child, total)
                return
        share = n_rows / total
        variables, values = np.array([*node.path], np.int64), np.array([*node.path.values()], bool)
        yield Branch(variables, values, share, node.tree.leaf(0, float(np.log(share))))

    def _node(self, values: Bools, counts: Counts, path: dict[int, bool]) -> _Node:
        excluded = np.zeros((1, values.shape[1]), bool)
        excluded[0, list(path)] = True
        return _Node(values, counts, self.learner.fit(Counts.stack([counts]), excluded), path)

    def _best_split(self, node: _Node) -> tuple[int, float]:
        """Score every split with the node's own edges, then refit the children of the best."""
        on = node.counts.on[0]
        balance = np.minimum(on, len(node.values) - on)
        balance[: self.first_candidate] = 0
        candidates = _highest(balance, min(int((balance > 0).sum()), _MOST_CANDIDATES))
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
        n_parents = self.learner.n_parents
        on = Counts.stack(
            [Counts.of(node.values[node.values[:, c]], n_parents) for c in candidates]
        )
        excluded = node.tree.excluded.repeat(len(candidates), axis=0)
        excluded[np.arange(len(candidates)), candidates] = True
        total = np.zeros(len(candidates))
        for side in (on, node.counts - on):
            rows = side.rows[:, 0, 0]
            total += self.learner.fit(side, excluded).log_likelihood
            total += rows * np.log(rows / len(node.values))
        return total


def _fit_with_same_edges(node: _Node, candidates: Ints) -> Annotated[Floats, "candidates"]:
    """Each split's log-likelihood if both children kept the node's edges, less a constant."""
    parent, values = node.tree.parent[0], node.values
    splits = values.take(candidates, axis=1)
    on = cooccurrences(splits, values)
    both_on = cooccurrences(splits, values & values.take(parent, axis=1))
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
