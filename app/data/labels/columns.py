"""Labels from the columns of a table: a column for each, or one of tags."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from app.data.context import Context, check_labels
from app.data.labels.base import Labels
from app.data.labels.tags import read_tags, shows_lists
from app.data.spelling import FLAGS, MISSING_NUMBER, as_text, parse_number
from app.data.table import Table, TextColumn
from app.messages import cell_error

_TRUTH = FLAGS | {"y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_NOT_BINARY = "is not a label value. Use 0/1, true/false or yes/no, and ? where it is unknown."


def read_label_columns(table: Table, names: Sequence[str], context: Context) -> Labels:
    problem = _NOT_BINARY
    if len(names) == 1:
        column = table.text(table.positions[names[0]])
        if _holds_tags(column, table.decimal, context):
            return read_tags(column, context)
        problem += " If the column holds tags, set tag_separator."

    check_labels(context.limits, len(table), len(names))
    on = np.empty((len(table), len(names)), dtype=np.bool_)
    known = np.ones(len(table), dtype=np.bool_)
    for place, name in enumerate(names):
        values = _binary_values(table, name, problem)
        on[:, place] = values == 1
        known &= ~np.isnan(values)
    return Labels(tuple(names), on, known, from_tags=False)


def _binary_values(table: Table, name: str, problem: str) -> NDArray[np.float32]:
    position = table.positions[name]
    if position not in table.vocabularies:
        values = np.ascontiguousarray(table.numbers(position))
        if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            row = int(wrong.argmax())
            raise cell_error(row, name, as_text(float(str(values[row]))), problem)
        return values
    column = table.text(position)
    meanings = {word: _truth(word, table.decimal) for word in _known_words(column)}
    if stray := [word for word, truth in meanings.items() if truth is None]:
        raise column.error(stray, problem)
    return column.translate({word: truth or 0 for word, truth in meanings.items()})


def _holds_tags(column: TextColumn, decimal: str | None, context: Context) -> bool:
    """Numbers, or yes and no with a stray word, are a faulty 0/1 column, not tags."""
    if context.schema is not None:
        return column.name not in context.schema.labels
    words = _known_words(column)
    if context.options.tag_separator or column.kind == "nested":
        return True
    if shows_lists(word for word in words if _truth(word, decimal) is None):
        return True
    stray = [word for word in words if _truth(word, decimal) is None]
    if all(parse_number(word, ".") is not None for word in stray):
        return False
    return 2 * sum(map(column.counts.__getitem__, stray)) > sum(column.counts[w] for w in words)


def _known_words(column: TextColumn) -> list[str]:
    return [word for word in column.counts if word.lower() not in MISSING_NUMBER]


def _truth(word: str, decimal: str | None) -> float | None:
    value = _TRUTH.get(word.lower(), parse_number(word, decimal or "."))
    return value if value in (0, 1) else None
