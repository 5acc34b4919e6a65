"""The set with the least expected loss, for the objectives that are not exact match."""

from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.posterior.base import SetTable
from core.posterior.sets import pick
from core.query.conditional import Conditional
from core.query.objectives import best_for_f1, best_for_jaccard, expected_f1
from core.query.rules import Rules
from core.query.types import Query

_MANY_LABELS = 2_000


def decide(conditional: Conditional, query: Query) -> tuple[SetTable, Bools]:
    """Each row's set with its score, and the rows for which it is proven best."""
    rules = conditional.rules
    if query.is_by_label:
        marginals, estimated = conditional.marginals
        exact = ~estimated
        if query.thresholds is None:
            sets = marginals > 0.5
        else:
            sets = _reaching(marginals >= query.thresholds, conditional)
    else:
        sets = _best_overlap(conditional, query)
        exact = np.full(len(sets), conditional.enumerable)

    if rules is not None and len(rows := np.flatnonzero(~rules.allows(sets))):
        if conditional.enumerable:
            sets[rows] = _best_allowed(conditional, query, rows)
        else:
            sets[rows] = _mended(conditional, query, rules, rows, sets[rows])
    return SetTable(sets[:, None], conditional.posterior.score(sets[:, None])), exact


def _best_overlap(conditional: Conditional, query: Query) -> Annotated[Bools, "rows labels"]:
    """For F1 or Jaccard. A label that is in none of the table's sets can only lower them."""
    table, known = conditional.rough_table, conditional.known
    sets = np.zeros((len(table.scores), table.sets.shape[-1]), bool)
    columns: slice | Ints = slice(None)
    if sets.shape[1] > _MANY_LABELS:
        columns = np.flatnonzero(table.sets.any(axis=(0, 1)))
        table = SetTable(table.sets[..., columns], table.scores)
        known = None if known is None else known[:, columns]
    if query.objective == "f1":
        sets[:, columns] = best_for_f1(table, known)
    else:
        sets[:, columns] = best_for_jaccard(table, known, exhaustive=conditional.enumerable)
    return sets


def _reaching(reached: Annotated[Bools, "rows labels"], conditional: Conditional) -> Bools:
    """A rejected label stays off even at a threshold of 0; a label brings those that it implies."""
    known, rules = conditional.known, conditional.rules
    if known is not None:
        reached &= ~(known < 0 if rules is None else rules.excluded_by(known < 0))
    return reached if rules is None else rules.closure(reached)


def _gains(conditional: Conditional, query: Query) -> Annotated[Floats, "rows labels"]:
    """How far each marginal is above its threshold. For Hamming loss, that is its gain."""
    return conditional.marginals[0] - (0.5 if query.thresholds is None else query.thresholds)


def _best_allowed(conditional: Conditional, query: Query, rows: Ints) -> Bools:
    """Try every allowed set. Jaccard's answer was found so already."""
    sets, scores = conditional.table
    table = SetTable(sets if len(sets) == 1 else sets[rows], scores[rows])
    if query.is_by_label:
        values = (table.sets @ _gains(conditional, query)[rows, :, None])[..., 0]
    else:
        values = expected_f1(table.sets, table)
    values[table.scores == -np.inf] = -np.inf
    return pick(table.sets, values.argmax(axis=1)[:, None])[:, 0]


def _mended(
    conditional: Conditional, query: Query, rules: Rules, rows: Ints, wanted: Bools
) -> Annotated[Bools, "rows labels"]:
    """Take the wanted labels, best first, as far as the rules let them in; others to make up.

    Where that meets a dead end, the most probable set stands in.
    """
    known = (
        np.zeros(wanted.shape, np.int8) if conditional.known is None else conditional.known[rows]
    )
    orders = np.lexsort((-_gains(conditional, query)[rows], ~wanted))
    sets = np.zeros_like(wanted)
    for row, count in enumerate(wanted.sum(axis=1).tolist()):
        sets[row, rules.grow(known[row], orders[row], count)] = True
    if (stuck := ~rules.allows(sets)).any():
        sets[stuck] = conditional.best(1).sets[rows[stuck], 0]
    return sets
