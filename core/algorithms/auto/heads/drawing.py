"""Unknown labels for the heads, by stochastic EM: draw them, fit heads, and draw them afresh."""

from dataclasses import replace

import numpy as np

from core.algorithms.auto.heads.chain import ChainHead, ChainHeadLearner
from core.algorithms.auto.heads.mixture import Heads
from core.algorithms.auto.heads.sets import SetHead, commonest_sets, fit_set_head
from core.algorithms.auto.pooling import Pooled
from core.algorithms.imputation import draw_unknown
from core.arrays import blocks, to_signs
from core.examples import Examples
from core.query.conditional import table_size

_ROUNDS = 4
_PENALTY = 1.0


def draw_unknown_labels(examples: Examples, pooled: Pooled, n_sets: int, seed: int) -> Examples:
    """The first draw takes the labels for independent, given the pooled scores."""
    assert examples.known is not None
    known, random = to_signs(examples.labels) * examples.known, np.random.default_rng(seed)
    n_open, width = (known == 0).sum(axis=1), examples.n_labels * table_size(examples.n_labels)
    # Rows with equally many open labels share a block, whose work the most open row sets.
    incomplete = np.argsort(n_open, kind="stable")[np.count_nonzero(n_open == 0) :]

    def draw(chain: ChainHead, sets: SetHead | None) -> Examples:
        heads = Heads(chain, sets, None, np.ones(1) if sets is None else np.full(2, 0.5))
        labels = examples.labels.copy()
        for rows in (incomplete[block] for block in blocks(len(incomplete), width)):
            ((_, posterior),) = heads.posteriors(pooled.take(rows), examples.values[rows])
            labels[rows] = draw_unknown(posterior, known[rows], random)
        return replace(examples, targets=labels)

    drawn = draw(ChainHead.independent(examples.n_labels), None)
    for _ in range(_ROUNDS):
        chain = ChainHeadLearner(pooled.logits, drawn).fit(_PENALTY)
        drawn = draw(chain, fit_set_head(pooled, drawn, commonest_sets(drawn.labels, n_sets)))
    return drawn
