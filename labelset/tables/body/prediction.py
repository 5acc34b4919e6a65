"""Rows to predict go straight to a frame: most requests hold one, and a table would cost more."""

import math
import struct
from typing import Any

import numpy as np

from core.arrays import Floats32
from core.frame import Frame
from labelset.limits import Limits
from labelset.messages import OUT_OF_RANGE, cell_error
from labelset.tables.body.rows import Rows, wrong_length
from labelset.tables.cells.categories import find_category, unseen_warning
from labelset.tables.cells.errors import CellError
from labelset.tables.cells.typed import read_cells
from labelset.tables.context import Context, check_dense
from labelset.tables.dataset import Feature, Schema
from labelset.tables.json import values as json_values
from labelset.tables.json.text import check_nesting


def dense_frame(rows: Rows, schema: Schema, context: Context) -> Frame:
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
        word = json_values.category(row[position], index, feature.name, context.limits)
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
            packed += pack(*(json_values.number(cell, index, name, limits) for name, cell in cells))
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
