"""From the columns that a model reads back to the features that users gave."""

import calendar
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array, eye_array

from core.arrays import Floats, Ints, Matrix, to_dense
from core.explanation.types import Split, Variable
from core.features.base import FeatureMap
from core.features.encoders import CategoryEncoder, DateEncoder, NumberEncoder
from core.features.encoding import Encoding, Inputs
from core.frame import Frame

_DAY = 86_400


def mapped_row(mapping: FeatureMap, row: Matrix) -> Annotated[Floats, "columns"]:
    return np.asarray(to_dense(mapping.transform(row))[0], np.float64)


def sum_by_feature(
    mapping: FeatureMap, columns: Ints, terms: Annotated[Floats, "items columns"]
) -> tuple[Annotated[Ints, "features"], Annotated[Floats, "items features"]]:
    """The features behind some columns, each with the total of its columns' terms."""
    features, places = np.unique(mapping.sources[columns], return_inverse=True)
    totals = np.zeros((len(features), len(terms)))
    np.add.at(totals, places, terms.T)
    return features, totals.T


def inputs_of(encoding: Encoding | None, row: Frame) -> Inputs:
    if encoding is not None:
        return encoding.inputs(row)
    count = row.n_features
    return Inputs(np.arange(count), [None] * count, csr_array(eye_array(count, format="csr")))


def decoded(split: Split, encoding: Encoding | None) -> Split:
    """A test of an encoded column, as one of the feature in its own units."""
    if encoding is None or split.variable.kind == "label":
        return split
    feature, term = encoding.source(split.variable.number)
    whole = Variable("feature", feature)
    if (located := encoding.locate(split.variable.number)) is None:
        return split._replace(variable=whole)
    encoder, piece, offset = located
    cut, kind = float(split.cut or 0), encoder.pieces[piece].kind
    if isinstance(encoder, NumberEncoder):
        return Split(whole, cut=np.float64(encoder.origin + cut))
    if isinstance(encoder, CategoryEncoder):
        return Split(whole, category=int(encoder.codes[offset]))
    if isinstance(encoder, DateEncoder):
        if kind == "number":
            return Split(whole, cut=np.float64(encoder.origin + cut * _DAY))
        return Split(whole._replace(term=_date_part(term, split.category or 0)))
    if kind == "vector":
        return split._replace(variable=whole._replace(term=f"in component {offset + 1}"))
    if kind == "number":
        return Split(whole._replace(term="items"), cut=np.floor(np.expm1(np.float64(cut))))
    return Split(whole._replace(term=term))


def _date_part(part: str | None, code: int) -> str:
    """A weekday, a month or an hour in words, from its number counting from 0."""
    if part == "weekday":
        return calendar.day_name[code]
    return calendar.month_name[code + 1] if part == "month" else f"hour {code:02}"
