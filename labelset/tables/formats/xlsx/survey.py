"""A look inside a workbook before it is loaded.

Calamine allocates a sheet's whole rectangle and a copy of each cell's text, so a file of a few
kilobytes can ask for gigabytes. The sizes are measured first.
"""

import re
import zipfile
from array import array
from collections import Counter
from functools import lru_cache
from typing import IO
from xml.parsers import expat

from labelset.errors import InvalidDataError, LimitExceededError
from labelset.messages import count, show
from labelset.tables.context import Context, check_width
from labelset.tables.formats.header import DEEPEST_HEADER

BYTES_PER_CELL = 100
"""What a cell takes in calamine and then in Python."""
MOST_BLANK_CELLS = 1_000_000
"""In rows and columns that hold nothing at all."""

_REFERENCE = re.compile(r"([A-Za-z]{1,7})([0-9]{1,10})")


def survey(archive: zipfile.ZipFile, context: Context) -> None:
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
