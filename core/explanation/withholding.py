"""For any model that scores sets: how far the log-odds falls when one input is taken away."""

from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Ints, Matrix, blocks, to_dense
from core.explanation.columns import mapped_row, sum_by_feature
from core.features.base import FeatureMap
from core.posterior.base import Posterior
from core.predictor import Predictor, Weighing

MOST_FEATURES = 256
MOST_LABELS = 32


def weigh_by_withholding(predictor: Predictor, row: Matrix, answer: Bools) -> Weighing:
    """A feature is withheld by making it missing, and a label by leaving it out of the answer."""
    predicted = np.flatnonzero(answer)
    if not len(predicted):
        return Weighing(np.empty(0), predicted, np.empty((0, 0)), np.empty((0, len(answer))))
    ((_, posterior),) = predictor.posteriors(row)
    log_odds = _log_odds(posterior, answer, predicted)[0]

    of_labels = np.zeros((len(predicted), len(answer)))
    for other in predicted[np.argsort(-log_odds, kind="stable")[:MOST_LABELS]]:
        rest, fewer = predicted != other, answer & (np.arange(len(answer)) != other)
        of_labels[rest, other] = log_odds[rest] - _log_odds(posterior, fewer, predicted[rest])[0]

    features = _worth_trying(predictor.feature_map, row, zeros_too=predictor.generative)
    of_features = np.empty((len(features), len(predicted)))
    width = max(row.size, predictor.row_width, len(answer) * len(predicted))
    for block in blocks(len(features), width):
        for rows, blinded in predictor.posteriors(_each_missing(row, features[block])):
            of_features[block][rows] = log_odds - _log_odds(blinded, answer, predicted)
    return Weighing(log_odds, features, of_features.T, of_labels)


def _log_odds(
    posterior: Posterior, answer: Bools, labels: Ints
) -> Annotated[Floats, "rows labels"]:
    sets = np.tile(answer, (1 + len(labels), 1))
    sets[1 + np.arange(len(labels)), labels] = False
    scores = posterior.score(sets[None])
    return scores[:, :1] - scores[:, 1:]


def _worth_trying(mapping: FeatureMap, row: Matrix, zeros_too: bool) -> Ints:
    """The most unusual first. Only a generative model tells a mapped zero from a missing value."""
    mapped = mapped_row(mapping, row)
    columns = np.arange(len(mapped)) if zeros_too else np.flatnonzero(mapped)
    features, (oddness,) = sum_by_feature(mapping, columns, np.abs(mapped[None, columns]))
    ranked = features[np.argsort(-oddness, kind="stable")]
    return np.sort(ranked[~np.isnan(to_dense(row)[0, ranked])][:MOST_FEATURES])


def _each_missing(row: Matrix, features: Ints) -> Matrix:
    """A copy of the row for each feature, with a gap there."""
    count = len(features)
    places = np.arange(count), features
    gaps = csr_array((np.full(count, np.nan, np.float32), places), (count, row.shape[1]))
    if isinstance(row, np.ndarray):
        return row + gaps.toarray()
    return csr_array(vstack([row] * count, format="csr") + gaps)
