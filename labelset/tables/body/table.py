"""A body's rows as a table. JSON has types of its own, so a string is never taken for a number."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from labelset.errors import InvalidDataError
from labelset.messages import cell_error, show
from labelset.tables.body.rows import Rows
from labelset.tables.cells.durations import parse_duration
from labelset.tables.columns.plan import check_named, declared_type
from labelset.tables.context import Context, check_dense
from labelset.tables.formats.python_values import cell_types, to_array
from labelset.tables.json import values as json_values
from labelset.tables.spelling import FLAGS, parse_number
from labelset.tables.table import Table, arrow_table, is_number


def body_table(rows: Rows, context: Context) -> Table:
    table = _sparse_table(rows, context) if rows.are_sparse else _dense_table(rows, context)
    check_named(table.names, context, "the body")
    return table


def _sparse_table(rows: Rows, context: Context) -> Table:
    names, matrix = rows.sparse(context)
    return Table("json", list(names), pa.table({}), matrix.tocsc())


def _dense_table(rows: Rows, context: Context) -> Table:
    names = rows.names if rows.names is not None else _own_names(rows.rows, context)
    context.adopt_trained_roles(names)
    if context.schema:
        rows.require_features(context)
        roles = (name for name in context.options.role_columns.values() if name in names)
        names = list(dict.fromkeys([*context.schema.names, *roles]))
    if not names:
        raise InvalidDataError("There is no feature to learn from. Give each row some values.")
    context.limits.check("max_features", len(names), "features")
    check_dense(context.limits, len(rows.rows), len(names))
    columns = zip(names, zip(*rows.ordered(names), strict=True), strict=True)
    arrays = {name: _array(cells, name, context) for name, cells in columns}
    return Table("json", names, arrow_table(arrays, dict.fromkeys(names, "category")))


def _own_names(rows: list[Any], context: Context) -> list[str]:
    if not isinstance(rows[0], dict):
        width = len(rows[0]) if isinstance(rows[0], list) else 1  # such a row is refused later
        return context.schema.names if context.schema else list(map(str, range(width)))
    return list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))


def _array(cells: Sequence[Any], name: str, context: Context) -> pa.Array:
    limits, declared = context.limits, declared_type(name, context)
    if declared in (None, "numeric") and type(cells[0]) is not bool:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, pa.float64())
    types = cell_types(cells)
    if declared in ("categorical", "text") and types != {str}:
        return to_array([json_values.category(c, row, name, limits) for row, c in enumerate(cells)])
    if types <= {int, float} and is_number((array := to_array(cells)).type):
        return array
    if declared in (None, "list", "vector") and list in types and all(map(_is_flat, cells)):
        return to_array(cells)

    strings = {cell for cell in cells if isinstance(cell, str)}
    are_flags = declared is None and all(word.lower() in FLAGS for word in strings)
    if are_flags or types & {list, dict} or (declared == "numeric" and not _are_durations(strings)):
        # Refuses whatever is no number.
        return to_array([json_values.number(c, row, name, limits) for row, c in enumerate(cells)])
    if declared is None and name not in context.options.role_columns.values():
        _refuse_mixture(cells, name)
        if all(parse_number(word, ".") is not None for word in strings):
            context.warn(
                f"Feature {show(name)} holds numbers in quotes, which are read as categories."
            )
    return to_array(cells)


def _is_flat(cell: Any) -> bool:
    if isinstance(cell, list):
        return cell_types(cell).isdisjoint({list, dict})
    return not isinstance(cell, dict)


def _are_durations(strings: set[str]) -> bool:
    return bool(strings) and all(parse_duration(text) is not None for text in strings)


def _refuse_mixture(cells: Sequence[Any], name: str) -> None:
    """Blame the rarer of strings and numbers, if a column holds both."""
    strings = [row for row, cell in enumerate(cells) if isinstance(cell, str)]
    others = [row for row, cell in enumerate(cells) if not isinstance(cell, str | None)]
    if others:
        row = min(strings, others, key=len)[0]
        problem = (
            "stands in a column that mixes strings with other values. Correct it, write null, "
            "or make the column categorical (feature_types)."
        )
        raise cell_error(row, name, cells[row], problem)
