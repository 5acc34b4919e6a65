"""The decimal mark of a file as a whole, told from its first rows."""

from collections.abc import Sequence
from itertools import zip_longest

import pyarrow.compute as pc

from labelset.messages import cell_error
from labelset.tables.columns.plan import declared_type
from labelset.tables.context import Context
from labelset.tables.formats.batches import is_string
from labelset.tables.spelling import evident_decimal, is_ambiguous
from labelset.tables.table import Table

SAMPLE_CELLS = 5_000


def find_decimal(
    names: Sequence[str],
    rows: Sequence[Sequence[object]],
    context: Context,
    *,
    doubt_points: bool = False,
) -> str | None:
    """With `doubt_points`, as between semicolons, 1.234 alone is not taken for a fraction."""
    options = context.options
    if options.decimal:
        return options.decimal
    not_numbers = {*options.label_columns, *options.ignore_columns}
    unstated = None if context.schema else "numeric"
    sample = rows[: 1 + SAMPLE_CELLS // len(names)]
    columns = {
        name: [cell.strip() if isinstance(cell, str) else "" for cell in cells]
        for name, cells in zip(names, zip_longest(*sample), strict=False)
        if name not in not_numbers and (declared_type(name, context) or unstated) == "numeric"
    }
    decimal = evident_decimal({cell for cells in columns.values() for cell in cells})
    if decimal is None and doubt_points:
        for name, cells in columns.items():
            unclear = [row for row, cell in enumerate(cells) if "." in cell and is_ambiguous(cell)]
            if unclear and not evident_decimal(cells):
                problem = 'may hold decimals or thousands. Set decimal to "." or ",".'
                raise cell_error(unclear[0], name, cells[unclear[0]], problem)
    return decimal


def shows_decimal_commas(table: Table, sample: Sequence[Sequence[str]], context: Context) -> bool:
    """Whether rows further down settle on a comma what the first rows left open."""
    witnesses = [""] * len(table.names)
    for position, column in table.arrays.items():
        if is_string(column.type):
            numbers = column.filter(pc.match_substring_regex(column, r"^\W*[0-9.]*,[0-9]+\W*$"))
            texts = numbers.unique()[:SAMPLE_CELLS].to_pylist()
            witnesses[position] = next((t for t in texts if not is_ambiguous(t.strip())), "")
    return any(witnesses) and find_decimal(table.names, [witnesses, *sample], context) == ","
