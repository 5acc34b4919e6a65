"""Columns of any type as numbers, by which rows are compared with the training rows."""

from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.examples import Examples
from core.features.encoding import Encoding
from core.frame import Dates, Frame, Lists, Numbers, Texts, Vectors, objects

_LEAST_DENSITY, _MOST_SPARSE_COLUMNS = 0.05, 1_024
_LETTERS_READ = 400


def measures(
    frame: Frame, features: Ints, encoding: Encoding | None
) -> Annotated[Floats, "rows columns"]:
    """One number for each cell, NaN if it is missing.

    For a vector or a list it is the length, and for a text the share of its terms that are known.
    """
    values = _columns(frame, features)
    if not frame.typed:
        return values
    openings = {
        feature: Texts(objects(text[:_LETTERS_READ] for text in column.strings))
        for feature, column in frame.typed.items()
        if isinstance(column, Texts)
    }
    shares = encoding.known_share(Frame(frame.values, openings)) if encoding else {}
    for feature, column in frame.typed.items():
        place = features.searchsorted(feature)
        match column:
            case Numbers(numbers) | Dates(numbers):
                values[:, place] = numbers
            case Vectors(vectors):
                values[:, place] = np.linalg.norm(vectors.astype(np.float64), axis=1)
            case Lists(items):
                values[:, place] = [len(cell) or np.nan for cell in items]
            case Texts():
                values[:, place] = shares[feature]
    return values


def _columns(frame: Frame, features: Ints) -> Floats:
    matrix = frame.values
    if isinstance(matrix, np.ndarray):
        watched = matrix if len(features) == matrix.shape[1] else matrix.take(features, axis=1)
        return watched.astype(np.float64)
    # For one row, scipy's indexing would cost more than the rest of the check.
    places = features.searchsorted(matrix.indices)
    is_watched = features.searchsorted(matrix.indices, "right") > places
    rows = np.arange(len(frame)).repeat(np.diff(matrix.indptr))
    values = np.zeros((len(frame), len(features)))
    values[rows[is_watched], places[is_watched]] = matrix.data[is_watched]
    return values


def watched_features(examples: Examples) -> Ints:
    if isinstance(examples.values, np.ndarray):
        return np.arange(examples.n_features)
    used, counts = np.unique(examples.values.indices, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS]
    common = used[commonest[counts[commonest] >= _LEAST_DENSITY * len(examples)]]
    return np.union1d(common, np.array(list(examples.typed), np.int64))


def gap_counts(frame: Frame, features: Ints) -> Ints:
    matrix = frame.values
    if isinstance(matrix, np.ndarray):
        gaps: Ints = np.isnan(matrix).sum(axis=0)
    else:
        gaps = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=frame.n_features)
    for feature, column in frame.typed.items():
        cells, *_ = vars(column).values()
        if cells.dtype == object:
            gaps[feature] = sum(not cell for cell in cells)
        else:
            gaps[feature] = np.isnan(cells).reshape(len(cells), -1).any(axis=1).sum()
    return gaps[features]
