"""CSV and TSV."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, pairwise, zip_longest
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from labelset.errors import InvalidDataError
from labelset.messages import cause, count, show
from labelset.tables.columns.plan import Treatment, settle_columns, treatments
from labelset.tables.context import NO_ROWS, THREADS, Context
from labelset.tables.formats.batches import (
    CODE,
    Batch,
    build_tables,
    find_decimal,
    is_string,
    shows_decimal_commas,
)
from labelset.tables.formats.header import (
    Header,
    column_names,
    find_header,
    header_cells,
    is_repeated_header,
    warn_of_blank_rows,
)
from labelset.tables.formats.source import LONGEST_LINE, TextBlock, TextFile
from labelset.tables.spelling import MISSING_NUMBER, may_need_float64
from labelset.tables.table import Table

# Each column of each batch has a fixed cost, so wide files are read in larger batches.
BATCH_BYTES_PER_COLUMN = 4_000


def read_csv(file: TextFile, context: Context) -> Iterator[Table]:
    dialect = find_dialect(file.head, context)
    cells = (dialect.cells + [""] * dialect.width)[: dialect.width]
    names = column_names(header_cells(dialect.header, cells, dialect.sample, context), context)
    settle_columns(names, context, has_header=True)
    format = "tsv" if dialect.delimiter == "\t" else "csv"
    least_bytes = min(len(names) * BATCH_BYTES_PER_COLUMN, LONGEST_LINE)

    def batches(numbers: NumberTypes | None = None) -> Iterator[Batch]:
        blocks = _without_stray_quotes(_body(file, dialect), dialect, context)
        texts = with_closed_quotes(blocks, dialect.delimiter, least_bytes)
        return parse_records(filter(None, texts), dialect, numbers, context)

    def read(decimal: str | None) -> Iterator[Table]:
        numbers = find_number_types(
            dialect.sample, treatments(names, context), decimal, not context.schema
        )
        typed = partial(batches, None if context.is_part or len(names) == 1 else numbers)
        return build_tables(format, names, typed, context, "loose", decimal, as_written=batches)

    decimal = find_decimal(names, dialect.sample, context, doubt_points=dialect.delimiter == ";")
    tables = read(decimal)
    first = next(tables, None)
    if first and decimal is None and shows_decimal_commas(first, dialect.sample, context):
        return read(",")
    return chain([first] if first else [], tables)


def _body(file: TextFile, dialect: Dialect) -> Iterator[TextBlock]:
    left = dialect.header_lines
    for text, last_line in file.blocks():
        if left:
            *skipped, text = text.split(b"\n", left)
            left -= len(skipped)
        yield TextBlock(text, last_line)


# The dialect, told from the first lines

DELIMITERS = "\t;,|"  # the rarer in ordinary text first, as the first wins a tie
SAMPLE_ROWS = 200

csv.field_size_limit(LONGEST_LINE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: Header
    header_lines: int
    """The lines up to the end of the header."""
    cells: list[str]
    """Those of the header, or else of the first row."""
    sample: list[list[str]]

    @cached_property
    def width(self) -> int:
        """The number of cells in a row. A last delimiter may be on the header or the rows only."""
        widths = Counter(map(len, self.sample))
        usual = max(widths, key=widths.__getitem__, default=len(self.cells))
        rows = [self.cells, *(row for row in self.sample if len(row) == usual)]
        surplus = (cell for row in rows for cell in row[min(usual, len(self.cells)) :])
        return len(self.cells) if any(map(str.strip, surplus)) else usual

    @property
    def fit(self) -> tuple[int, bool, float]:
        width = self.width
        regular = sum(len(row) == width for row in self.sample) / max(1, len(self.sample))
        return self.header.matches, len(self.cells) > 1, regular - self.header.row / SAMPLE_ROWS


def find_dialect(head: str, context: Context) -> Dialect:
    given = _given_delimiter(context.options.delimiter)
    # Delimiters that never occur all give the same single column, so one of them is enough.
    absent = [delimiter for delimiter in DELIMITERS if delimiter not in head]
    tried = given or [delimiter for delimiter in DELIMITERS if delimiter not in absent[1:]]
    dialects = filter(None, (_try(head, delimiter, context) for delimiter in tried))
    best = max(dialects, key=lambda dialect: dialect.fit, default=None)
    if best is None or (not best.sample and not best.header.matches):
        raise InvalidDataError(NO_ROWS)
    return best


def _given_delimiter(option: str | None) -> str | None:
    delimiter = "\t" if option in ("tab", "\\t") else option
    if delimiter and (len(delimiter) > 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise InvalidDataError(
            f'The delimiter cannot be {show(delimiter)}. Give one character, such as ";", or "tab".'
        )
    return delimiter


def _try(head: str, delimiter: str, context: Context) -> Dialect | None:
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, ends = [], []
    with suppress(csv.Error):
        for row in islice((row for row in reader if any(map(str.strip, row))), SAMPLE_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    if not rows:
        return None
    header = find_header(rows, context)
    if not context.options.header:
        return Dialect(delimiter, header, 0, rows[0], rows)
    return Dialect(delimiter, header, ends[header.row], rows[header.row], rows[header.row + 1 :])


# The columns that Arrow may parse straight to numbers, told from the first rows

_TYPED_ROWS = 50


class NumberTypes(NamedTuple):
    types: dict[int, pa.DataType]
    nulls: list[str]
    """Only the spellings that were seen, as each one slows every cell."""
    decimal: str


def find_number_types(
    rows: Sequence[Sequence[str]],
    plan: Sequence[Treatment],
    decimal: str | None,
    may_be_codes: bool,
) -> NumberTypes | None:
    """Single precision halves a table's memory, and is all that most features keep anyway."""
    types, nulls = {}, {""}
    columns = zip_longest(*rows[:_TYPED_ROWS], fillvalue="")
    for position, (treatment, cells) in enumerate(zip(plan, columns, strict=False)):
        missing = {cell for cell in cells if cell.lower() in MISSING_NUMBER}
        numbers = _numbers(present := set(cells) - missing, decimal)
        # Only as text can 0117 be told from 117, in these rows or in later ones.
        if may_be_codes and treatment == "infer" and _may_be_codes(present):
            continue
        if numbers and treatment not in ("skip", "text"):
            is_precise = treatment == "precise" or may_need_float64(min(numbers), max(numbers))
            types[position] = pa.float64() if is_precise else pa.float32()
            nulls |= missing
    if len(nulls) > 1:  # in a label's column, ? and a blank differ
        types = {position: kind for position, kind in types.items() if plan[position] != "label"}
    return NumberTypes(types, sorted(nulls), decimal or ".") if types else None


