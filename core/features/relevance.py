"""The terms that say most about the labels, for the models that cannot take them all."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, blocks

_CANDIDATES_PER_TERM = 4
_MOST_OVERLAP = 0.5


def informative_terms(
    present: Annotated[csr_array, "rows terms"],
    labels: Annotated[csr_array, "rows labels"],
    weights: Annotated[Floats, "rows"],
    count: int,
) -> Ints:
    """At most `count`, and none that mostly repeats an earlier one, as a word's n-grams do."""
    ranked = np.argsort(-_association(present, labels, weights).round(6), kind="stable")
    candidates = np.sort(ranked[: _CANDIDATES_PER_TERM * count])
    distinct = candidates[~_repeats(present[:, candidates], weights)]
    return ranked[np.isin(ranked, distinct)][:count]


def _association(
    present: csr_array, labels: csr_array, weights: Floats
) -> Annotated[Floats, "terms"]:
    """For each term, the sum over the labels that it favours of n ln(n / e) - (n - e).

    Here n rows have both, and chance would give e: this is the Poisson deviance of that cell.
    """
    by_label = csr_array(labels.T * weights)
    together = (by_label @ present).tocoo()
    expected = by_label.sum(axis=1)[together.row] * (weights @ present)[together.col]
    expected /= weights.sum()
    seen = np.maximum(together.data, expected)
    deviances = seen * np.log(seen / expected) - (seen - expected)
    return np.bincount(together.col, deviances, present.shape[1]).astype(np.float64)


def _repeats(present: csr_array, weights: Floats) -> Bools:
    """Whether each term shares too many of its rows with an earlier one, by Jaccard's index."""
    by_term, counts = csr_array(present.T * weights), weights @ present
    repeats = np.zeros(len(counts), bool)
    for terms in blocks(len(counts), len(counts)):
        shared = (by_term[terms] @ present).tocoo()
        later = shared.row + terms.start
        either = counts[later] + counts[shared.col] - shared.data
        repeats[later[(shared.col < later) & (shared.data > _MOST_OVERLAP * either)]] = True
    return repeats
