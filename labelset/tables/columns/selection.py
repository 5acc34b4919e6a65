"""Which columns of a table become features, and which of those are suspect."""

from collections.abc import Collection, Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from core.arrays import Floats32, Matrix
from labelset.errors import InvalidDataError
from labelset.messages import MOST_NAMED, and_more, listing, show
from labelset.tables.columns.inference import NESTED, ROW_COUNTER, infer_feature
from labelset.tables.columns.plan import UNNAMED, bookkeeping_columns, output_columns
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.schema import Feature, LeftOut, Schema
from labelset.tables.table import ROW_WEIGHT

_TO_FLATTEN = "To use its parts, give each a column of its own."
_TO_KEEP = "To keep a column, give its type, as with `feature_types=categorical`."
_BOOKKEEPING = "it is a labelling tool's bookkeeping"
_OUTPUT = "it is a column of labelset's own predictions"


def select_features(
    reader: ColumnReader, label_columns: Collection[str]
) -> tuple[list[Feature], list[LeftOut]]:
    table, context = reader.table, reader.context
    options = context.options
    roles = options.role_columns.items()
    asked = {name: f"it is the {option}" for option, name in roles if option != "time_column"}
    asked |= dict.fromkeys(options.ignore_columns, "it is named in ignore_columns")
    records = dict.fromkeys(bookkeeping_columns(table.arrow.column_names), _BOOKKEEPING)
    records |= dict.fromkeys(output_columns(table.arrow.column_names), _OUTPUT)
    reasons = {name: why for name, why in records.items() if name not in options.feature_types}
    reasons |= asked
    unused = {*label_columns, ROW_WEIGHT}

    columns: list[Feature | LeftOut] = []
    for position, name in enumerate(table.names):
        if name in unused or (name.startswith(UNNAMED) and not any(reader.text(position).counts)):
            continue
        if name in reasons:
            columns.append(LeftOut(name, reasons[name]))
        elif position in table.arrays or name in options.feature_types:
            columns.append(infer_feature(reader, position))
        else:
            columns.append(Feature(name))  # sparse numbers, of which there may be a million

    features = [column for column in columns if isinstance(column, Feature)]
    left_out = [column for column in columns if isinstance(column, LeftOut)]
    if not features:  # with nothing else to learn from, a counter is what the user meant
        features = [Feature(column.column) for column in left_out if column.reason == ROW_COUNTER]
        left_out = [column for column in left_out if column.reason != ROW_COUNTER]
    for reason in dict.fromkeys(c.reason for c in left_out if c.column not in asked):
        names = [column.column for column in left_out if column.reason == reason]
        advice = _TO_FLATTEN if reason == NESTED else _TO_KEEP
        context.warn(f"Left out, as {reason}: {listing(names)}. {advice}")
    if not features:
        names = [column.column for column in left_out]
        advice = _TO_FLATTEN if all(c.reason == NESTED for c in left_out) else _TO_KEEP
        raise InvalidDataError(
            "There is no feature to learn from. Add a column besides the labels."
            + (f" Left out: {listing(names)}. {advice}" if names else "")
        )
    context.limits.check("max_features", len(features), "features")
    return features, left_out


BLOCK_CELLS = 1 << 16
_FIRST_ROWS = 1_000
"""Columns that vary and differ in the first rows need no further look."""


def feature_warnings(schema: Schema, values: Matrix) -> Iterator[str]:
    fingerprints, constant = _fingerprints(values)
    in_matrix = np.isin(np.arange(len(constant)), list(schema.typed), invert=True)
    if names := list(compress(schema.names, constant & in_matrix)):
        yield f"Constant features: {listing(names)}."
    if twins := _duplicates(schema.names, fingerprints, ~constant):
        yield f"Duplicate features: {twins}."


def _fingerprints(matrix: Matrix) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """A 64-bit hash of each column, from one pass in row order, and whether it is constant.

    The hash is a randomly weighted sum, so a constant column's follows from its first cell.
    """
    rows, columns = matrix.shape
    if rows > _FIRST_ROWS:
        sums, constant = _fingerprints(matrix[:_FIRST_ROWS])
        if not constant.any() and len(np.unique(sums)) == columns:
            return sums, constant
    random = np.random.default_rng(0)
    weights: NDArray[np.uint64] = random.integers(1 << 64, size=(rows,), dtype=np.uint64)
    sums = np.zeros(columns, dtype=np.uint64)
    if isinstance(matrix, np.ndarray):
        first_row = _bits(matrix[0])
        step = max(1, BLOCK_CELLS // columns)
        for start in range(0, rows, step):
            block = slice(start, start + step)
            sums += np.einsum("r,rc->c", weights[block], _bits(matrix[block]))
    else:
        first_row = _bits(matrix[:1].toarray()[0])
        terms = np.repeat(weights, np.diff(matrix.indptr)) * _bits(matrix.data)
        np.add.at(sums, matrix.indices, terms)
    return sums, sums == first_row * weights.sum()


def _bits(values: Floats32) -> NDArray[np.uint64]:
    bits = np.add(values, 0, dtype=np.float32).view(np.uint32)  # the sum turns -0 into 0
    # Round numbers end in many zero bits, which would weaken the hash.
    return (bits ^ (bits >> 23)).astype(np.uint64)


def _duplicates(
    names: list[str], fingerprints: NDArray[np.uint64], eligible: NDArray[np.bool_]
) -> str:
    first: dict[int, str] = {}
    pairs = [
        (name, first[fingerprint])
        for name, fingerprint in compress(zip(names, fingerprints.tolist(), strict=True), eligible)
        if first.setdefault(fingerprint, name) != name
    ]
    named = (f"{show(copy)} repeats {show(original)}" for copy, original in pairs[:MOST_NAMED])
    return ", ".join(named) + and_more(len(pairs))
