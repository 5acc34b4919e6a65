"""The `labels` of a JSON body: lists of names, or 0/1 vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.data.context import Context, check_labels
from app.data.formats import json_values
from app.data.formats.json_text import check_nesting
from app.data.labels.base import Labels, from_tags
from app.errors import InvalidDataError
from app.messages import cell_error, count, listing, show


def read_labels(body: Mapping[str, Any], row_count: int, context: Context) -> Labels:
    if body.get("labels") is None:
        raise InvalidDataError(f"To {context.purpose}, give labels: a list of names for each row.")
    rows = json_values.array(body, "labels", "rows")
    if len(rows) != row_count:
        raise InvalidDataError(
            f"There are features for {count(row_count, 'row')} but labels for {len(rows):,}. "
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
    if names is None:
        names = list(context.schema.labels if context.schema else map(str, range(len(first))))
    return _from_vectors(rows, names, context)


def _from_names(rows: list[Any], names: list[str] | None, context: Context) -> Labels:
    allowed = set(names or ())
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
    return from_tags(rows, context.limits, order=names or ())


def _from_vectors(rows: list[Any], names: list[str], context: Context) -> Labels:
    check_labels(context.limits, len(rows), len(names))
    on = np.zeros((len(rows), len(names)), dtype=np.bool_)
    known = np.zeros(len(rows), dtype=np.bool_)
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
            on[index], known[index] = row, True
            continue
        for name, value in zip(names, row, strict=True):
            if value not in (0, 1, None):
                check_nesting(value, context.limits, depth=3)
                problem = (
                    "is not 0 or 1. Integers are never indices: use 0/1 vectors in every row, "
                    "or names in every row."
                )
                raise cell_error(index, name, value, problem)
    return Labels(tuple(names), on, known, from_tags=False)
