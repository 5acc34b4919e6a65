"""The `features` of a JSON body: rows that are arrays, or objects keyed by name."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.data.context import Context, check_dense
from app.data.dataset import Schema
from app.data.features import require_features
from app.data.formats import json_values
from app.data.formats.json_text import check_nesting
from app.data.spelling import FLAGS, parse_number
from app.data.table import Table, Vocabulary
from app.data.text_columns import find_category, is_identifier_name, unseen_warnings
from app.errors import InvalidDataError
from app.limits import Limits
from app.messages import cell_error, count, listing, show

_NOT_PACKABLE = (struct.error, OverflowError, TypeError)


@lru_cache(maxsize=256)
def _row_format(width: int) -> struct.Struct:
    # Without "=", a number too large for float32 would silently become infinity.
    return struct.Struct(f"={width}f")


def pack_numbers(rows: Sequence[Any], width: int) -> NDArray[np.float32] | None:
    """The matrix, if every row is `width` numbers: packing checks length, type and range."""
    try:
        packed = bytearray().join(starmap(_row_format(width).pack, rows))
    except _NOT_PACKABLE:
        return None
    return np.ndarray((len(rows), width), np.float32, packed)


def match_rows(
    rows: list[Any], names: list[str] | None, schema: Schema, context: Context
) -> NDArray[np.float32]:
    """The values of a model's features. Row by row, since most requests hold only one."""
    wanted = list(schema.positions)
    check_dense(context.limits, len(rows), len(wanted))
    if names is not None and not all(isinstance(row, dict) for row in rows):
        require_features(schema, names, "feature_names")
    unseen: dict[str, dict[str, None]] = {}
    encoded = []
    for index, row in enumerate(rows):
        if names is not None and isinstance(row, list):
            row = dict(zip(names, _in_order(row, index, names), strict=True))
        cells = [math.nan if cell is None else cell for cell in _in_order(row, index, wanted)]
        for position in schema.categorical:
            if cells[position] is math.nan:
                continue
            name, categories = wanted[position], schema.features[position].categories
            word = json_values.category(cells[position], index, name, context.limits) or ""
            place = find_category(word, categories or ())
            if place is None:
                unseen.setdefault(name, {})[word] = None
            cells[position] = math.nan if place is None else place
        encoded.append(cells)
    context.warnings.extend(unseen_warnings(unseen))

    values = pack_numbers(encoded, len(wanted))
    if values is None:
        numbers = [_numbers(row, i, wanted, context.limits) for i, row in enumerate(encoded)]
        values = np.array(numbers, dtype=np.float32)
    return values


def _numbers(cells: list[Any], row: int, names: list[str], limits: Limits) -> list[float]:
    return [
        cell if cell is math.nan else json_values.number(cell, row, name, limits)
        for name, cell in zip(names, cells, strict=True)
    ]


def training_table(rows: list[Any], names: list[str] | None, context: Context) -> Table:
    if names is None:
        names = _own_names(rows)
    context.limits.check("max_features", len(names), "features")
    check_dense(context.limits, len(rows), len(names))
    ordered = [_in_order(row, index, names) for index, row in enumerate(rows)]

    as_text = {
        name
        for name in names
        if context.required_type(name) == "categorical" or is_identifier_name(name)
    }
    cells = None if as_text else pack_numbers(ordered, len(names))
    if cells is not None and np.isfinite(cells).all():
        return Table("json", names, cells)

    cells = np.empty((len(rows), len(names)), dtype=np.float32)
    vocabularies = {}
    for position, column in enumerate(zip(*ordered, strict=True)):
        cells[:, position], vocabulary = _read_column(column, names[position], context)
        if vocabulary:
            vocabularies[position] = vocabulary
    return Table("json", names, cells, vocabularies)


def _own_names(rows: list[Any]) -> list[str]:
    if isinstance(rows[0], list):
        return [str(position) for position in range(len(rows[0]))]
    return list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))


def _in_order(row: object, index: int, names: list[str]) -> list[Any]:
    if isinstance(row, list):
        if len(row) != len(names):
            raise InvalidDataError(
                f"Row {index + 1} of features has {count(len(row), 'value')} instead of "
                f"{len(names):,}. Give one for each of {listing(names) or 'the features'}, "
                "with null for a missing value."
            )
        return row
    if isinstance(row, dict):
        try:
            return [row[name] for name in names]
        except KeyError:
            missing = [name for name in names if name not in row]
            raise InvalidDataError(
                f"Row {index + 1} of features lacks {listing(missing)}. Write null for a "
                "missing value, or use sparse_features if absent means 0."
            ) from None
    raise InvalidDataError(
        f"Row {index + 1} of features is {show(row)}. A row is an array or an object: "
        "a single row is written [[1, 2]]."
    )


def _read_column(
    column: Sequence[Any], name: str, context: Context
) -> tuple[Sequence[float], Vocabulary | None]:
    limits, required = context.limits, context.required_type(name)
    strings = {cell for cell in column if isinstance(cell, str)}
    has_words = any(word.lower() not in FLAGS for word in strings)
    categorical = required == "categorical" if required else has_words
    if categorical and not required:
        _refuse_mixture(column, name, limits)
        if all(parse_number(word, ".") is not None for word in strings):
            context.warn(
                f"Feature {show(name)} holds numbers in quotes, which are read as categories."
            )
    if not categorical:
        numbers = [json_values.number(cell, row, name, limits) for row, cell in enumerate(column)]
        if required or not is_identifier_name(name):
            return numbers, None

    words = [json_values.category(cell, row, name, limits) for row, cell in enumerate(column)]
    places: dict[str, int] = {}
    codes = [math.nan if word is None else places.setdefault(word, len(places)) for word in words]
    return codes, Vocabulary(list(places), "category" if categorical else "loose")


def _refuse_mixture(column: Sequence[Any], name: str, limits: Limits) -> None:
    """Blame the rarer of strings and numbers, if a column holds both."""
    strings = [row for row, cell in enumerate(column) if isinstance(cell, str)]
    others = [row for row, cell in enumerate(column) if not isinstance(cell, str | None)]
    if others:
        row = min(strings, others, key=len)[0]
        check_nesting(column[row], limits, depth=3)
        problem = (
            "stands in a column that mixes strings with other values. Correct it, write null, "
            "or make the column categorical (feature_types)."
        )
        raise cell_error(row, name, column[row], problem)
