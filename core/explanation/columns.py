"""From the columns that a model reads back to the features that users gave."""

from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints, Matrix, to_dense
from core.features.base import FeatureMap
from core.features.binarizer import Binarizer
from core.features.scaling import Standardiser, TermWeighter


def mapped_row(mapping: FeatureMap, row: Matrix) -> Annotated[Floats, "columns"]:
    return np.asarray(to_dense(mapping.transform(row))[0], np.float64)


def sum_by_feature(
    mapping: FeatureMap, columns: Ints, terms: Annotated[Floats, "items columns"]
) -> tuple[Annotated[Ints, "features"], Annotated[Floats, "items features"]]:
    """The features behind some columns, each with the total of its columns' terms."""
    features, places = np.unique(_sources(mapping)[columns], return_inverse=True)
    totals = np.zeros((len(features), len(terms)))
    np.add.at(totals, places, terms.T)
    return features, totals.T


def _sources(mapping: FeatureMap) -> Annotated[Ints, "columns"]:
    if isinstance(mapping, TermWeighter):
        features = mapping.columns.features
        return np.concatenate([features, features[mapping.measures]])
    assert isinstance(mapping, Standardiser | Binarizer)
    return mapping.columns.features