def _may_be_codes(cells: set[str]) -> bool:
    are_long = all(len(cell) > 2 and cell.isdigit() for cell in cells)
    return are_long or any(re.match(CODE, cell) for cell in cells)


def _numbers(cells: set[str], decimal: str | None) -> list[float]:
    try:
        numbers = [float(cell.replace(decimal or ".", ".")) for cell in cells]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


# Left alone, Arrow lets a quote that is never closed swallow the rows after it, and reads a quote
# after a space as text. So it is given only text in which every quote is closed.


def _without_stray_quotes(
    blocks: Iterator[TextBlock], dialect: Dialect, context: Context
) -> Iterator[TextBlock]:
    """If every line is a whole row, a quote that runs past its line's end is probably text.

    TSV is often written without quoting, so there it is read as text. Elsewhere it gets a warning.
    """
    delimiter, is_tsv = dialect.delimiter.encode(), dialect.delimiter == "\t"
    mark = re.escape(delimiter)
    opening = re.compile(rb'(?<![^%b\n]) *+"((?:[^"\n]++|"")*+\n[^"]*+)' % mark)
    for (text, last_line), following in pairwise(chain(blocks, [TextBlock(b"", 0)])):
        is_suspect = dialect.width > 1 and _has_odd_quotes(text)
        # The rest of a cell that spans lines may be in the next block.
        lines = [*text.split(b"\n"), *following.text.split(b"\n", 9)[:-1]] if is_suspect else []
        are_rows = is_suspect and {row.count(delimiter) + 1 for row in lines if row} == {
            dialect.width
        }
        # In prose, a comma has a space after it.
        strays = opening.finditer(text) if are_rows else ()
        if stray := next((s for s in strays if is_tsv or re.search(mark + rb"\S", s[1])), None):
            line = last_line - text.count(b"\n", stray.start()) + 1
            if is_tsv:
                text = re.sub(rb'(?<![^\t\n]) *+"[^\t\n]*+', _as_quoted, text)
                context.warn(
                    f"A quote that its line does not close is read as text: line {line:,}."
                )
            else:
                spanned = count(stray[1].count(b"\n") + 1, "line")
                context.warn(
                    f"A quote on line {line:,} makes one row of {spanned} that each look like a "
                    'row. If they are rows, put the cell in quotes and write its " twice.'
                )
        yield TextBlock(text, last_line)


def _has_odd_quotes(lines: bytes) -> bool:
    """Whether any line has an odd number."""
    if b'"' not in lines:
        return False
    letters = np.frombuffer(lines, np.uint8)
    quotes, ends = np.flatnonzero(letters == ord('"')), np.flatnonzero(letters == ord("\n"))
    return bool((quotes.searchsorted(ends) % 2).any())


def _as_quoted(cell: re.Match[bytes]) -> bytes:
    is_quoted = re.fullmatch(rb' *+"(?:[^"]++|"")*+" *+', cell[0])
    return cell[0] if is_quoted else b'"%b"' % cell[0].replace(b'"', b'""')


