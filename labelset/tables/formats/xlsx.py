"""Excel workbooks."""

import re
import zipfile
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO
from xml.parsers import expat
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from labelset.errors import InvalidDataError, LimitExceededError
from labelset.messages import cause, count, listing, show
from labelset.tables.columns.plan import settle_columns
from labelset.tables.context import NO_ROWS, Context, check_width
from labelset.tables.formats.batches import build_tables, find_decimal, python_batches
from labelset.tables.formats.header import (
    DEEPEST_HEADER,
    Header,
    column_names,
    find_header,
    header_cells,
    is_repeated_header,
    warn_of_blank_rows,
)
from labelset.tables.formats.source import DAMAGE, Source
from labelset.tables.spelling import as_text
from labelset.tables.table import Table

_DAMAGE = (*DAMAGE, CalamineError, ExpatError, LookupError, OverflowError, RuntimeError, ValueError)


@dataclass(frozen=True)
class _Sheet:
    name: str
    header: Header
    rows: Sequence[Sequence[object]]
    """Without the blank ones; None is an empty cell."""
    places: Sequence[int]
    """Of those rows in the sheet."""


def read_xlsx(source: Source, context: Context) -> Iterator[Table]:
    with source.open() as stream, _reporting_damage():
        with zipfile.ZipFile(stream) as archive:
            _check_sizes(archive, context)
        stream.seek(0)
        with CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _choose_sheet(workbook, context)
    body = sheet.rows[sheet.header.row :]
    warn_of_blank_rows(sheet.places[-1] - sheet.places[sheet.header.row] + 1 - len(body), context)
    cells = _texts(body[0])
    names = column_names(
        header_cells(sheet.header, cells, [*map(_texts, body[1:2])], context), context
    )
    settle_columns(names, context, has_header=True)
    if context.options.header:
        firsts = {*cells, None}
        body = [
            r for r in body[1:] if r[0] not in firsts or not is_repeated_header(r, cells, context)
        ]
    decimal = find_decimal(names, body, context)
    batches = partial(python_batches, body, len(names), decimal)
    return build_tables("xlsx", names, batches, context, "loose", decimal)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as a BaseException whose class cannot be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise InvalidDataError(
            f"The workbook is damaged or cut short ({cause(error)}). Save it again as xlsx."
        ) from None


def _choose_sheet(workbook: CalamineWorkbook, context: Context) -> _Sheet:
    """The sheet that is asked for, or else the only visible one with the expected columns."""
    if wanted := context.options.sheet:
        if wanted not in workbook.sheet_names:
            raise InvalidDataError(
                f"There is no sheet {show(wanted)}. Choose from {listing(workbook.sheet_names)}."
            )
        names = [wanted]
    else:
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]

    best, rivals = None, []
    for sheet in filter(None, (_load(workbook, name, context) for name in names)):
        if best is None or sheet.header.matches > best.header.matches:
            best, rivals = sheet, [sheet.name]
        elif sheet.header.matches == best.header.matches:
            rivals.append(sheet.name)
    if best is None:
        raise InvalidDataError(NO_ROWS)
    if len(rivals) > 1:
        raise InvalidDataError(f"The rows may be in any of {listing(rivals)}. Set `sheet` to one.")
    if len(names) > 1:
        context.warn(f"Only the sheet {show(best.name)} was read.")
    return best


def _load(workbook: CalamineWorkbook, name: str, context: Context) -> _Sheet | None:
    filled = {
        place: [None if cell == "" else cell for cell in row]
        for place, row in enumerate(workbook.get_sheet_by_name(name).to_python())
        if any(not isinstance(cell, str) or cell.strip() for cell in row)
    }
    if not (rows := list(filled.values())):
        return None
    header = find_header(list(map(_texts, rows[: 2 * DEEPEST_HEADER])), context)
    return _Sheet(name, header, rows, list(filled))


def _texts(row: Sequence[object]) -> list[str]:
    return ["" if cell is None else as_text(cell) for cell in row]


# Calamine allocates a sheet's whole rectangle and a copy of each cell's text, so a file of a few
# kilobytes can ask for gigabytes. The sizes are measured first.

BYTES_PER_CELL = 100
"""What a cell takes in calamine and then in Python."""
MOST_BLANK_CELLS = 1_000_000
"""In rows and columns that hold nothing at all."""

