"""Units below the header and totals at the end, which would pass for rows without tags."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from app.data.context import Context
from app.data.labels.base import Labels
from app.data.spelling import MISSING
from app.data.table import Table

_SPREADSHEETS = ("csv", "tsv", "xlsx")
_TOTALS = {"total", "totals", "grand total", "sum"}


def without_margins(labels: Labels, table: Table, context: Context) -> Labels:
    if table.format not in _SPREADSHEETS:
        return labels
    known = labels.known.copy()
    for row, what, fits in ((0, "units", _is_units), (len(table) - 1, "totals", _is_totals)):
        if known[row] and labels.from_tags and not labels.on[row].any() and fits(table):
            known[row] = False
            context.warn(f"Row {row + 1:,} looks like a line of {what}; its labels are not known.")
    return replace(labels, known=known)


def _is_units(table: Table) -> bool:
    """Dashes and gaps only. Units such as "kg" are refused later, as stray words."""
    numbers = (table.numbers(p)[0] for p in range(len(table.names)) if p not in table.vocabularies)
    words = (word for word, _ in _words(table, 0))
    return MISSING.issuperset(words) and all(map(np.isnan, numbers))


def _is_totals(table: Table) -> bool:
    return any(
        word in _TOTALS and np.count_nonzero(codes == codes[-1]) == 1
        for word, codes in _words(table, -1)
    )


def _words(table: Table, row: int) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for position, vocabulary in table.vocabularies.items():
        codes = table.numbers(position)
        if not np.isnan(codes[row]):
            yield vocabulary.words[int(codes[row])].strip().lower().removesuffix(":"), codes