def with_closed_quotes(
    blocks: Iterable[TextBlock], delimiter: str, least_bytes: int
) -> Iterator[bytes]:
    def pattern(template: str) -> re.Pattern[bytes]:
        return re.compile(template.replace(",", re.escape(delimiter)).encode())

    inside = r'(?:[^"]++|"")*+'
    closed_on_its_line = r'"(?:[^"\n]++|"")*+"'
    quoted = rf'(?<![^,\n])(?:{closed_on_its_line}|"{inside}"(?= *[,\n]))'
    records = pattern(rf'(?:(?:[^"\n]++|{quoted}|(?<=[^,\n])")*+\n)*+')
    padded = pattern(rf'(?<![^,\n]) *+("{inside}(?:"|\Z))')

    def cut(text: bytes) -> tuple[bytes, bytes]:
        if b'"' not in text or _is_neatly_quoted(text, delimiter):
            return text, b""
        if delimiter != " " and b' "' in text:
            text = padded.sub(rb"\1", text)  # Arrow knows a quote only at the very start of a cell
        end = found.end() if (found := records.match(text)) else 0
        return text[:end], text[end:]

    rest, last_line = b"", 0
    for block in blocks:
        rest, last_line = rest + block.text, block.last_line
        if len(rest) >= least_bytes:
            whole, rest = cut(rest)
            yield whole
            if len(rest) > LONGEST_LINE:
                break
    whole, rest = cut(rest)
    if rest:
        line = last_line - rest.count(b"\n") + 1
        raise InvalidDataError(
            f"The row on line {line:,} opens a quote that is not closed at the end of a cell. "
            'Close it; inside quotes, write " twice.'
        )
    yield whole


def _is_neatly_quoted(lines: bytes, delimiter: str) -> bool:
    """Whether quotes come in pairs around whole cells. Much quicker than the patterns."""
    letters = np.frombuffer(lines, np.uint8)
    quotes = np.flatnonzero(letters == ord('"'))
    # A doubled quote passes for two pairs that touch. Before the first line comes the last's end.
    is_edge = np.isin(np.arange(256), list(f'{delimiter}\n"'.encode()))
    before, after = letters.take(quotes[::2] - 1), letters.take(quotes[1::2] + 1)
    return len(before) == len(after) and bool(
        is_edge.take(before).all() & is_edge.take(after).all()
    )


# Records become columns, by Arrow's parser

# Arrow is quickest on pieces that fit a processor's cache, but each column of each has a cost.
PIECE_BYTES = 1 << 19
PIECE_BYTES_PER_COLUMN = 2_000


def parse_records(
    texts: Iterable[bytes], dialect: Dialect, numbers: NumberTypes | None, context: Context
) -> Iterator[Batch]:
    """Each text holds whole records. Blank rows and repeats of the header are dropped.

    A text whose cells do not fit `numbers` is read as strings, which takes half as long again.
    """
    rows = skipped = pending = 0
    for text, table in _prefetch(partial(_typed, dialect=dialect, numbers=numbers), texts):
        if table is None:
            table = _strings(text, dialect, rows)
            if context.options.header:
                table = _without(table, _headers(table, dialect.cells, context))
        blank = _blank_rows(table)
        table = _without(table, blank)
        # Those after the last row are only the margin of a sheet.
        trailing = sum(row - index == len(table) for index, row in enumerate(blank))
        if len(table):
            skipped, pending = skipped + pending + len(blank) - trailing, 0
        pending += trailing
        _refuse_surplus(table, dialect, rows)
        rows += len(table)
        if len(table):
            yield [column.chunk(0) for column in table.combine_chunks().columns]
    warn_of_blank_rows(skipped, context)


def _prefetch(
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
    conversion.null_values, conversion.decimal_point = numbers.nulls, numbers.decimal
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
            "or set `delimiter`."
        )
        return "error"

    # Arrow numbers the rows only in a single thread.
    reading = pa.csv.ReadOptions(
        use_threads=False, block_size=len(text) + 1, column_names=_keys(dialect)
    )
    parsing = pa.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        invalid_row_handler=judge,
        ignore_empty_lines=dialect.width > 1,
    )
    conversion = _conversion(dialect, {})
    if dialect.width == 1:  # an empty line becomes null, while "" is a row with an empty text
        conversion.null_values, conversion.strings_can_be_null = [""], True
        conversion.quoted_strings_can_be_null = False
    try:
        return pa.csv.read_csv(pa.BufferReader(text), reading, parsing, conversion)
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
    if table.num_columns == 1:
        is_blank = pc.utf8_is_space(table[0]).fill_null(True)
        return list(pc.indices_nonzero(is_blank).to_pylist())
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
