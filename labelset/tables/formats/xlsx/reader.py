"""The sheet of a workbook that holds the rows becomes a table."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from labelset.errors import InvalidDataError
from labelset.messages import cause, listing, show
from labelset.tables.columns.plan import settle_columns
from labelset.tables.context import NO_ROWS, Context
from labelset.tables.formats import python_values
from labelset.tables.formats.batches import build_table
from labelset.tables.formats.decimal_mark import find_decimal
from labelset.tables.formats.header import (
    DEEPEST_HEADER,
    Header,
    column_names,
    find_header,
    header_cells,
    is_repeated_header,
)
from labelset.tables.formats.source import DAMAGE, Source
from labelset.tables.formats.xlsx.survey import survey
from labelset.tables.spelling import as_text
from labelset.tables.table import Table

_DAMAGE = (*DAMAGE, CalamineError, ExpatError, LookupError, OverflowError, RuntimeError, ValueError)


@dataclass(frozen=True)
class _Sheet:
    name: str
    header: Header
    rows: Sequence[Sequence[object]]
    """Without the blank ones; None is an empty cell."""


def read_xlsx(source: Source, context: Context) -> Table:
    with source.open() as stream, _reporting_damage():
        with zipfile.ZipFile(stream) as archive:
            survey(archive, context)
        stream.seek(0)
        with CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _choose_sheet(workbook, context)
    body = sheet.rows[sheet.header.row :]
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
    batches = partial(python_values.batches, body, len(names), decimal)
    return build_table("xlsx", names, batches, context, "loose", decimal)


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
        raise InvalidDataError(f"The rows may be in any of {listing(rivals)}. Set sheet to one.")
    if len(names) > 1:
        context.warn(f"Only the sheet {show(best.name)} was read.")
    return best


def _load(workbook: CalamineWorkbook, name: str, context: Context) -> _Sheet | None:
    rows = [
        [None if cell == "" else cell for cell in row]
        for row in workbook.get_sheet_by_name(name).to_python()
        if any(not isinstance(cell, str) or cell.strip() for cell in row)
    ]
    if not rows:
        return None
    return _Sheet(name, find_header(list(map(_texts, rows[: 2 * DEEPEST_HEADER])), context), rows)


def _texts(row: Sequence[object]) -> list[str]:
    return ["" if cell is None else as_text(cell) for cell in row]
