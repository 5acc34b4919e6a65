"""Unknown labels by stochastic EM (Celeux and Diebolt, 1985): fit, draw them afresh, fit again."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from core.algorithms.chains.learners import LogisticLearner
from core.algorithms.chains.links import Chains
from core.algorithms.chains.order_search import predecessors
from core.arrays import Bools, Ints, Matrix, Signs, blocks, to_signs
from core.examples import Examples
from core.posterior.base import Posterior
from core.posterior.sets import pick
from core.predictor import Part, Predictor
from core.query.conditional import Conditional, table_size

_BLOCK_ELEMENTS = 1 << 20


def impute(
    examples: Examples,
    learners: Iterable[Callable[[Examples], Predictor]],
    random: np.random.Generator,
) -> Examples:
    """One round for each learner. The result holds a draw in each cell that is not `known`."""
    if examples.known is None:
        return examples
    for learn in learners:
        posteriors = partial(_posteriors_of, learn(examples), examples.values)
        examples = redraw(examples, posteriors, random)
    return examples


def redraw(
    examples: Examples, posteriors: Callable[[Ints], list[Part]], random: np.random.Generator
) -> Examples:
    """The E-step. `posteriors` answers for the examples with the given row numbers."""
    assert examples.known is not None
    labels, known = examples.labels.copy(), to_signs(examples.labels) * examples.known
    n_open, width = (known == 0).sum(axis=1), examples.n_labels * table_size(examples.n_labels)
    # Rows with equally many open labels share a block, whose work the most open row sets.
    incomplete = np.argsort(n_open, kind="stable")[np.count_nonzero(n_open == 0) :]
    for block in blocks(len(incomplete), width, _BLOCK_ELEMENTS):
        rows = incomplete[block]
        for places, posterior in posteriors(rows):
            labels[rows[places]] = draw_unknown(posterior, known[rows[places]], random)
    return replace(examples, targets=labels)


def draw_unknown(
    posterior: Posterior, known: Annotated[Signs, "rows labels"], random: np.random.Generator
) -> Annotated[Bools, "rows labels"]:
    """For each row, a set y drawn from P(y | x, its known labels), by the Gumbel-max trick."""
    table = Conditional(posterior, known, allow_empty=True, seed=int(random.integers(2**32))).table
    noisy = table.scores + random.gumbel(size=table.scores.shape)
    return pick(table.sets, noisy.argmax(axis=1)[:, None])[:, 0]


def _posteriors_of(predictor: Predictor, values: Matrix, rows: Ints) -> list[Part]:
    return predictor.posteriors(values[rows])


# Unknown labels drawn from a logistic chain, which any algorithm can then learn from.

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
