"""The rows and options of a JSON body, in which any JSON value may stand anywhere."""

import math
import struct
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Floats32
from core.frame import Frame
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import OUT_OF_RANGE, cell_error, count, listing, show
from labelset.options import FileOptions, reading_options
from labelset.tables.cells import find_category, read_cells, unseen_warning
from labelset.tables.context import NO_ROWS, CellError, Context, check_dense, check_sparse
from labelset.tables.json_text import check_nesting
from labelset.tables.schema import Feature, Schema
from labelset.tables.sparse import sparse_matrix
from labelset.tables.spelling import FLAGS, FLOAT32_OVERFLOW, as_text
from labelset.validation import validate

_OPTIONS = reading_options("any", "labelled")
_OPTION_NAMES, _NO_OPTIONS = frozenset(_OPTIONS.model_fields), FileOptions()


def body_options(body: Mapping[str, Any]) -> FileOptions:
    given = {name: body[name] for name in _OPTION_NAMES & body.keys() if body[name] is not None}
    return FileOptions.of(validate(_OPTIONS, given)) if given else _NO_OPTIONS


@dataclass(slots=True)
class BodyRows:
    rows: Any
    """A list of arrays or objects; or a matrix, from a request that was parsed into one."""
    names: list[str] | None
    are_sparse: bool

    @classmethod
    def of(cls, body: Mapping[str, Any], limits: Limits) -> "BodyRows":
        dense, sparse = body.get("features"), body.get("sparse_features")
        if (dense is None) == (sparse is None):
            both = "" if dense is None else ", not both"
            raise InvalidDataError(f"Give the rows as features or as sparse_features{both}.")
        key = "sparse_features" if dense is None else "features"
        rows = dense if isinstance(dense, np.ndarray) else json_list(body, key, "rows")
        if not len(rows):
            raise InvalidDataError(NO_ROWS)
        limits.check("max_rows", len(rows), "rows")
        return cls(rows, json_names(body, "feature_names"), dense is None)

    def ordered(self, wanted: list[str]) -> list[list[Any]]:
        """The cells of each row for `wanted`, which `names` must cover if any row is an array."""
        rows = self.rows.tolist() if isinstance(self.rows, np.ndarray) else self.rows
        names = wanted if self.names is None else self.names
        ordered = []
        for index, row in enumerate(rows):
            if isinstance(row, list):
                if len(row) != len(names):
                    raise wrong_length(index, len(row), names)
                if names != wanted:
                    row = dict(zip(names, row, strict=True))
            ordered.append(row if isinstance(row, list) else _by_name(row, index, wanted))
        return ordered

    def sparse(self, context: Context) -> tuple[Collection[str], csr_array]:
        places = {name: place for place, name in enumerate(self.names or ())}
        row_ends: list[int] = []
        columns: list[int] = []
        values: list[float] = []
        for index, row in enumerate(self.rows):
            if not isinstance(row, dict):
                raise InvalidDataError(
                    f"Row {index + 1} of sparse_features is {show(row)}. Write it as an object of "
                    "feature name to number."
                )
            check_sparse(context.limits, len(self.rows), len(values) + len(row))
            for name, value in row.items():
                columns.append(places.setdefault(name, len(places)))
                values.append(json_number(value, index, name, context.limits))
            row_ends.append(len(values))
        return sparse_matrix(places, row_ends, columns, values, context)

    def require_features(self, context: Context) -> None:
        """Objects are checked one by one, but arrays rely on `names`."""
        has_arrays = self.names is not None and not all(isinstance(r, dict) for r in self.rows)
        if context.schema and has_arrays:
            context.schema.require_features(self.names or (), "feature_names")


def wrong_length(index: int, length: int, names: list[str]) -> InvalidDataError:
    return InvalidDataError(
        f"Row {index + 1} of features has {count(length, 'value')} instead of {len(names):,}. "
        f"Give one for each of {listing(names) or 'the features'}, with null for a missing value."
    )


def _by_name(row: object, index: int, names: list[str]) -> list[Any]:
    if not isinstance(row, dict):
        raise InvalidDataError(
            f"Row {index + 1} of features is {show(row)}. A row is an array or an object: "
            "a single row is written [[1, 2]]."
        )
    try:
        return [row[name] for name in names]
    except KeyError:
        missing = [name for name in names if name not in row]
        raise InvalidDataError(
            f"Row {index + 1} of features lacks {listing(missing)}. Write null for a "
            "missing value, or use sparse_features if absent means 0."
        ) from None


# Rows to predict go straight to a frame: most requests hold one, and a table would cost more.


