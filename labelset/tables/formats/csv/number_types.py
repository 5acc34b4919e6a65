"""The columns that Arrow may parse straight to numbers, told from the first rows."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import pyarrow as pa

from labelset.tables.columns.plan import Treatment
from labelset.tables.spelling import MISSING_NUMBER, may_blur

SAMPLE_ROWS = 50


class NumberTypes(NamedTuple):
    types: dict[int, pa.DataType]
    gaps: list[str]
    """Only the spellings that were seen, as each one slows every cell."""
    decimal: str


def find_number_types(
    rows: Sequence[Sequence[str]], plan: Sequence[Treatment], decimal: str | None
) -> NumberTypes | None:
    """Single precision halves a table's memory, and is all that most features keep anyway."""
    types, gaps = {}, {""}
    columns = zip_longest(*rows[:SAMPLE_ROWS], fillvalue="")
    for position, (treatment, cells) in enumerate(zip(plan, columns, strict=False)):
        missing = {cell for cell in cells if cell.lower() in MISSING_NUMBER}
        numbers = _numbers(set(cells) - missing, decimal)
        if numbers and treatment not in ("skip", "text"):
            is_precise = treatment == "precise" or may_blur(min(numbers), max(numbers))
            types[position] = pa.float64() if is_precise else pa.float32()
            gaps |= missing
    if len(gaps) > 1:  # in a label's column, ? and a blank differ
        types = {position: kind for position, kind in types.items() if plan[position] != "label"}
    return NumberTypes(types, sorted(gaps), decimal or ".") if types else None


def _numbers(cells: set[str], decimal: str | None) -> list[float]:
    try:
        numbers = [float(cell.replace(decimal or ".", ".")) for cell in cells]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
