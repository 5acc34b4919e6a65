"""CSV text becomes columns of strings, by Arrow's parser."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.data.context import Context
from app.data.formats.batches import Batch
from app.data.formats.csv.dialect import Dialect
from app.data.formats.header import is_repeated_header
from app.errors import InvalidDataError
from app.messages import cause, count, show


def parse_records(texts: Iterable[bytes], dialect: Dialect, context: Context) -> Iterator[Batch]:
    """Each text holds whole records. Blank rows and repeats of the header are dropped."""
    keys = list(map(str, range(dialect.width)))
    conversion = pa.csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(keys, pa.large_string()),
        null_values=[""],
        strings_can_be_null=True,
    )
    rows = 0
    for text in texts:
        for batch in _parse(text, keys, conversion, dialect.delimiter, rows).to_batches():
            batch = _without(batch, _blank_rows(batch))
            if context.options.header:
                batch = _without(batch, _headers(batch, dialect.cells, context))
            _refuse_surplus(batch, dialect, rows)
            rows += len(batch)
            yield batch.columns


def _parse(
    text: bytes, keys: list[str], conversion: pa.csv.ConvertOptions, delimiter: str, rows: int
) -> pa.Table:
    ragged: list[str] = []
    blank_lines = 0

    def judge(row: pa.csv.InvalidRow) -> Literal["skip", "error"]:
        nonlocal blank_lines
        if not row.text.replace(delimiter, "").strip():
            blank_lines += 1
            return "skip"
        ragged.append(
            f"Row {rows + row.number - blank_lines:,}, {show(row.text)}, has "
            f"{count(row.actual_columns, 'cell')} instead of {row.expected_columns:,}. Give each "
            f"row a cell for each column, quote cells that hold {show(delimiter)}, "
            "or set delimiter."
        )
        return "error"

    # Arrow numbers the rows only in a single thread.
    reading = pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=keys)
    parsing = pa.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=judge
    )
    try:
        return pa.csv.read_csv(pa.BufferReader(text), reading, parsing, conversion)
    except pa.ArrowInvalid as error:
        problem = f"The file cannot be read as CSV ({cause(error)}). Export it again."
        raise InvalidDataError(ragged[0] if ragged else problem) from None


def _without(batch: pa.RecordBatch, rows: list[int]) -> pa.RecordBatch:
    return batch.take(np.delete(np.arange(len(batch)), rows)) if rows else batch


def _is_blank(cells: pa.Array) -> pa.BooleanArray:
    return pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)


def _blank_rows(batch: pa.RecordBatch) -> list[int]:
    blank = pa.scalar(True)
    for cells in map(batch.column, range(batch.num_columns)):
        blank = pc.and_(blank, _is_blank(cells))
        if not blank.true_count:
            return []
    return list(pc.indices_nonzero(blank).to_pylist())


def _headers(batch: pa.RecordBatch, header: list[str], context: Context) -> list[int]:
    names = pa.array([name.strip() for name in header], pa.large_string())
    suspect = pa.scalar(True)
    # A joined file may bring its byte-order mark, which hides the quotes of its first cell.
    for cells in map(batch.column, range(min(len(header), batch.num_columns, 2))):
        suspect = pc.and_(suspect, pc.is_in(pc.utf8_trim(cells, '\ufeff" ').fill_null(""), names))
    rows = pc.indices_nonzero(suspect)
    candidates = zip(rows.to_pylist(), batch.take(rows).to_pylist(), strict=True)
    return [row for row, cells in candidates if is_repeated_header(cells.values(), header, context)]


def _refuse_surplus(batch: pa.RecordBatch, dialect: Dialect, rows_before: int) -> None:
    """Rows may end in a delimiter that the header lacks, but nothing may follow it."""
    for cells in map(batch.column, range(len(dialect.cells), batch.num_columns)):
        if (row := pc.index(_is_blank(cells), False).as_py()) >= 0:
            raise InvalidDataError(
                f"Row {rows_before + row + 1:,} has a cell past the last column, "
                f"{show(cells[row].as_py())}. Quote cells that hold {show(dialect.delimiter)}."
            )
