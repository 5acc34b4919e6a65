"""A file of our own predictions that comes back, corrected, to be learned from."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from labelset.tables.table import Table

_RENAMED = "predicted_"
_OUTPUT = re.compile(
    rf"(?:{_RENAMED})*(labels|probability|confidence|exact|accepted|unfamiliar|sure|possible"
    r"|(?:alternative|ranked)_[0-9]+(?:_probability)?|marginal_.+)",
    re.DOTALL,
)
# The apostrophe that `safe_cell` puts before what a spreadsheet would run as a formula.
_GUARD = "(^|[;\t\r\n])'([\\s\"]*[-=+@\uff0b\uff0d\uff1d\uff20]|[\t\r])"


def output_columns(names: Sequence[str]) -> set[str]:
    """One or two such names may be the user's own, so it takes three, or the telling pair."""
    found = {name: match[1] for name in names if (match := _OUTPUT.fullmatch(name))}
    kinds = set(found.values())
    is_ours = "probability" in kinds and "exact" in kinds
    if not is_ours and (len(kinds) < 3 or kinds.isdisjoint({"probability", "confidence"})):
        return set()
    # Where a name clashed, ours took the prefix.
    return {name for name in found if _RENAMED + name not in found}


def predicted_labels(names: Sequence[str]) -> str | None:
    ours = output_columns(names)
    return next((name for name in ("labels", f"{_RENAMED}labels") if name in ours), None)


def unguarded_names(names: list[str]) -> list[str]:
    return [re.sub(_GUARD, r"\1\2", name) for name in names] if output_columns(names) else names


def without_guards(table: Table) -> Table:
    arrow = table.arrow
    if not output_columns(arrow.column_names):
        return table
    columns = [
        pc.replace_substring_regex(column, _GUARD, r"\1\2")
        if column.type == pa.large_string()
        else column
        for column in arrow.columns
    ]
    return replace(table, arrow=pa.table(columns, arrow.schema))
