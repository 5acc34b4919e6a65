"""Cells that arrive as Python values, from a workbook or JSON, become Arrow arrays."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from types import NoneType

import pyarrow as pa

from labelset.tables.formats.batches import Batch, cell_text
from labelset.tables.table import json_array

BATCH_CELLS = 1 << 18
FEWEST_BATCH_ROWS = 100
MOST_BATCH_ROWS = 2_000
"""A cell may be a long vector."""

_NUMBERS = {int, float}


def batches(rows: Iterable[Sequence[object]], width: int, decimal: str | None) -> Iterator[Batch]:
    remaining = iter(rows)
    size = min(max(FEWEST_BATCH_ROWS, BATCH_CELLS // max(1, width)), MOST_BATCH_ROWS)
    while batch := list(islice(remaining, size)):
        yield [to_array(cells, decimal) for cells in zip(*batch, strict=True)]


def to_array(cells: Sequence[object], decimal: str | None = None) -> pa.Array:
    types = cell_types(cells)
    lists = (cell for cell in cells if isinstance(cell, list))
    values = cell_types(chain.from_iterable(lists)) if types == {list} else types
    if values <= _NUMBERS or values in ({bool}, {str}):
        with suppress(OverflowError, pa.ArrowInvalid):  # as text, long integers keep their digits
            return pa.array(cells)
    if types & {list, dict}:
        return json_array(cells)
    return pa.array([cell_text(cell, decimal) for cell in cells], pa.large_string())


def cell_types(cells: Iterable[object]) -> set[type]:
    return set(map(type, cells)) - {NoneType}