def dense_frame(rows: BodyRows, schema: Schema, context: Context) -> Frame:
    check_dense(context.limits, len(rows.rows), len(schema.features))
    rows.require_features(context)
    if isinstance(rows.rows, np.ndarray) and schema.is_plain:
        return Frame(_chosen_columns(rows.rows, rows.names or schema.names, schema))
    ordered = rows.ordered(schema.names)
    if schema.is_plain:
        return Frame(_pack(ordered, schema.names, context.limits))

    ordered, typed = [row.copy() for row in ordered], {}
    for position in schema.categorical:
        _code_categories(ordered, position, schema.features[position], context)
    for position, reading in schema.typed.items():
        name, cells = schema.names[position], [row[position] for row in ordered]
        try:
            typed[position] = read_cells(name, reading, cells, context)
        except CellError as error:
            check_nesting(cells[error.index], context.limits, depth=3)
            raise cell_error(error.index, name, cells[error.index], error.problem) from None
        for row in ordered:
            row[position] = 0
    return Frame(_pack(ordered, schema.names, context.limits), typed)


def _code_categories(
    rows: list[list[Any]], position: int, feature: Feature, context: Context
) -> None:
    unseen: dict[str, None] = {}
    for index, row in enumerate(rows):
        word = json_category(row[position], index, feature.name, context.limits)
        place = None if word is None else find_category(word, feature.categories or ())
        if word is not None and place is None:
            unseen[word] = None
        row[position] = math.nan if place is None else place
    if unseen:
        context.warn(unseen_warning(feature.name, unseen))


def _pack(rows: list[list[Any]], names: list[str], limits: Limits) -> Floats32:
    """Packing checks type and range in C. Only a row that it refuses is read cell by cell."""
    # Without "=", a number too large for float32 would silently become infinity.
    pack, packed = struct.Struct(f"={len(names)}f").pack, bytearray()
    for index, row in enumerate(rows):
        try:
            packed += pack(*row)
        except (struct.error, OverflowError, TypeError):
            cells = zip(names, row, strict=True)
            packed += pack(*(json_number(cell, index, name, limits) for name, cell in cells))
    return np.ndarray((len(rows), len(names)), np.float32, packed)


def _chosen_columns(matrix: np.ndarray, names: list[str], schema: Schema) -> Floats32:
    if matrix.shape[1] != len(names):
        raise wrong_length(0, matrix.shape[1], names)
    if names != schema.names:
        places = {name: place for place, name in enumerate(names)}
        matrix = matrix[:, [places[name] for name in schema.names]]
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(matrix, np.float32)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0].tolist()
        raise cell_error(row, schema.names[column], float(matrix[row, column]), OUT_OF_RANGE)
    return values


# Single values


def json_list(body: Mapping[str, Any], key: str, of: str) -> list[Any]:
    value = body[key]
    if not isinstance(value, list):
        raise InvalidDataError(f"{key} must be an array of {of}, not {show(value)}.")
    return value


def json_names(body: Mapping[str, Any], key: str) -> list[str] | None:
    if body.get(key) is None:
        return None
    given = json_list(body, key, "names")
    if wrong := [name for name in given if not isinstance(name, str)]:
        raise InvalidDataError(f"{key} must hold only strings, not {show(wrong[0])}.")
    if len(set(given)) < len(given):
        repeated = [name for name, times in Counter(given).items() if times > 1]
        raise InvalidDataError(f"{key} repeats {listing(repeated)}. Give each name once.")
    return given


def json_number(value: object, row: int, name: str, limits: Limits) -> float:
    if value is None:
        return math.nan
    if isinstance(value, int | float):
        if abs(value) >= FLOAT32_OVERFLOW:
            raise cell_error(row, name, value, OUT_OF_RANGE)
        return float(value)
    if isinstance(value, str):
        if value.lower() in FLAGS:
            return FLAGS[value.lower()]
        problem = (
            "is a string, but the feature is numeric. Write a number without quotes, or null; "
            "or train with `feature_types=categorical` for the feature."
        )
        raise cell_error(row, name, value, problem)
    raise _not_a_value(value, row, name, limits)


def json_category(value: object, row: int, name: str, limits: Limits) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return None if math.isnan(json_number(value, row, name, limits)) else as_text(value)
    raise _not_a_value(value, row, name, limits)


def _not_a_value(value: object, row: int, name: str, limits: Limits) -> InvalidDataError:
    check_nesting(value, limits, depth=3)
    problem = (
        "is not a value. Use a number, boolean, string or null; or, in every row of a "
        "list or a vector, a flat array."
    )
    return cell_error(row, name, value, problem)
