"""Cells that give every label a value: [0, 1, 1], or {"beach": 0, "night": 1}."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from labelset.errors import InvalidDataError
from labelset.tables.cells.printed import are_values
from labelset.tables.context import Context, check_labels
from labelset.tables.labels.indicators import Mark, Marks, read_indicators
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.structures import Cell
from labelset.tables.spelling import parse_number
from labelset.tables.table import TextColumn

_LETTERED = frozenset({"yes", "no", "y", "n", "t", "f", "?"})


def vector_names(width: int, context: Context) -> tuple[str, ...]:
    return context.schema.labels if context.schema else tuple(map(str, range(width)))


def vector_width(column: TextColumn, cells: Mapping[str, Cell], marks: Marks) -> int:
    """The length of the cells if they are vectors, and not tags such as 0 and 1; else 0.

    Shares, or numbers that keep repeating in a cell, are no ids either. They count as vectors, so
    that their values are refused.
    """
    rows = {word: cell for word, cell in cells.items() if word and cell is not None}
    items = set().union(*rows.values())
    words = {item for item in items if item and marks.stated(item) is None}
    if not rows or not are_values([word for word in words if word.lower() not in _LETTERED]):
        return 0
    others = {word for word in words if marks(word) is None}
    unstated = ([item for item in row if item in words] for row in rows.values())
    repeating = sum(len(set(row)) < len(row) for row in unstated)
    width = len(rows[max(rows, key=column.counts.__getitem__)])
    if ragged := [word for word, row in rows.items() if len(row) != width]:
        if repeating and not others:
            raise column.error(ragged, f"is not a 0/1 vector of {width:,} values, as others are.")
        return 0
    are_shares = all(0 < (parse_number(word, ".") or 0) < 1 for word in others)
    return width if width > 1 and (are_shares or 4 * repeating > len(rows)) else 0


def read_vectors(
    column: TextColumn, distinct: Sequence[Cell], width: int, marks: Marks, context: Context
) -> LabelMatrix:
    """`distinct` holds a cell for each of the column's words, and last one for a missing cell."""
    names = vector_names(width, context)
    if len(names) != width:
        raise InvalidDataError(
            f"The labels are 0/1 vectors of {width:,} values, but the model has {len(names):,}."
        )
    return _read_values(
        column, (cell or [None] * width for cell in distinct), names, marks, context
    )


def read_named_values(
    column: TextColumn, distinct: Sequence[Cell], marks: Marks, context: Context
) -> LabelMatrix:
    """A name that an object leaves out is like an empty cell."""
    names = tuple(dict.fromkeys(name for cell in distinct for name in cell or () if name))

    def values(cell: Cell) -> list[str | None]:
        if isinstance(cell, dict):
            return [cell.get(name, "") for name in names]
        if cell is None or None in cell:
            return [None] * len(names)
        return ["1" if name in cell else "0" for name in names]

    return _read_values(column, map(values, distinct), names, marks, context)


def lists_only_what_is_on(cells: Iterable[Cell], marks: Marks) -> bool:
    """Whether objects such as {"beach": true} are no more than lists of their names."""
    values = {word for cell in cells if isinstance(cell, dict) for word in cell.values()}
    return marks.stated("") is None and all(marks(word) is Mark.ON for word in values)


def _read_values(
    column: TextColumn,
    distinct: Iterable[Iterable[str | None]],
    names: Sequence[str],
    marks: Marks,
    context: Context,
) -> LabelMatrix:
    check_labels(context.limits, len(column.codes), len(names))
    places: dict[str, int] = {}
    items = ("?" if item is None else item for row in distinct for item in row)
    codes = np.fromiter((places.setdefault(item, len(places)) for item in items), np.intp)
    words, by_label = list(places), codes.reshape(-1, len(names)).T
    columns = (TextColumn(column.name, words, "category", c[column.codes]) for c in by_label)
    return read_indicators(names, columns, marks, context)
