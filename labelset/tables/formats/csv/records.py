"""CSV text becomes columns, by Arrow's parser."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from labelset.errors import InvalidDataError
from labelset.messages import cause, count, show
from labelset.tables.context import THREADS, Context
from labelset.tables.formats.batches import Batch, is_string
from labelset.tables.formats.csv.dialect import Dialect
from labelset.tables.formats.csv.number_types import NumberTypes
from labelset.tables.formats.header import is_repeated_header

# Arrow is quickest on pieces that fit a processor's cache, but each column of each has a cost.
PIECE_BYTES = 1 << 19
PIECE_BYTES_PER_COLUMN = 2_000


def parse_records(
    texts: Iterable[bytes], dialect: Dialect, numbers: NumberTypes | None, context: Context
) -> Iterator[Batch]:
    """Each text holds whole records. Blank rows and repeats of the header are dropped.

    A text whose cells do not fit `numbers` is read as strings, which takes half as long again.
    """
    rows = 0
    for text, table in _ahead(partial(_typed, dialect=dialect, numbers=numbers), texts):
        if table is None:
            table = _strings(text, dialect, rows)
            if context.options.header:
                table = _without(table, _headers(table, dialect.cells, context))
        table = _without(table, _blank_rows(table))
        _refuse_surplus(table, dialect, rows)
        rows += len(table)
        if len(table):
            yield [column.chunk(0) for column in table.combine_chunks().columns]


def _ahead(
    parse: Callable[[bytes], pa.Table | None], texts: Iterable[bytes]
) -> Iterator[tuple[bytes, pa.Table | None]]:
    """Each text with its table, in order. Executor.map would take in the whole file at once."""
    pending: deque[tuple[bytes, Future[pa.Table | None]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for text in texts:
            pending.append((text, pool.submit(parse, text)))
            if len(pending) > THREADS:
                text, future = pending.popleft()
                yield text, future.result()
        yield from ((text, future.result()) for text, future in pending)


def _typed(text: bytes, dialect: Dialect, numbers: NumberTypes | None) -> pa.Table | None:
    if numbers is None:
        return None
    has_quotes = b'"' in text
    piece = max(PIECE_BYTES, PIECE_BYTES_PER_COLUMN * dialect.width)
    reading = pa.csv.ReadOptions(use_threads=False, block_size=piece, column_names=_keys(dialect))
    parsing = pa.csv.ParseOptions(
        delimiter=dialect.delimiter, quote_char=has_quotes and '"', newlines_in_values=has_quotes
    )
    conversion = _conversion(dialect, numbers.types)
    conversion.null_values, conversion.decimal_point = numbers.gaps, numbers.decimal
    with suppress(pa.ArrowInvalid):
        return pa.csv.read_csv(pa.BufferReader(text), reading, parsing, conversion).combine_chunks()
    return None


def _strings(text: bytes, dialect: Dialect, rows_before: int) -> pa.Table:
    delimiter, ragged, blank_lines = dialect.delimiter, list[str](), 0

    def judge(row: pa.csv.InvalidRow) -> Literal["skip", "error"]:
        nonlocal blank_lines
        if not row.text.replace(delimiter, "").strip():
            blank_lines += 1
            return "skip"
        ragged.append(
            f"Row {rows_before + row.number - blank_lines:,}, {show(row.text)}, has "
            f"{count(row.actual_columns, 'cell')} instead of {row.expected_columns:,}. Give each "
            f"row a cell for each column, quote cells that hold {show(delimiter)}, "
            "or set delimiter."
        )
        return "error"

    # Arrow numbers the rows only in a single thread.
    reading = pa.csv.ReadOptions(
        use_threads=False, block_size=len(text) + 1, column_names=_keys(dialect)
    )
    parsing = pa.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=judge
    )
    try:
        return pa.csv.read_csv(pa.BufferReader(text), reading, parsing, _conversion(dialect, {}))
    except pa.ArrowInvalid as error:
        problem = f"The file cannot be read as CSV ({cause(error)}). Export it again."
        raise InvalidDataError(ragged[0] if ragged else problem) from None


def _keys(dialect: Dialect) -> list[str]:
    return list(map(str, range(dialect.width)))


def _conversion(dialect: Dialect, types: Mapping[int, pa.DataType]) -> pa.csv.ConvertOptions:
    by_key = {key: types.get(int(key), pa.large_string()) for key in _keys(dialect)}
    return pa.csv.ConvertOptions(check_utf8=False, column_types=by_key)


def _without(table: pa.Table, rows: list[int]) -> pa.Table:
    return table.take(np.delete(np.arange(len(table)), rows)) if rows else table


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return (
        pc.equal(pc.utf8_trim_whitespace(cells), "") if is_string(cells.type) else cells.is_null()
    )


def _blank_rows(table: pa.Table) -> list[int]:
    blank = pa.scalar(True)
    for cells in table.itercolumns():
        blank = pc.and_(blank, _is_blank(cells))
        if not pc.any(blank).as_py():
            return []
    return list(pc.indices_nonzero(blank).to_pylist())


def _headers(table: pa.Table, header: list[str], context: Context) -> list[int]:
    names = pa.array([name.strip() for name in header], pa.large_string())
    suspect = pa.scalar(True)
    # A joined file may bring its byte-order mark, which hides the quotes of its first cell.
    for cells in table.columns[: min(len(header), 2)]:
        suspect = pc.and_(suspect, pc.is_in(pc.utf8_trim(cells, '\ufeff" '), names))
    rows = np.flatnonzero(suspect.to_numpy())
    candidates = zip(rows.tolist(), table.take(rows).to_pylist(), strict=True) if len(rows) else ()
    return [row for row, cells in candidates if is_repeated_header(cells.values(), header, context)]


def _refuse_surplus(table: pa.Table, dialect: Dialect, rows_before: int) -> None:
    """Rows may end in a delimiter that the header lacks, but nothing may follow it."""
    for cells in map(table.column, range(len(dialect.cells), table.num_columns)):
        if (row := pc.index(_is_blank(cells), False).as_py()) >= 0:
            raise InvalidDataError(
                f"Row {rows_before + row + 1:,} has a cell past the last column, "
                f"{show(cells[row].as_py())}. Quote cells that hold {show(dialect.delimiter)}."
            )
