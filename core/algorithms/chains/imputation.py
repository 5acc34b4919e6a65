"""Unknown labels drawn from a logistic chain, which any algorithm can then learn from."""

from functools import partial

import numpy as np

from core.algorithms.chains.learners import LogisticLearner
from core.algorithms.chains.order_search import predecessors
from core.algorithms.chains.predictors import Chains
from core.algorithms.imputation import impute
from core.examples import Examples

_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 10
_ERROR_LEFT = 0.05


def impute_by_chain(examples: Examples, seed: int) -> Examples:
    """Each link learns from the rows where its own label is known, so draws are only inputs.

    The first round has no draws to read. Each later one leaves about the unknown share of the
    error in the ties between labels, which sets their number.
    """
    if examples.known is None or examples.known.all():
        return examples
    needed = np.log(_ERROR_LEFT) / np.log(min(1 - examples.known.mean(), 1 - _ERROR_LEFT))
    count = int(np.clip(np.ceil(needed), _FEWEST_ROUNDS, _MOST_ROUNDS))
    rounds = [partial(_chain, reads_labels=number > 0) for number in range(1 + count)]
    return impute(examples, rounds, np.random.default_rng(seed))


def _chain(examples: Examples, reads_labels: bool) -> Chains:
    learner, order = LogisticLearner(examples, None), np.arange(examples.n_labels)
    weights = learner.fit_all(predecessors(order) & reads_labels)
    return Chains(learner.links(weights), order[None], guess_samples=None, seed=0)
