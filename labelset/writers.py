"""The one writer of tables: predictions, review files, suspects and datasets.

Whatever it writes reads back the same, and users' text stays text in a spreadsheet.
"""

import csv
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

import orjson

from labelset.errors import LimitExceededError, RequestError
from labelset.messages import show
from labelset.predictions import Predictions, prediction_rows
from labelset.replies import Document
from labelset.rows import to_frame

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
Batches = Iterable[Sequence[Document]]
"""Rows, a batch at a time. The first row's keys are the columns."""

_FORMATS: dict[str, Format] = {
    "": "csv",
    ".txt": "csv",
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767

# Also after a semicolon or line break, where a spreadsheet set to another locale starts a cell.
# Apostrophes that are there already get one more, so that a reader can always take one off.
_FORMULA_START = re.compile(
    r"(^|[;\t\r\n])(?='*[\s\"]*[-=+@\uff0b\uff0d\uff1d\uff20])|^(?='*[\t\r])"
)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MARK = re.compile(r"[\d. ]+|[ynxtf]|yes|no|true|false|none|unknown", re.IGNORECASE)
# A name that a reader would take for several tags, a quotation, a list, or a guarded formula.
_UNCLEAR_TAG = re.compile(
    r"""[|;,\n]|^["'\-=+@\uff0b\uff0d\uff1d\uff20]|^[\[{]\s*["'{\[]|^(?:[\[{<(]|c\().*[\]}>)]$"""
)


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise RequestError(
            f"Cannot write {path.suffix} files. End the name in .csv, .xlsx, .tsv, .json, .jsonl "
            "or .parquet."
        )
    return _FORMATS[path.suffix.lower()]


def prediction_table(
    batches: Iterable[Predictions], format: Format, top_k: int | None
) -> Iterator[list[Document]]:
    for predictions in batches:
        rows = prediction_rows(predictions, top_k)
        if format == "csv" and "accepted" not in predictions[0]:
            # The first release's CSV had no such column, and programs may count on its places.
            ours = "predicted_unfamiliar" if "predicted_unfamiliar" in rows[0] else "unfamiliar"
            for row, prediction in zip(rows, predictions, strict=True):
                if "unfamiliar" in prediction:
                    del row[ours]
        yield rows


def write_table(
    file: BinaryIO,
    format: Format,
    batches: Batches,
    labels: Collection[str],
    columns: Sequence[str] = (),
) -> None:
    """`labels` are all the names that lists may hold. `columns` are for a table with no rows."""
    if format == "parquet":
        _write_parquet(file, batches, columns)
    elif format == "xlsx":
        _write_xlsx(file, _lines(batches, labels, columns))
    else:
        file.writelines(table_text(format, batches, labels, columns))


def table_text(
    format: Format, batches: Batches, labels: Collection[str], columns: Sequence[str] = ()
) -> Iterator[bytes]:
    """A piece for each batch."""
    if format == "json":
        yield from chain([b"["], json_items(batches), [b"]\n"])
    elif format == "jsonl":
        yield from (b"".join(orjson.dumps(row) + b"\n" for row in rows) for rows in batches)
    else:
        for lines in _lines(batches, labels, columns):
            text = StringIO()
            writer = csv.writer(text, delimiter="\t" if format == "tsv" else ",")
            writer.writerows(map(safe_cell, line) for line in lines)
            yield text.getvalue().encode()


def json_items(batches: Batches) -> Iterator[bytes]:
    """What stands between the brackets of one array of all the rows."""
    for number, rows in enumerate(filter(None, batches)):
        yield (b"," if number else b"") + orjson.dumps(rows)[1:-1]


def safe_cell(value: object) -> object:
    """For CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    match value:
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return None
        case str() if not _NUMBER.fullmatch(value):
            return _FORMULA_START.sub(lambda start: f"{start[0]}'", value)
    return value


def tag_writer(labels: Collection[str]) -> Callable[[list[str]], str]:
    """Joins a row's tags with |, as programs expect, unless a reader would misread them so."""
    from labelset.tables.spelling import MISSING  # the readers load numpy

    unclear = (name.lower() in MISSING or _UNCLEAR_TAG.search(name) for name in labels)
    # One label opens a list that another closes, as in [a|b].
    encloses = {name[0] for name in labels} & {*"[{("} and {name[-1] for name in labels} & {*"]})"}
    # A column of only 1 and 0, or y and n, would be read as one label's marks.
    are_marks = len(labels) <= 2 and all(_MARK.fullmatch(name) for name in labels)
    if not (any(unclear) or encloses or are_marks):
        return "|".join
    # An escaped semicolon needs no apostrophe after it.
    return lambda tags: json.dumps(tags, ensure_ascii=False).replace(";", r"\u003b")


def _lines(
    batches: Batches, labels: Collection[str], columns: Sequence[str]
) -> Iterator[list[list[object]]]:
    """The header with the first batch, then the other batches, with lists of tags as text."""
    tags, has_header = tag_writer(labels), False
    for rows in filter(None, batches):
        columns = columns if has_header else list(rows[0])
        cells = ((row.get(name) for name in columns) for row in rows)
        lines = [[tags(cell) if isinstance(cell, list) else cell for cell in row] for row in cells]
        yield lines if has_header else [list(columns), *lines]
        has_header = True
    if not has_header:
        yield [list(columns)]


def _write_parquet(file: BinaryIO, batches: Batches, columns: Sequence[str]) -> None:
    from pyarrow import parquet

    tables = (to_frame(rows, list(rows[0]), "pyarrow") for rows in batches if rows)
    first = next(tables, to_frame([], list(columns), "pyarrow"))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_xlsx(file: BinaryIO, batches: Iterable[list[list[object]]]) -> None:
    from xlsxwriter import Workbook

    with Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        # In a cell of this format, a spreadsheet keeps a corrected value as text too.
        as_text = book.add_format({"num_format": "@"})
        sheet.freeze_panes(1, 0)
        for number, line in enumerate(chain.from_iterable(batches)):
            _check_fits_sheet(number, line)
            for place, cell in enumerate(line):
                if isinstance(cell, str):
                    sheet.write_string(number, place, cell, as_text)
                elif cell is not None and cell == cell:  # NaN is a missing value
                    sheet.write(number, place, cell)


def _check_fits_sheet(number: int, line: list[object]) -> None:
    """The library would drop or cut what does not."""
    long = [cell for cell in line if isinstance(cell, str) and len(cell) > _CELL_CHARACTERS]
    if number >= _SHEET_ROWS or len(line) > _SHEET_COLUMNS:
        problem = f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
    elif long:
        problem = f"{_CELL_CHARACTERS:,} characters in a cell, and {show(long[0])} is longer"
    else:
        return
    raise LimitExceededError(f"A workbook holds at most {problem}. Write .csv or .parquet.")
