"""The rows of a JSON body."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from app.data.assembly import NO_ROWS, assemble, assemble_matched
from app.data.context import (
    Context,
    FileOptions,
    Purpose,
    check_dense,
    check_sparse,
)
from app.data.dataset import Dataset, Schema
from app.data.formats import json_values
from app.data.formats.json_dense import match_rows, pack_numbers, training_table
from app.data.formats.sparse import sparse_matrix
from app.data.labels.json_body import read_labels
from app.data.table import Table
from app.errors import InvalidDataError
from app.limits import Limits
from app.messages import show, suggestion
from core.frame import Frame

_NO_OPTIONS = FileOptions()


def read_rows(
    body: Mapping[str, Any], limits: Limits, purpose: Purpose, schema: Schema | None = None
) -> Dataset:
    """Read a body from `parse_json`. Except in training, `schema` is the model's."""
    if not isinstance(body, dict | Mapping):  # dict first, as it is the quicker test
        raise InvalidDataError(f"The body is {show(body)}. Send an object with features.")
    if purpose == "predict" and schema is not None:
        values = _plain_numbers(body, schema, limits)
        if values is not None:
            return Dataset(schema, Frame(values), None, "json")

    key = _rows_key(body)
    rows = json_values.array(body, key, "rows")
    if not rows:
        raise InvalidDataError(NO_ROWS)
    limits.check("max_rows", len(rows), "rows")
    names = json_values.names(body, "feature_names")
    context = Context(_options(body), limits, purpose, schema)
    labels = None if purpose == "predict" else read_labels(body, len(rows), context)

    if key == "sparse_features":
        columns, matrix = _read_sparse(rows, names, context)
        if schema is not None and not schema.categorical:
            return assemble_matched(matrix, schema, labels, context)
        table = Table("json", list(columns), matrix.tocsc())
    elif schema is not None:
        return assemble_matched(match_rows(rows, names, schema, context), schema, labels, context)
    else:
        table = training_table(rows, names, context)

    for name in context.options.feature_types if schema is None else ():
        if name not in table.positions:
            raise InvalidDataError(
                f"feature_types names {show(name)}, which is not a feature."
                + suggestion(name, table.names)
            )
    return assemble(table, labels, context)


def _plain_numbers(
    body: Mapping[str, Any], schema: Schema, limits: Limits
) -> NDArray[np.float32] | None:
    """The short way for the commonest request: arrays of numbers in the model's own order."""
    rows = body.get("features")
    if type(rows) is not list or not rows or schema.categorical:
        return None
    if "feature_names" in body or "sparse_features" in body or "feature_types" in body:
        return None
    check_dense(limits, len(rows), len(schema.features))
    return pack_numbers(rows, len(schema.features))


def _rows_key(body: Mapping[str, Any]) -> str:
    given = [key for key in ("features", "sparse_features") if body.get(key) is not None]
    if len(given) != 1:
        both = ", not both" if given else ""
        raise InvalidDataError(f"Give the rows as features or as sparse_features{both}.")
    return given[0]


def _options(body: Mapping[str, Any]) -> FileOptions:
    types = body.get("feature_types")
    if types is None:
        return _NO_OPTIONS
    if not isinstance(types, dict):
        raise InvalidDataError(
            f'feature_types must be an object such as {{"zone": "categorical"}}, not {show(types)}.'
        )
    json_values.check_feature_types(types)
    return FileOptions(feature_types=types)


def _read_sparse(
    rows: list[Any], names: list[str] | None, context: Context
) -> tuple[Collection[str], csr_array]:
    places = {name: place for place, name in enumerate(names or ())}
    row_ends: list[int] = []
    columns: list[int] = []
    values: list[float] = []
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InvalidDataError(
                f"Row {index + 1} of sparse_features is {show(row)}. Write it as an object of "
                "feature name to number."
            )
        check_sparse(context.limits, len(rows), len(values) + len(row))
        for name, value in row.items():
            columns.append(places.setdefault(name, len(places)))
            values.append(json_values.number(value, index, name, context.limits))
        row_ends.append(len(values))
    return sparse_matrix(places, row_ends, columns, values, context)
