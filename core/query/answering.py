"""From a conditional distribution to the answer for a query."""

import numpy as np

from core.posterior.base import SetTable
from core.posterior.sets import join, rank, without
from core.query.conditional import Conditional
from core.query.decisions import decide
from core.query.types import Answers, Query


def alternatives_work(query: Query, n_rows: int, n_labels: int) -> int:
    """The alternatives to find, each counted once for every 100 labels, and at most 20 times.

    They are the one part of a query whose cost for a row has no small bound.
    """
    each = min(query.top_k, 1 << min(n_labels, 16)) - 1
    return n_rows * each * min(-(-n_labels // 100), 20)


def answer(conditional: Conditional, query: Query, generative: bool) -> Answers:
    wants_mode = query.objective == "exact_match" and query.thresholds is None
    guesses = conditional.posterior.guesses() if wants_mode else None
    if wants_mode and guesses is None:
        ranking = conditional.best(query.top_k)
        listed, exact = (
            SetTable(ranking.sets, ranking.scores),
            ranking.scores[:, 0] >= ranking.bound,
        )
    else:
        if guesses is None:
            listed, exact = decide(conditional, query)
        else:
            listed, exact = _best_guess(conditional, guesses), np.zeros(len(guesses.scores), bool)
        if query.top_k > 1:
            listed = _add_alternatives(conditional, listed, query.top_k)

    # An answer made label by label may be the empty set even where that has no probability.
    possible = conditional.permitted(listed) if query.is_by_label else listed
    log_probabilities = conditional.normalise(possible.scores)
    answers = Answers(
        sets=listed.sets[:, 0],
        log_probability=log_probabilities[:, 0],
        exact=exact,
        probability_estimated=conditional.normaliser.estimated,
        log_joint=conditional.log_joint(listed) if generative else None,
        alternatives=listed.sets[:, 1:] if query.top_k > 1 else None,
        alternative_log_probabilities=log_probabilities[:, 1:] if query.top_k > 1 else None,
    )
    if not query.marginals and query.top_labels is None:
        return answers
    marginals, answers.marginals_estimated = conditional.marginals
    if query.marginals:
        answers.marginals = marginals
    if query.top_labels is not None:
        answers.ranked = np.argsort(-marginals, axis=1, kind="stable")[:, : query.top_labels].copy()
        answers.ranked_probabilities = np.take_along_axis(marginals, answers.ranked, axis=1)
    return answers


def _best_guess(conditional: Conditional, guesses: SetTable) -> SetTable:
    """The best permitted guess, or where there is none, the best permitted set."""
    sets, scores, _ = rank(conditional.permitted(guesses), 1)
    stuck = scores[:, 0] == -np.inf
    if np.count_nonzero(stuck):
        found = conditional.best(1)
        sets[stuck], scores[stuck] = found.sets[stuck], found.scores[stuck]
    return SetTable(sets, scores)


def _add_alternatives(conditional: Conditional, chosen: SetTable, top_k: int) -> SetTable:
    ranking = conditional.best(top_k)
    is_chosen = (ranking.sets == chosen.sets).all(axis=-1)
    others = rank(without(SetTable(ranking.sets, ranking.scores), is_chosen), top_k - 1)
    return join([chosen, SetTable(others.sets, others.scores)])
