"""Mixtures of trees by expectation maximisation (Meila and Jordan, 2000)."""

import numpy as np

from core.algorithms.counts import Counts, WeightedRows
from core.algorithms.cutset.chow_liu import TreeLearner
from core.algorithms.cutset.leaf import Branch
from core.arrays import Bools, Floats, log_sum_exp, row_blocks
from core.monitor import Monitor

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
