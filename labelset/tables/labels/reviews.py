"""A review that comes back: which of its rows somebody has checked."""

import numpy as np

from core.arrays import Ints
from labelset.messages import count, show
from labelset.options import FileOptions
from labelset.tables.columns.plan import output_columns, review_column
from labelset.tables.context import Context
from labelset.tables.labels.indicators import Mark, Marks
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.table import Table

_NO_MARK = (Mark.BLANK, Mark.OFF, Mark.UNKNOWN)


def only_reviewed(
    labels: LabelMatrix, rows: Ints, table: Table, context: Context
) -> tuple[LabelMatrix, Ints]:
    """The items whose `rows` are marked, if any is: the others hold a model's guesses.

    A mark is anything, such as x or initials, but a blank, ?, no, false or 0.
    """
    if (name := review_column(table.names)) is None:
        if "reviewed" in table.positions and output_columns(table.names):
            context.warn(
                "The column 'reviewed' stands before the prediction's, so it is read as a feature "
                "and all rows are taken. If it marks the checked rows, make it the last column."
            )
        return labels, rows
    column, marks = table.text(table.positions[name]), Marks(FileOptions())
    meanings = {word: float(marks(word) not in _NO_MARK) for word in column.counts}
    marked = np.flatnonzero(column.translate(meanings)[rows] == 1)
    if not len(marked):
        context.warn(
            f"No row is marked in {show(name)}, so the labels of all {count(len(rows), 'row')} are "
            "taken as checked. If some are still a model's guesses, mark the others there."
        )
        return labels, rows
    if left_out := len(rows) - len(marked):
        context.warn(f"Left out {count(left_out, 'row')} with no mark in {show(name)}.")
    return labels.take(marked, context.limits), rows[marked]
