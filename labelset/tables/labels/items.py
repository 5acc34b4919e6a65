"""The long format: a row for each item and tag, tied together by `id_column`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from core.arrays import Ints
from labelset.messages import count, listing, show
from labelset.tables.context import Context
from labelset.tables.labels.matrix import LabelMatrix, marking
from labelset.tables.labels.tag_columns import Source
from labelset.tables.table import Table

_MOST_COLUMNS = 64
_MOST_ROWS = 20_000


def join_items(
    labels: LabelMatrix, table: Table, label_columns: Collection[str], context: Context
) -> tuple[LabelMatrix, Ints]:
    """The labels of each item, and the first of its rows."""
    id_column, n_rows = context.options.id_column, len(labels.is_labelled)
    if id_column not in table.positions:
        if labels.from_tags and np.diff(labels.on.indptr).max() == 1:
            _warn_of_long_format(labels, table, label_columns, context)
        return labels, np.arange(n_rows)

    codes = _codes(table, id_column)
    # A row without an id is an item of its own.
    codes = np.where(codes < 0, -1 - np.arange(n_rows), codes)
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    rows, items = np.unique(firsts[groups], return_inverse=True)
    if len(rows) == n_rows:
        return labels, rows

    others = _other_columns(table, {*label_columns, id_column})
    if varying := [name for name, cells in others if (cells != cells[rows][items]).any()]:
        context.warn(
            f"Rows with one id differ in {listing(varying)}. The first row of each id is used."
        )
    # A cell is known if any of the item's rows knows it.
    labelled = np.flatnonzero(labels.is_labelled)
    members = marking(items[labelled], labelled, (len(rows), n_rows))
    sizes = members.sum(axis=1)
    unknown = members.astype(np.int32) @ labels.unknown
    unknown.data = unknown.data == sizes.repeat(np.diff(unknown.indptr))
    unknown.eliminate_zeros()
    return replace(labels, on=members @ labels.on, unknown=unknown, is_labelled=sizes > 0), rows


def _warn_of_long_format(
    labels: LabelMatrix, table: Table, label_columns: Collection[str], context: Context
) -> None:
    """Look for a column whose values come back with a new tag each time, too often for chance."""
    rows = np.flatnonzero(np.diff(labels.on.indptr))[:_MOST_ROWS]
    tags = labels.on.indices[: len(rows)]
    chance_of_same_tag = ((np.bincount(tags) / len(tags)) ** 2).sum()
    found: dict[str, int] = {}
    for name, cells in _other_columns(table, label_columns):
        is_given = cells[rows] >= 0
        codes = cells[rows][is_given]
        n_items = len(np.unique(codes))
        repeats = len(codes) - n_items
        same_tag = len(codes) - len(np.unique(codes * len(labels.names) + tags[is_given]))
        if n_items < 3 or repeats < max(2, len(rows) / 50) or same_tag > repeats / 20:
            continue
        are_adjacent = np.count_nonzero(np.diff(codes) == 0) >= 0.9 * repeats
        if are_adjacent or repeats * chance_of_same_tag >= 5 + 3 * same_tag:
            found[name] = n_items
    if found:
        name = max(found, key=found.__getitem__)
        context.warn(
            f"Each row has one tag, and the values of {show(name)} come back with other tags: "
            f"{count(len(rows), 'row')} may be {count(found[name], 'item')}. To join an item's "
            "tags, set id_column to the column that identifies it."
        )


def _other_columns(table: Table, left_out: Collection[str]) -> Iterator[tuple[str, Ints]]:
    names = (name for name in table.names if name not in left_out)
    return ((name, _codes(table, name)) for name in islice(names, _MOST_COLUMNS))


def _codes(table: Table, name: str) -> Ints:
    """Equal cells get equal numbers, and empty ones -1."""
    if table.is_numeric(position := table.positions[name]):
        numbers = table.numbers(position)
        return np.where(np.isnan(numbers), -1, np.unique(numbers, return_inverse=True)[1])
    column = Source.of(table, name).column
    places = {word: place for place, word in enumerate(column.words)} | {"": -1}
    return np.array([*map(places.__getitem__, column.words), -1])[column.codes]
