"""Units below the header and totals at the end, which would pass for rows without tags."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.arrays import Ints
from labelset.tables.context import Context
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.spelling import MISSING
from labelset.tables.table import Table

_SPREADSHEETS = ("csv", "tsv", "xlsx")
_TOTALS = {"total", "totals", "grand total", "sum"}


def without_summary_rows(labels: LabelMatrix, table: Table, context: Context) -> LabelMatrix:
    if table.format not in _SPREADSHEETS or not labels.from_tags:
        return labels
    is_labelled, sizes = labels.is_labelled.copy(), np.diff(labels.on.indptr)
    for row, what, fits in ((0, "units", _is_units), (len(table) - 1, "totals", _is_totals)):
        if is_labelled[row] and not sizes[row] and fits(table):
            is_labelled[row] = False
            context.warn(f"Row {row + 1:,} looks like a line of {what}; its labels are not known.")
    return replace(labels, is_labelled=is_labelled)


def _is_units(table: Table) -> bool:
    """Dashes and gaps only. Units such as "kg" are refused later, as stray words."""
    numbers = (table.numbers(p)[0] for p in range(len(table.names)) if table.is_numeric(p))
    return all(map(np.isnan, numbers)) and MISSING.issuperset(word for word, _ in _words(table, 0))


def _is_totals(table: Table) -> bool:
    return any(
        word in _TOTALS and np.count_nonzero(codes == codes[-1]) == 1
        for word, codes in _words(table, -1)
    )


def _words(table: Table, row: int) -> Iterator[tuple[str, Ints]]:
    """The row's cells of text, each with the codes of its column."""
    for column in (table.text(p) for p in range(len(table.names)) if not table.is_numeric(p)):
        if column.codes[row] >= 0:
            yield column.words[column.codes[row]].strip().lower().removesuffix(":"), column.codes
