"""Cells that hold several values: lists of categories, and vectors of numbers."""

import re

import numpy as np

from core.arrays import Floats
from labelset.tables.cells.printed import parse_printed
from labelset.tables.spelling import as_text, category_name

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