_REFERENCE = re.compile(r"([A-Za-z]{1,7})([0-9]{1,10})")


def _check_sizes(archive: zipfile.ZipFile, context: Context) -> None:
    size = sum(member.file_size for member in archive.infolist())
    context.limits.check("max_decompressed_bytes", size, "bytes once unpacked")
    scan = _Scan(context)
    for member in archive.infolist():
        # Any part may be declared a sheet, whatever its name.
        with archive.open(member) as part:
            try:
                scan.read(part)
            except expat.ExpatError:
                if scan.is_xml or member.filename.lower().endswith(".xml"):
                    raise
    scan.finish()


class _Scan:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._string_sizes = array("q")
        self._string_uses: Counter[int] = Counter()
        self._own_text = self._faults = 0
        self._first_fault = ""

    def read(self, part: IO[bytes]) -> None:
        self.is_xml = False
        self._row = self._column = self._height = self._width = 0
        self._filled_rows: set[int] = set()
        self._filled_columns: set[int] = set()
        self._outermost = ""
        self._cell: dict[str, str] = {}
        self._text: list[str] = []
        self._has_formula = False
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = self._doctype
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text.append
        while chunk := part.read(1 << 20):
            parser.Parse(chunk)
        parser.Parse(b"", True)
        filled = len(self._filled_rows) * len(self._filled_columns)
        if self._height * self._width - filled > max(MOST_BLANK_CELLS, filled):
            raise LimitExceededError(
                f"A sheet has a stray cell, such as {show(self._outermost)}, far outside its "
                "table, and the blank area would fill the memory. Delete the cell, or save the "
                "table as CSV."
            )

    def finish(self) -> None:
        sizes = self._string_sizes
        copies = self._own_text + sum(
            sizes[index] * uses for index, uses in self._string_uses.items() if index < len(sizes)
        )
        self._context.limits.check("max_memory_bytes", 2 * copies, "bytes of text in cells")
        if self._faults:
            self._context.warn(
                f"The workbook has an error or a formula without a result in "
                f"{count(self._faults, 'cell')}, such as {show(self._first_fault)}. "
                "Such cells are read as empty."
            )

    def _doctype(self, name: str, *_: object) -> None:
        if name != "svg":  # a picture
            raise InvalidDataError("The workbook holds a DOCTYPE. Save it again as xlsx.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.is_xml = True
        match tag.rpartition(":")[2]:
            case "c":
                self._column += 1
                if reference := _REFERENCE.fullmatch(attributes.get("r", "")):
                    self._column, self._row = _column_number(reference[1]), int(reference[2])
                self._cell, self._has_formula = attributes, False
                self._text.clear()
            case "f":
                self._has_formula = True
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 1)), 0
            case "si":
                self._text.clear()
            case "sst":
                self._check_cells(int(attributes.get("uniqueCount", 0)))

    def _end(self, tag: str) -> None:
        match tag.rpartition(":")[2]:
            case "c":
                self._end_cell("".join(self._text).strip())
            case "f":
                self._text.clear()
            case "si":
                self._string_sizes.append(sum(map(len, self._text)))

    def _end_cell(self, value: str) -> None:
        kind = self._cell.get("t")
        self._own_text += len(value)
        if kind == "s":
            self._string_uses[int(value) if value.isdecimal() else 0] += 1
        elif kind == "e" or (self._has_formula and not value and kind != "str"):
            self._faults += 1
            self._first_fault = self._first_fault or self._cell.get("r", "")
        if not value and kind in (None, "n"):
            return  # a cell that only carries a style takes no room
        self._filled_rows.add(self._row)
        self._filled_columns.add(self._column)
        if self._row > self._height or self._column > self._width:
            if self._row > self._height + 1 or self._column > self._width + 1:
                self._outermost = self._cell.get("r", "")
            self._height, self._width = max(self._height, self._row), max(self._width, self._column)
            self._context.limits.check("max_rows", self._height - DEEPEST_HEADER, "or more rows")
            check_width(self._context.limits, self._width)
            self._check_cells(self._height * self._width)

    def _check_cells(self, cells: int) -> None:
        self._context.limits.check("max_memory_bytes", cells * BYTES_PER_CELL, "bytes of cells")


@lru_cache(maxsize=1 << 14)
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
