"""The `labels` of a JSON body: lists of names, or 0/1 vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labelset.errors import InvalidDataError
from labelset.messages import cell_error, count, listing, show
from labelset.tables.context import Context, check_labels
from labelset.tables.json import values as json_values
from labelset.tables.json.text import check_nesting
from labelset.tables.labels.indicators import Marks, read_indicators
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.names import Names
from labelset.tables.labels.vectors import vector_names
from labelset.tables.spelling import as_text
from labelset.tables.table import TextColumn

_NOT_BINARY = (
    "is not 0 or 1. Integers are never indices: use 0/1 vectors in every row, or names in every "
    "row; or say what it means with label_values."
)


def read_body(body: Mapping[str, Any], n_rows: int, marks: Marks, context: Context) -> LabelMatrix:
    if body.get("labels") is None:
        raise InvalidDataError(f"To {context.purpose}, give labels: a list of names for each row.")
    rows = json_values.array(body, "labels", "rows")
    if len(rows) != n_rows:
        raise InvalidDataError(
            f"There are features for {count(n_rows, 'row')} but labels for {len(rows):,}. "
            "Give one list of labels for each row."
        )
    for index, row in enumerate(rows):
        if row is not None and not isinstance(row, list):
            raise InvalidDataError(
                f"Row {index + 1} of labels is {show(row)}. Write it as an array, such as "
                '["beach", "sunset"] or [1, 0, 1].'
            )

    names = json_values.names(body, "label_names")
    first = next((row for row in rows if row), None)
    if first is None or isinstance(first[0], str):
        return _from_names(rows, names, context)
    stated = vector_names(len(first), context) if names is None else tuple(names)
    return _from_vectors(rows, stated, marks, context)


def _from_names(rows: list[Any], names: list[str] | None, context: Context) -> LabelMatrix:
    allowed = Names(tuple(names or ()))
    for index, row in enumerate(rows):
        for tag in row or ():
            if not isinstance(tag, str) or not tag:
                check_nesting(tag, context.limits, depth=3)
                raise InvalidDataError(
                    f"Row {index + 1} of labels holds {show(tag)}, which is not a name. "
                    "Use names in every row, or 0/1 vectors in every row."
                )
            if names is not None and tag not in allowed:
                raise InvalidDataError(
                    f"Row {index + 1} of labels holds {show(tag)}, which is not in label_names. "
                    "Add it there, or omit label_names."
                )
    labels = LabelMatrix.of_tags(rows, context.limits, order=names or ())
    return labels if names is None else labels.renamed(names, allowed.places(labels.names))


def _from_vectors(
    rows: list[Any], names: tuple[str, ...], marks: Marks, context: Context
) -> LabelMatrix:
    check_labels(context.limits, len(rows), len(names))
    places = {"0": 0, "1": 1}
    codes = np.full((len(rows), len(names)), -1, np.int32)
    for index, row in enumerate(rows):
        if row is None:
            continue
        if len(row) != len(names):
            raise InvalidDataError(
                f"Row {index + 1} of labels has {count(len(row), 'value')}, but a 0/1 vector needs "
                f"{len(names):,}, for {listing(names)}. Integers are never indices: to list "
                "labels, write their names as strings."
            )
        if row.count(0) + row.count(1) == len(row):
            codes[index] = row
            continue
        for place, value in enumerate(row):
            if value is None:
                continue
            word = as_text(value + 0) if isinstance(value, int | float) else None
            if word is None or (word not in places and marks(word) is None):
                check_nesting(value, context.limits, depth=3)
                raise cell_error(index, names[place], value, _NOT_BINARY)
            codes[index, place] = places.setdefault(word, len(places))
    columns = (
        TextColumn(name, list(places), "category", cells.astype(np.intp))
        for name, cells in zip(names, codes.T, strict=True)
    )
    return read_indicators(names, columns, marks, context, absent="?", problem=_NOT_BINARY)
