"""The log-odds of links as a sum of terms, for explanations.

In a directed model, a label's log-odds given everything else is that of its own conditional, plus,
for each variable that reads it, how much likelier the label makes that variable's value.
"""

from typing import Annotated

import numpy as np

from core.algorithms.chains.links import Links
from core.algorithms.chains.pairs import PairTerms
from core.arrays import Bools, Floats, Matrix, log_sigmoid, to_signs
from core.explanation.columns import mapped_row, sum_by_feature
from core.predictor import Weighing


def weigh_links(links: Links, row: Matrix, answer: Bools, *, directed: bool) -> Weighing:
    """Links that are not `directed` read all other labels, and so leave nothing to add."""
    predicted, mapped = np.flatnonzero(answer), mapped_row(links.features, row)
    columns, weights, coupling = np.flatnonzero(mapped), links.weights[0], links.coupling[0]
    of_columns = weights[np.ix_(columns, predicted)].T * mapped[columns]
    of_labels = coupling[predicted] * answer
    if links.pairs is not None:
        shares = _halved(links.pairs, np.append(mapped > 0, answer))[predicted]
        of_columns += shares[:, columns]
        of_labels += shares[:, len(mapped) :]
    if directed:
        without_each = answer & (np.arange(len(answer)) != predicted[:, None])
        logits = _logits_given(links, row, np.vstack([answer, without_each]))
        likelihoods = log_sigmoid(logits * to_signs(answer))
        of_labels += likelihoods[0] - likelihoods[1:]

    baseline = weights[-1, predicted].astype(np.float64)
    log_odds = baseline + of_columns.sum(axis=1) + of_labels.sum(axis=1)
    by_feature = sum_by_feature(links.features, columns, of_columns)
    return Weighing(log_odds, *by_feature, of_labels, baseline)


def _logits_given(links: Links, row: Matrix, sets: Bools) -> Annotated[Floats, "sets labels"]:
    logits: Floats = links.logits(row)[0].T + sets @ links.coupling[0].T
    if links.pairs is not None:
        bits = links.bits(row)
        with_labels = links.pairs.logits(bits.repeat(len(sets), axis=0), sets)
        logits += with_labels[0].T - links.pairs.logits(bits)[0].T
    return logits


def _halved(pairs: PairTerms, inputs: Bools) -> Annotated[Floats, "labels inputs"]:
    """What two inputs add only together is split evenly between them."""
    halves: Floats = pairs.weights[0] * (inputs & inputs[pairs.partners[0]]) / 2
    shares = halves.copy()
    np.add.at(shares, (np.arange(len(halves))[:, None], pairs.partners[0]), halves)
    return shares
