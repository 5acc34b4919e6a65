"""For any model that scores sets: how far the log-odds falls when one input is taken away."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Ints, Matrix, blocks, to_dense
from core.explanation.columns import mapped_row
from core.posterior.base import Posterior
from core.predictor import Predictor, Weighing

MOST_FEATURES = 256
MOST_LABELS = 32

_WHOLE = 1 - 1e-6


def weigh_by_withholding(
    predictor: Predictor, row: Matrix, shares: Annotated[csr_array, "inputs columns"], answer: Bools
) -> Weighing:
    """An input is withheld by making it missing, and a label by leaving it out of the answer."""
    predicted = np.flatnonzero(answer)
    if not len(predicted):
        return Weighing(np.empty(0), predicted, np.empty((0, 0)), np.empty((0, len(answer))))
    ((_, posterior),) = predictor.posteriors(row)
    log_odds = _log_odds(posterior, answer, predicted)[0]

    of_labels = np.zeros((len(predicted), len(answer)))
    for other in predicted[np.argsort(-log_odds, kind="stable")[:MOST_LABELS]]:
        rest, fewer = predicted != other, answer & (np.arange(len(answer)) != other)
        of_labels[rest, other] = log_odds[rest] - _log_odds(posterior, fewer, predicted[rest])[0]

    features = _worth_trying(predictor, row, shares)
    of_features = np.empty((len(features), len(predicted)))
    width = max(row.size, predictor.row_width, len(answer) * len(predicted))
    for block in blocks(len(features), width):
        for rows, blinded in predictor.posteriors(_each_withheld(row, shares[features[block]])):
            of_features[block][rows] = log_odds - _log_odds(blinded, answer, predicted)
    return Weighing(log_odds, features, of_features.T, of_labels)


def _log_odds(
    posterior: Posterior, answer: Bools, labels: Ints
) -> Annotated[Floats, "rows labels"]:
    sets = np.tile(answer, (1 + len(labels), 1))
    sets[1 + np.arange(len(labels)), labels] = False
    scores = posterior.score(sets[None])
    return scores[:, :1] - scores[:, 1:]


def _worth_trying(predictor: Predictor, row: Matrix, shares: csr_array) -> Ints:
    """The most unusual inputs. Only a generative model tells a mapped zero from a missing value."""
    mapping, (present,) = predictor.feature_map, ~np.isnan(to_dense(row))
    sizes = np.abs(mapped_row(mapping, row))
    oddness = shares @ (np.bincount(mapping.sources, sizes, len(present)) * present)
    read = mapping.sources if predictor.generative else mapping.sources[sizes > 0]
    eligible = np.flatnonzero(shares @ (np.bincount(read, minlength=len(present)) * present))
    return np.sort(eligible[np.argsort(-oddness[eligible], kind="stable")[:MOST_FEATURES]])


def _each_withheld(row: Matrix, shares: csr_array) -> Matrix:
    """A copy of the row for each input: its own columns are missing, and shared ones smaller."""
    changes = np.where(
        shares.data > _WHOLE, np.nan, -shares.data * to_dense(row)[0, shares.indices]
    )
    gaps = csr_array((changes.astype(np.float32), shares.indices, shares.indptr), shares.shape)
    if isinstance(row, np.ndarray):
        copies: Matrix = row + to_dense(gaps)
        return copies
    return csr_array(vstack([row] * shares.shape[0], format="csr") + gaps)
