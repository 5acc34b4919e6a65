"""Cells that arrive as Python values, from a workbook or JSON, become Arrow columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from types import NoneType

import orjson
import pyarrow as pa

from app.data.columns import NESTED, Batch, number_text
from app.data.spelling import as_text

BATCH_CELLS = 1 << 18
FEWEST_BATCH_ROWS = 100


def batches(rows: Iterable[Sequence[object]], width: int, decimal: str | None) -> Iterator[Batch]:
    remaining = iter(rows)
    size = max(FEWEST_BATCH_ROWS, BATCH_CELLS // max(1, width))
    while batch := list(islice(remaining, size)):
        yield _batch(batch, decimal)


def _batch(rows: list[Sequence[object]], decimal: str | None) -> Batch:
    columns = list(zip(*rows, strict=True))
    return Batch(len(rows), lambda position: _column(columns[position], decimal))


def _column(cells: Sequence[object], decimal: str | None) -> pa.Array:
    types = set(map(type, cells)) - {NoneType}
    if types & {list, dict}:
        return pa.array([None if cell is None else orjson.dumps(cell) for cell in cells], NESTED)
    if types <= {int, float} or types == {bool}:
        try:
            return pa.array(cells, pa.float64() if float in types or not types else None)
        except (OverflowError, pa.ArrowInvalid):
            pass  # integers too long for the type: as text they keep their digits
    return pa.array([_text(cell, decimal) for cell in cells], pa.large_string())


def _text(cell: object, decimal: str | None) -> str | None:
    if isinstance(cell, float):
        return number_text(cell, decimal)
    return None if cell is None else as_text(cell)
