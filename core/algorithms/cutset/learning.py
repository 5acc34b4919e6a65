"""Learning Chow-Liu trees, and the networks and mixtures that are made of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.counts import (
    Counts,
    WeightedRows,
    cooccurrences,
    spanning_trees,
    table_log_likelihood,
    x_log_x,
)
from core.algorithms.cutset.leaf import Branch, Leaf
from core.arrays import Bools, Floats, Ints, blocks, log_sigmoid, log_sum_exp, row_blocks, to_dense
from core.monitor import Monitor
from core.posterior.forest import ROOT

# Learning Chow-Liu trees from counts, many at a time.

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


# dCSN (Di Mauro et al., 2015): split a leaf while two trees fit its rows better than one.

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


# Mixtures of trees by expectation maximisation (Meila and Jordan, 2000).

_SETTLED = 1e-4
# Every row keeps a trace of every component, so that no tree is ever fitted to nothing.
_LEAST_RESPONSIBILITY = 1e-6


def fit_mixture(
    learner: TreeLearner,
    rows: WeightedRows,
    components: int,
    rounds: int,
    seed: int,
    monitor: Monitor,
) -> tuple[Branch, ...]:
    """P(z) = sum_k share_k P_k(z). Tree k is refitted with row i weighted by P(k | z_i)."""
    values, weights = rows.dense, rows.weights
    responsibilities = np.random.default_rng(seed).dirichlet(np.ones(components), len(values)).T
    weights, previous = np.ones(len(values)) if weights is None else weights, -np.inf
    for done in range(rounds):
        monitor.progress(done, rounds)
        branches = tuple(_component(learner, values, own * weights) for own in responsibilities)
        parts = row_blocks(values)
        joint = np.block(
            [[b.leaf.log_probability(values[part]) for part in parts] for b in branches]
        )
        likelihoods = log_sum_exp(joint, axis=0)
        responsibilities = np.maximum(np.exp(joint - likelihoods), _LEAST_RESPONSIBILITY)
        responsibilities /= responsibilities.sum(axis=0)
        mean = np.average(likelihoods, weights=weights)
        if mean - previous < _SETTLED:
            break
        previous = mean
    monitor.progress(rounds, rounds)
    return branches


def _component(learner: TreeLearner, values: Bools, weights: Floats) -> Branch:
    counts = Counts.stack([Counts.of(values, learner.n_parents, weights)])
    tree = learner.fit(counts, np.zeros((1, values.shape[1]), bool))
    share = float(weights.sum() / learner.whole.rows[0, 0])
    leaf = tree.leaf(0, float(np.log(share)))
    return Branch(np.empty(0, np.int64), np.empty(0, bool), share, leaf)
