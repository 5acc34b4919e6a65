"""A CSV file becomes a table."""

from collections.abc import Iterator
from functools import partial

from labelset.tables.columns.plan import settle_columns, treatments
from labelset.tables.context import Context
from labelset.tables.formats.batches import Batch, build_table
from labelset.tables.formats.csv.dialect import Dialect, find_dialect
from labelset.tables.formats.csv.number_types import NumberTypes, find_number_types
from labelset.tables.formats.csv.quotes import with_closed_quotes
from labelset.tables.formats.csv.records import parse_records
from labelset.tables.formats.decimal_mark import find_decimal, shows_decimal_commas
from labelset.tables.formats.header import column_names, header_cells
from labelset.tables.formats.text_file import LONGEST_LINE, Block, TextFile
from labelset.tables.table import Table

# Each column of each batch has a fixed cost, so wide files are read in larger batches.
BATCH_BYTES_PER_COLUMN = 4_000


def read_csv(file: TextFile, context: Context) -> Table:
    dialect = find_dialect(file.head, context)
    cells = (dialect.cells + [""] * dialect.width)[: dialect.width]
    names = column_names(header_cells(dialect.header, cells, dialect.sample, context), context)
    settle_columns(names, context, has_header=True)
    format = "tsv" if dialect.delimiter == "\t" else "csv"
    least_bytes = min(len(names) * BATCH_BYTES_PER_COLUMN, LONGEST_LINE)

    def batches(numbers: NumberTypes | None = None) -> Iterator[Batch]:
        texts = with_closed_quotes(_body(file, dialect), dialect.delimiter, least_bytes)
        return parse_records(filter(None, texts), dialect, numbers, context)

    def read(decimal: str | None) -> Table:
        numbers = find_number_types(dialect.sample, treatments(names, context), decimal)
        typed = partial(batches, None if context.is_part else numbers)
        return build_table(format, names, typed, context, "loose", decimal, as_written=batches)

    decimal = find_decimal(names, dialect.sample, context, doubt_points=dialect.delimiter == ";")
    table = read(decimal)
    if decimal is None and shows_decimal_commas(table, dialect.sample, context):
        return read(",")
    return table


def _body(file: TextFile, dialect: Dialect) -> Iterator[Block]:
    left = dialect.header_lines
    for text, last_line in file.blocks():
        if left:
            *skipped, text = text.split(b"\n", left)
            left -= len(skipped)
        yield Block(text, last_line)
