"""Whole CSV records become columns, by way of Arrow's parser."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.data.columns import Batch
from app.data.formats.csv_dialect import Dialect
from app.data.header import Treatment
from app.data.spelling import MISSING_NUMBER
from app.errors import InvalidDataError
from app.messages import cause, count, show

SAMPLE_ROWS = 20
WIDE = 500
CACHE_BYTES = 1 << 19
"""Arrow is faster on pieces that fit a processor's cache, if rows have fewer than WIDE cells."""

_ALL_GAPS = {spell(gap) for gap in MISSING_NUMBER for spell in (str.lower, str.upper, str.title)}
_PLAIN_NUMBER = re.compile(r" *[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)? *")

Verdict = Literal["skip", "error"]


class CellParser:
    def __init__(self, dialect: Dialect, plan: Sequence[Treatment], decimal: str | None) -> None:
        self._delimiter = dialect.delimiter
        self._keys = list(map(str, range(len(plan))))
        self._past_header = range(len(dialect.cells), len(plan))
        samples = list(zip_longest(*dialect.sample[:SAMPLE_ROWS], fillvalue=""))
        gaps = {cell for cells in samples for cell in cells if cell.lower() in MISSING_NUMBER}
        self._numeric = [
            position
            for position, (treatment, cells) in enumerate(zip(plan, samples, strict=False))
            if treatment == "infer" and all(c in gaps or _PLAIN_NUMBER.fullmatch(c) for c in cells)
        ]
        texts = dict.fromkeys(self._keys, pa.string())
        self._as_text = pa.csv.ConvertOptions(check_utf8=False, column_types=texts)
        types = texts | {self._keys[position]: pa.float32() for position in self._numeric}
        # Each spelling of a gap slows every cell, so those that were seen are tried first.
        self._as_typed = [
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=sorted(spellings),
                decimal_point=decimal or ".",
            )
            for spellings in (gaps | {""}, gaps | _ALL_GAPS)
        ]

    def quickly(self, records: bytes) -> Batch | None:
        """Parse numbers straight away. None if anything is unusual, be it right or wrong."""
        for conversion in self._as_typed if self._numeric else ():
            with suppress(pa.ArrowInvalid):
                cells = self._parse(records, conversion)
                break
        else:
            return None
        numbers = cells.select(self._numeric).to_tensor(null_to_nan=True, row_major=False)
        columns = numbers.to_numpy().T
        if np.isinf(columns).any() or _blank_rows(cells) is not None:
            return None
        converted = dict(zip(self._numeric, columns, strict=True))
        as_text = cache(lambda: self._parse(records, self._as_text))

        def column(position: int) -> pa.Array:
            return (as_text() if position in converted else cells).column(position)

        return Batch(cells.num_rows, column, converted)

    def carefully(self, records: bytes, rows_before: int) -> Batch:
        """Keep every cell as text, drop blank rows, and explain a row of the wrong length."""
        ragged: list[str] = []
        blank_lines = 0

        def judge(row: pa.csv.InvalidRow) -> Verdict:
            nonlocal blank_lines
            if not row.text.replace(self._delimiter, "").strip():
                blank_lines += 1
                return "skip"
            ragged.append(
                f"Row {rows_before + row.number - blank_lines:,}, {show(row.text)}, has "
                f"{count(row.actual_columns, 'cell')} instead of {row.expected_columns:,}. Give "
                f"each row a cell for each column, quote cells that hold {show(self._delimiter)}, "
                "or set delimiter."
            )
            return "error"

        try:
            cells = self._parse(records, self._as_text, judge)
        except pa.ArrowInvalid as error:
            problem = f"The file cannot be read as CSV ({cause(error)}). Export it again."
            raise InvalidDataError(ragged[0] if ragged else problem) from None
        if (blank := _blank_rows(cells)) is not None:
            cells = cells.filter(pc.invert(blank))
        return Batch(cells.num_rows, cells.column)

    def refuse_surplus(self, batch: Batch, rows_before: int) -> None:
        """Rows may end in a delimiter that the header lacks, but nothing may follow it."""
        for cells in map(batch.column, self._past_header):
            row = pc.index(pc.not_equal(pc.utf8_trim_whitespace(cells), ""), True).as_py()
            if row >= 0:
                raise InvalidDataError(
                    f"Row {rows_before + row + 1:,} has a cell past the last column, "
                    f"{show(cells[row].as_py())}. Quote cells that hold {show(self._delimiter)}."
                )

    def _parse(
        self,
        records: bytes,
        conversion: pa.csv.ConvertOptions,
        judge: Callable[[pa.csv.InvalidRow], Verdict] | None = None,
    ) -> pa.RecordBatch:
        has_quotes = b'"' in records
        in_pieces = conversion is not self._as_text and not has_quotes and len(self._keys) < WIDE
        table = pa.csv.read_csv(
            pa.BufferReader(records),
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=CACHE_BYTES if in_pieces else len(records) + 1,
                column_names=self._keys,
            ),
            pa.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                invalid_row_handler=judge,
            ),
            conversion,
        )
        batches = table.combine_chunks().to_batches()
        return batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)


def _blank_rows(cells: pa.RecordBatch) -> pa.BooleanArray | None:
    blank = pa.scalar(True)
    for column in map(cells.column, range(cells.num_columns)):
        is_text = column.type == pa.string()
        empty = pc.equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_null()
        blank = pc.and_(blank, empty)
        if not blank.true_count:
            return None
    return blank
