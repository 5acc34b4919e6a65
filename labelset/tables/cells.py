"""Cells become values. A cell is None, a number, a string, an array or an object.

Files and JSON bodies share this. Nothing here needs Arrow, so small requests never load it.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from core.arrays import Floats
from core.frame import Column, Dates, Lists, Numbers, Texts, Vectors, objects
from labelset.messages import OUT_OF_RANGE, count, listing, show
from labelset.tables import dates
from labelset.tables.context import CellError, Context, check_dense
from labelset.tables.dates import parse_duration
from labelset.tables.printed import parse_printed
from labelset.tables.schema import Reading
from labelset.tables.spelling import (
    FLOAT32_OVERFLOW,
    MISSING_NUMBER,
    as_text,
    category_name,
    parse_number,
)

Cells = Sequence[object]


def read_cells(
    name: str, reading: Reading, cells: Cells, context: Context, evidence: Cells = ()
) -> Column:
    """`evidence` holds cells of the same column in other rows."""
    match reading.kind:
        case "text":
            return _texts(cells)
        case "date":
            return _dates(name, reading, cells, context, evidence)
        case "list":
            return _lists(cells, reading.separator)
        case "vector":
            return _vectors(cells, reading.size or 0, context)
        case "duration" | "precise":
            numbers = (_number(index, cell, reading) for index, cell in enumerate(cells))
            return Numbers(np.fromiter(numbers, np.float64, len(cells)))


def is_missing(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in MISSING_NUMBER
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def date_readings(cell: object) -> dates.Readings:
    if isinstance(cell, str):
        digits = cell.replace(",", ".") if cell[5:6] == "," else cell  # a serial with its time
        number = parse_number(digits, ".") if digits.replace(".", "", 1).isdecimal() else None
        return dates.readings(cell.strip()) if number is None else dates.from_number(number)
    return dates.from_number(cell) if isinstance(cell, int | float) else {}


def _texts(cells: Cells) -> Texts:
    for index, cell in enumerate(cells):
        if isinstance(cell, list | dict | np.ndarray):
            raise CellError(index, "is not text. Write a string, or null.")
    return Texts(objects("" if cell is None else as_text(cell).strip() for cell in cells))


def _dates(name: str, reading: Reading, cells: Cells, context: Context, evidence: Cells) -> Dates:
    meanings = list(map(date_readings, cells))
    order = (
        context.options.date_order or reading.date_order or _date_order(cells, meanings, evidence)
    )
    seconds, strays = np.full(len(cells), np.nan), {}
    for index, options in enumerate(meanings):
        if dates.ANY_ORDER in options or (options and order is None):
            seconds[index] = next(iter(options.values()))
        elif order and order in options:
            seconds[index] = options[order]
        elif options:
            raise CellError(index, f'is no date in the order "{order}". Set `date_order`.')
        elif not is_missing(cells[index]):
            strays[index] = cells[index]
    if strays and not reading.has_strays:
        problem = (
            "is not a date. Write it as 2021-09-24 or 2021-09-24T13:45:00Z, or leave it empty."
        )
        raise CellError(next(iter(strays)), problem)
    if strays:
        context.warn(
            f"Feature {show(name)} has cells that are not dates, read as missing: "
            f"{listing(strays.values())}."
        )
    return Dates(seconds)


def _date_order(cells: Cells, meanings: list[dates.Readings], evidence: Cells) -> str | None:
    # Where the evidence is at fault, so are the rows that it came from, which can be named.
    with suppress(CellError):
        if evidence:
            return dates.infer_order(evidence, map(date_readings, evidence))
    return dates.infer_order(cells, meanings)


def _lists(cells: Cells, separator: str | None) -> Lists:
    rows = [parse_list(cell, separator) for cell in cells]
    if None in rows:
        raise CellError(rows.index(None), "is not a list of names or numbers.")
    return Lists(objects(rows))


def _vectors(cells: Cells, size: int, context: Context) -> Vectors:
    check_dense(context.limits, len(cells) - 1, size)
    values = np.full((len(cells), size), np.nan, np.float32)
    for index, cell in enumerate(cells):
        if is_missing(cell):
            continue
        vector = parse_vector(cell)
        if vector is None:
            problem = "is not a vector. Write all of its numbers, as in [0.1, 0.2]."
            raise CellError(index, problem)
        if len(vector) == size and (np.abs(vector) < FLOAT32_OVERFLOW).all():
            values[index] = vector
        elif np.isnan(vector).all():
            continue
        elif len(vector) == size:
            raise CellError(index, "holds a number that is missing or not within ±3.4e38.")
        else:
            problem = (
                f"has {count(len(vector), 'number')}, but this feature's vectors have {size:,}."
            )
            raise CellError(index, problem)
    return Vectors(values)


def _number(index: int, cell: object, reading: Reading) -> float:
    if is_missing(cell):
        return math.nan
    if isinstance(cell, str) and reading.kind == "duration":
        seconds = parse_duration(cell.strip())
        cell = parse_number(cell.strip(), ".") if seconds is None else seconds
    if not isinstance(cell, int | float):
        wanted = "seconds, or as 1:02:03" if reading.kind == "duration" else "a number, unquoted"
        raise CellError(index, f"cannot be read. Write it as {wanted}, or leave it empty.")
    if not abs(cell) < FLOAT32_OVERFLOW:
        raise CellError(index, OUT_OF_RANGE)
    return cell


# Lists of categories, and vectors of numbers

SEPARATORS = "|;,\n"

_WRAPPERS = re.compile(
    r"(?:np\.|numpy\.)?(?:array|tensor|float[0-9]{2}|int[0-9]{2}|c)\(|dtype=[\w.]+"
)
_PUNCTUATION = str.maketrans("[](){},;|", " " * 9)


def parse_list(cell: object, separator: str | None) -> tuple[str, ...] | None:
    """The items of an array, a printed list or separated text. None if some item is nested."""
    if isinstance(cell, str):
        printed = parse_printed(cell)
        if printed is None:
            separator = separator or next((mark for mark in SEPARATORS if mark in cell), "|")
        cell = cell.split(separator) if printed is None else printed
    items = cell.tolist() if isinstance(cell, np.ndarray) else cell
    if not isinstance(items, list):
        items = [items]
    if any(isinstance(item, list | dict | np.ndarray) for item in items):
        return None
    names = (as_text(item).strip() for item in items if item is not None)
    return tuple(category_name(name) for name in names if name)


def parse_vector(cell: object) -> Floats | None:
    """The numbers of an array, or of text such as "[0.1, 0.2]" or "0.1 0.2"."""
    if isinstance(cell, str):
        cell = _WRAPPERS.sub("", cell) if "(" in cell else cell
        cell = cell.translate(_PUNCTUATION).split()
    elif isinstance(cell, list) and str in set(map(type, cell)):
        return None
    try:
        vector = np.asarray(cell, np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return vector if vector.ndim == 1 else None


# Categories


def find_category(word: str, categories: tuple[str, ...]) -> int | None:
    """The word as written comes first, as an older model may know it in several spellings."""
    place = _place(word, categories)
    return _place(category_name(word), categories) if place is None else place


def unseen_warning(name: str, words: Collection[str]) -> str:
    return (
        f"Feature {show(name)} has categories not met in training, read as missing: "
        f"{listing(words)}."
    )


def _place(name: str, categories: tuple[str, ...]) -> int | None:
    place = bisect_left(categories, name)
    return place if place < len(categories) and categories[place] == name else None
