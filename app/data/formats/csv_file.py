"""CSV and TSV."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from app.data.columns import Batch, build_table
from app.data.context import Context
from app.data.dataset import Dataset
from app.data.formats.csv_cells import CellParser
from app.data.formats.csv_dialect import Dialect, find_dialect
from app.data.formats.csv_records import whole_records
from app.data.formats.decimal_mark import find_decimal, shows_decimal_commas
from app.data.formats.text_file import LONGEST_LINE, Block, TextFile
from app.data.header import column_names, note_titles, treatments
from app.data.table import Table
from app.data.tabular import check_columns, to_dataset

# Each column of each batch has a fixed cost, so wide files are read in larger batches.
BATCH_BYTES_PER_COLUMN = 2_000
THREADS = 2

Result = TypeVar("Result")


def read_csv(file: TextFile, context: Context) -> Dataset:
    dialect = find_dialect(file.head, context)
    note_titles(dialect.header, context)
    width = dialect.width
    names = column_names((dialect.cells + [""] * width)[:width], context)
    check_columns(names, context)
    decimal = find_decimal(names, dialect.sample, context, doubt_points=dialect.delimiter == ";")
    table = _read_table(file, dialect, names, decimal, context)
    if decimal is None and shows_decimal_commas(table, dialect.sample, context):
        table = _read_table(file, dialect, names, ",", context)
    return to_dataset(table, context)


def _read_table(
    file: TextFile, dialect: Dialect, names: list[str], decimal: str | None, context: Context
) -> Table:
    parser = CellParser(dialect, treatments(names, context), decimal)
    least_bytes = min(len(names) * BATCH_BYTES_PER_COLUMN, LONGEST_LINE)

    def batches() -> Iterator[Batch]:
        blocks = whole_records(_body(file, dialect), dialect.delimiter, least_bytes)
        rows = 0
        for records, quick in _ahead(parser.quickly, filter(None, blocks)):
            batch = quick or parser.carefully(records, rows)
            parser.refuse_surplus(batch, rows)
            rows += batch.rows
            yield batch

    format = "tsv" if dialect.delimiter == "\t" else "csv"
    return build_table(format, names, batches, context, decimal, _expected_rows(file, dialect))


def _expected_rows(file: TextFile, dialect: Dialect) -> int:
    """A generous guess from the length of the first rows."""
    letters = sum(len(cell) for row in dialect.sample for cell in row)
    row_bytes = dialect.width + letters / max(1, len(dialect.sample))
    return int(1.25 * file.stored_bytes / row_bytes)


def _body(file: TextFile, dialect: Dialect) -> Iterator[Block]:
    left = dialect.header_lines
    for text, last_line in file.blocks():
        if left:
            *skipped, text = text.split(b"\n", left)
            left -= len(skipped)
        yield Block(text, last_line)


def _ahead(
    work: Callable[[bytes], Result], blocks: Iterable[bytes]
) -> Iterator[tuple[bytes, Result]]:
    """Each block with its result, in order. Executor.map would take in the whole file at once."""
    pending: deque[tuple[bytes, Future[Result]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for block in blocks:
            pending.append((block, pool.submit(work, block)))
            if len(pending) > THREADS:
                block, future = pending.popleft()
                yield block, future.result()
        yield from ((block, future.result()) for block, future in pending)
