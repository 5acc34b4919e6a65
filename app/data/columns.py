"""Batches of Arrow columns become a table: numbers where all cells are, else coded text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.data.context import Context, check_dense, check_words
from app.data.header import treatments
from app.data.spelling import FLOAT32_OVERFLOW, MISSING_NUMBER, as_text, is_ambiguous
from app.data.table import Table, Vocabulary
from app.limits import Limits

NESTED = pa.large_binary()
"""The type of a column of lists or objects, each given as JSON."""

_GAPS = pa.array(sorted(MISSING_NUMBER))


@dataclass(frozen=True)
class Batch:
    rows: int
    column: Callable[[int], pa.Array]
    """Numbers, strings or NESTED. A function, as some columns are never asked for."""
    numbers: Mapping[int, NDArray[np.float32]] = field(default_factory=dict)
    """The columns that the source has already converted."""


def build_table(
    format: str,
    names: Sequence[str],
    batches: Callable[[], Iterable[Batch]],
    context: Context,
    decimal: str | None = None,
    expected_rows: int = 0,
) -> Table:
    """`batches` is called again if a column proves to be text only after its first batch."""
    plan = treatments(names, context)
    used = [position for position, treatment in enumerate(plan) if treatment != "skip"]
    coder = _Coder(context.limits, decimal, verbatim={p for p in used if plan[p] == "text"})
    texts, late = set(coder.verbatim), []
    # Room that is never written costs no memory, while growing costs a copy.
    cells, rows = np.empty((expected_rows, len(names)), np.float32), 0
    for batch in batches():
        check_dense(context.limits, rows + batch.rows, len(names))
        block = np.full((len(names), batch.rows), np.nan, dtype=np.float32)
        for position in used:
            if position in batch.numbers and position not in texts:
                block[position] = batch.numbers[position]
                continue
            column = batch.column(position)
            if position not in texts:
                if (numbers := _numbers(column, decimal)) is not None:
                    block[position] = numbers
                    continue
                texts.add(position)
                if rows:
                    late.append(position)
            block[position] = coder.encode(position, column)
        cells = _with_room(cells, rows, batch.rows)
        cells[rows : rows + batch.rows] = block.T
        rows += batch.rows

    cells, start = cells[:rows], 0
    for batch in batches() if late else ():
        for position in late:
            cells[start : start + batch.rows, position] = coder.encode(
                position, batch.column(position)
            )
        start += batch.rows
    return Table(format, names, cells, coder.vocabularies(), decimal)


def plain_numbers(column: pa.Array) -> NDArray[np.float64] | None:
    """The column's numbers, with NaN for null, if all are written plainly and fit a float32."""
    try:
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if (np.abs(numbers) >= FLOAT32_OVERFLOW).any() else np.asarray(numbers)


def number_text(number: float, decimal: str | None) -> str:
    """A typed number among numbers written as text, so spelled that it cannot be misread."""
    text = as_text(number).replace(".", decimal or ".")
    return text + "0" if is_ambiguous(text) else text


def _with_room(cells: NDArray[np.float32], filled: int, more: int) -> NDArray[np.float32]:
    if filled + more <= len(cells):
        return cells
    larger = np.empty((2 * filled + more, cells.shape[1]), np.float32)
    larger[:filled] = cells[:filled]
    return larger


def _numbers(column: pa.Array, decimal: str | None) -> NDArray[np.float64] | None:
    if column.type == NESTED:
        return None
    if not _is_text(column):
        return plain_numbers(column)
    if decimal == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    column = pc.utf8_trim_whitespace(column)
    is_gap = pc.is_in(pc.ascii_lower(column), _GAPS)
    return plain_numbers(pc.if_else(is_gap, None, column))


def _is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string())


class _Coder:
    """Numbers the distinct texts of each column, across batches."""

    def __init__(self, limits: Limits, decimal: str | None, verbatim: set[int]) -> None:
        self.verbatim = verbatim
        self._limits = limits
        self._decimal = decimal
        self._places: dict[int, dict[str, int]] = {}
        self._nested: set[int] = set()
        self._words = self._letters = 0

    def encode(self, position: int, column: pa.Array) -> NDArray[np.float32]:
        if column.type == NESTED:
            self._nested.add(position)
        is_float = pa.types.is_floating(column.type)
        coded = (column if is_float else column.cast(pa.large_string())).dictionary_encode()
        if is_float and position not in self.verbatim:
            words = [number_text(number, self._decimal) for number in coded.dictionary.to_pylist()]
        else:
            words = coded.dictionary.cast(pa.large_string()).to_numpy(zero_copy_only=False).tolist()
        if column.type == pa.float64() and position in self.verbatim:
            words = [as_text(float(word)) for word in words]  # Arrow writes 1e+10 for a long id

        places = self._places.setdefault(position, {})
        new = dict.fromkeys(filterfalse(places.__contains__, words))
        self._words += len(new)
        self._letters += sum(map(len, new))
        check_words(self._limits, self._words, self._letters)
        places.update(zip(new, count(len(places)), strict=False))
        codes = np.array([*map(places.__getitem__, words), np.nan], dtype=np.float32)
        return codes[np.asarray(coded.indices.fill_null(-1), dtype=np.intp)]

    def vocabularies(self) -> dict[int, Vocabulary]:
        return {
            position: Vocabulary(list(places), "nested" if position in self._nested else "loose")
            for position, places in self._places.items()
        }
