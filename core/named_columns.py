"""Data frames, such as those of pandas and Polars, whose columns are matched by name."""

from collections.abc import Sequence
from typing import Any

from core.errors import CoreError


def column_names(table: Any) -> tuple[str, ...]:
    """Empty for anything but a data frame."""
    return tuple(map(str, getattr(table, "columns", ())))


def in_order(table: Any, names: Sequence[str]) -> Any:
    """A data frame's columns of these names. Where either side has none, places count."""
    given = column_names(table)
    if not names or not given or given == tuple(names):
        return table
    by_name = dict(zip(given, table.columns, strict=True))
    if len(by_name) < len(given) or len(set(names)) < len(names):
        raise CoreError("Columns are matched by name, so no name may be repeated.")
    if missing := [name for name in names if name not in by_name]:
        if all(map(str.isdigit, given)) or all(map(str.isdigit, names)):
            return table  # a frame that was made from an array has numbers for names
        raise CoreError(f"Training had a column {missing[0]!r}, which these rows lack.")
    return table[[by_name[name] for name in names]]
