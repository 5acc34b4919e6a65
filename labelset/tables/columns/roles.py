"""The columns that say how rows are weighed and split."""

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.frame import Dates, Numbers
from labelset.errors import InvalidDataError
from labelset.messages import cell_error, show
from labelset.tables.columns.inference import infer_feature
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.dataset import Feature
from labelset.tables.table import ROW_WEIGHT


def read_weights(reader: ColumnReader) -> Floats | None:
    name = reader.context.options.weight_column or ROW_WEIGHT
    if name not in reader.table.positions:
        return None
    advice = "Give each row a finite weight of at least 0."
    weights = reader.numbers(reader.table.positions[name], advice)
    if name == ROW_WEIGHT:  # a dataset's other rows may have come without one
        weights = np.where(np.isnan(weights), 1.0, weights)
    _refuse(reader, name, ~(np.isfinite(weights) & (weights >= 0)), f"is not a weight. {advice}")
    if not weights.any():
        raise InvalidDataError(f"Every weight in {show(name)} is 0. Give some row more.")
    return weights


def read_groups(reader: ColumnReader) -> Ints | None:
    """A row without a group is a group of its own."""
    name = reader.context.options.group_column
    if not name:
        return None
    numbers: dict[str | int, int] = {}
    cells = enumerate(reader.strings(reader.table.positions[name]))
    return np.array(
        [numbers.setdefault(cell or row, len(numbers)) for row, cell in cells], np.int64
    )


def read_times(reader: ColumnReader) -> Floats | None:
    name = reader.context.options.time_column
    if not name:
        return None
    position, times = reader.table.positions[name], np.full(len(reader.rows), np.nan)
    match infer_feature(reader, position):
        case Feature(type="numeric", reading=None):
            times = reader.numbers(position)
        case Feature(type="numeric" | "date", reading=reading) if reading:
            column = reader.typed(position, reading)
            assert isinstance(column, Dates | Numbers)
            times = column.seconds if isinstance(column, Dates) else column.values
    problem = "is not a time. time_column needs a date or a number in every row."
    _refuse(reader, name, ~np.isfinite(times), problem)
    return times


def _refuse(reader: ColumnReader, name: str, wrong: Bools, problem: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        cell = reader.strings(reader.table.positions[name])[row]
        raise cell_error(int(reader.rows[row]), name, cell, problem)
