"""How a CSV file is laid out, told from its first lines."""

import csv
import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from labelset.errors import InvalidDataError
from labelset.messages import show
from labelset.tables.context import NO_ROWS, Context
from labelset.tables.formats.header import Header, find_header
from labelset.tables.formats.text_file import LONGEST_LINE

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
