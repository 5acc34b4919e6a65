"""Where a table or a JSON body holds its labels, and in which layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from labelset.errors import InvalidDataError, LabelsetError
from labelset.messages import cell_error, count, listing, show
from labelset.tables.body import json_list, json_names
from labelset.tables.context import NAME_THE_LABELS, Context, check_labels
from labelset.tables.json_text import check_nesting
from labelset.tables.labels.declared import unlabelled_rows
from labelset.tables.labels.indicators import NOT_A_VALUE, Mark, Marks, read_indicators
from labelset.tables.labels.matrix import LabelIndex, LabelMatrix
from labelset.tables.labels.tag_cells import are_bits, shows_list
from labelset.tables.labels.tag_columns import TagColumn, read_slots, read_tags, vector_names
from labelset.tables.schema import Schema
from labelset.tables.spelling import as_text, parse_number
from labelset.tables.table import Table, TextColumn

_MOST_COMPARED, _MOST_SEARCHED = 8, 64


def label_columns_of(schema: Schema, table: Table, marks: Marks, context: Context) -> set[str]:
    """The columns named as the model's labels, or else the one whose tags mention them."""
    taken = {*context.options.ignore_columns, *context.options.role_columns.values()}
    spare = [name for name in table.names if name not in schema.positions and name not in taken]
    labels = LabelIndex(schema.labels)
    if named := {name for name in spare if name in labels}:
        if unused := [name for name in spare if name not in named]:
            context.warn(
                f"Columns that the model does not know are not scored: {listing(unused)}. "
                "If any is a label, name all labels with `label_columns`."
            )
        return named
    tagged = [
        name for name in spare if _mentions(TagColumn.of(table, name), labels, marks, context)
    ]
    if len(tagged) != 1:
        found = f"Each of {listing(tagged)} may hold" if tagged else "No column seems to hold"
        raise InvalidDataError(f"{found} the labels of the model. {NAME_THE_LABELS}")
    return set(tagged)


def read_columns(table: Table, names: Sequence[str], marks: Marks, context: Context) -> LabelMatrix:
    if not names and context.takes_unlabelled:
        _warn_of_unread_tags(table, marks, context)
        return unlabelled_rows(len(table))
    if len(names) == 1:
        source = TagColumn.of(table, names[0])
        if _is_tag_column(source, marks, context):
            return read_tags(source, marks, context)
    elif _are_slots(table, names, marks, context):
        return read_slots([TagColumn.of(table, name) for name in names], marks, context)

    check_labels(context.limits, len(table), len(names))
    holders = "the column holds" if len(names) == 1 else "the columns hold"
    return read_indicators(
        names,
        (_as_text(table, name) for name in names),
        marks,
        context,
        absent="?" if table.format == "arff" else "",
        problem=f"{NOT_A_VALUE} If {holders} tags, set `tag_separator`.",
    )


def _warn_of_unread_tags(table: Table, marks: Marks, context: Context) -> None:
    labels, ignored = LabelIndex(context.known_labels), context.options.ignore_columns
    for name in table.arrow.column_names[:_MOST_SEARCHED]:
        if name not in ignored and (
            name in labels or _mentions(TagColumn.of(table, name), labels, marks, context)
        ):
            context.warn(
                f"Column {show(name)} seems to hold labels, but is not read as such. To learn "
                "from them, name it in `label_columns`."
            )


def _as_text(table: Table, name: str) -> TextColumn:
    position = table.positions[name]
    if table.is_numeric(position):
        # The usual column of 0 and 1 is its own codes, which spares sorting it.
        numbers = np.ascontiguousarray(table.numbers(position))
        if ((numbers == 0) | (numbers == 1)).all():
            return TextColumn(name, ["0", "1"], "category", numbers.astype(np.intp))
    return TagColumn.of(table, name).column


def _is_tag_column(source: TagColumn, marks: Marks, context: Context) -> bool:
    if context.schema is not None:
        return source.column.name not in LabelIndex(context.schema.labels)
    if context.options.tag_separator or _are_known_tags([source], context):
        return True
    if source.is_ours or len(source.class_names) > 2:
        return True
    # A lone x is a tag, unless it ticks some rows and leaves the others empty.
    column = source.column
    if all(marks(word) is Mark.CROSS for word in column.counts if word):
        return any(column.counts) and "" not in column.counts and bool((column.codes >= 0).all())
    return _holds_tags(source, marks)


def _are_known_tags(sources: Sequence[TagColumn], context: Context) -> bool:
    """A dataset tells tags from 0/1 columns where a few rows cannot, as with the lone tag y."""
    names, labels = {source.column.name for source in sources}, set(context.dataset.labels)
    if not labels:
        return False
    words = {word for source in sources for word in source.column.counts}
    are_named_as_labels = not names.isdisjoint(labels)
    return names <= context.dataset.tag_columns or (
        not are_named_as_labels and bool(words & labels)
    )


def _holds_tags(source: TagColumn, marks: Marks) -> bool:
    """Numbers, or yes and no with a stray word, are a faulty 0/1 column, not tags."""
    counts = source.column.counts
    if source.typed or any(shows_list(word) and marks(word) is None for word in counts):
        return True
    given = [word for word in counts if marks(word) not in (Mark.BLANK, Mark.UNKNOWN)]
    stray = [word for word in given if marks(word) is None]
    if stray and are_bits(given):
        return True
    if all(parse_number(word, ".") is not None for word in stray):
        return False
    wordy = stray + [word for word in given if marks(word) is Mark.CROSS]
    return 2 * sum(map(counts.__getitem__, wordy)) > sum(map(counts.__getitem__, given))


def _are_slots(table: Table, names: Sequence[str], marks: Marks, context: Context) -> bool:
    """Whether several columns hold tags, and not unusual words for on and off."""
    if context.schema is not None and any(
        map(LabelIndex(context.schema.labels).__contains__, names)
    ):
        # Unless each column holds its own name where its label applies.
        columns = (TagColumn.of(table, name).column for name in names)
        return all(column.counts.keys() <= {"", column.name} for column in columns)
    if context.dataset.labels and _are_known_tags([TagColumn.of(table, n) for n in names], context):
        return True
    sources = []
    for name in names:
        source = TagColumn.of(table, name)
        if any(marks(word) not in (Mark.BLANK, Mark.UNKNOWN) for word in source.column.counts):
            if not context.options.tag_separator and not _holds_tags(source, marks):
                return False
            sources.append(source)
    words = {word for s in sources for word in s.column.counts if marks(word) is None}
    are_tags = context.options.tag_separator or context.repeats_labels
    if not words or are_tags or any(map(shows_list, words)):
        return bool(words)

    # A row names a tag once, whereas "checked" or "negative" fills several of its columns.
    places = {word: place for place, word in enumerate(words)}
    cells = [source.column.translate(places) for source in sources[:_MOST_COMPARED]]
    repeats = sum(int((left == right).sum()) for left, right in combinations(cells, 2))
    is_either_or = len(words) == 2 and not np.isnan(cells).any()
    return len(words) > 1 and not is_either_or and repeats <= len(table) / 10


def _mentions(source: TagColumn, labels: LabelIndex, marks: Marks, context: Context) -> bool:
    """Whether most of a column's tags, and at least one, are among `labels`."""
    try:
        found = read_tags(source, marks, replace(context, warnings=[]))
    except LabelsetError:
        return False
    is_familiar = np.array([name in labels for name in found.names], bool)
    counts = found.on.sum(axis=0)
    return bool(is_familiar.any() and counts[is_familiar].sum() >= counts[~is_familiar].sum())


# The `labels` of a JSON body: lists of names, or 0/1 vectors

_NOT_BINARY = (
    "is not 0 or 1. Integers are never indices: use 0/1 vectors in every row, or names in every "
    "row; or say what it means with `label_values` or `label_threshold`."
)


def read_body(body: Mapping[str, Any], n_rows: int, marks: Marks, context: Context) -> LabelMatrix:
    if body.get("labels") is None:
        if context.takes_unlabelled:
            return unlabelled_rows(n_rows)
        raise InvalidDataError(f"To {context.purpose}, give labels: a list of names for each row.")
    rows = json_list(body, "labels", "rows")
    if len(rows) != n_rows:
        raise InvalidDataError(
            f"There are features for {count(n_rows, 'row')} but labels for {len(rows):,}. "
            "Give one list of labels for each row."
        )
    for index, row in enumerate(rows):
        if row is not None and not isinstance(row, list):
            raise InvalidDataError(
                f"Row {index + 1} of labels is {show(row)}. Write it as an array, such as "
                '["beach", "sunset"] or [1, 0, 1].'
            )

    names = json_names(body, "label_names")
    first = next((row for row in rows if row), None)
    if first is None or isinstance(first[0], str):
        return _from_names(rows, names, context)
    stated = vector_names(len(first), context) if names is None else tuple(names)
    return _from_vectors(rows, stated, marks, context)


def _from_names(rows: list[Any], names: list[str] | None, context: Context) -> LabelMatrix:
    allowed = LabelIndex(tuple(names or ()))
    for index, row in enumerate(rows):
        for tag in row or ():
            if not isinstance(tag, str) or not tag:
                check_nesting(tag, context.limits, depth=3)
                raise InvalidDataError(
                    f"Row {index + 1} of labels holds {show(tag)}, which is not a name. "
                    "Use names in every row, or 0/1 vectors in every row."
                )
            if names is not None and tag not in allowed:
                raise InvalidDataError(
                    f"Row {index + 1} of labels holds {show(tag)}, which is not in label_names. "
                    "Add it there, or omit label_names."
                )
    labels = LabelMatrix.of_tags(rows, context.limits, order=names or ())
    return labels if names is None else labels.renamed(names, allowed.places(labels.names))


def _from_vectors(
    rows: list[Any], names: tuple[str, ...], marks: Marks, context: Context
) -> LabelMatrix:
    check_labels(context.limits, len(rows), len(names))
    places = {"0": 0, "1": 1}
    codes = np.full((len(rows), len(names)), -1, np.int32)
    for index, row in enumerate(rows):
        if row is None:
            continue
        if len(row) != len(names):
            raise InvalidDataError(
                f"Row {index + 1} of labels has {count(len(row), 'value')}, but a 0/1 vector needs "
                f"{len(names):,}, for {listing(names)}. Integers are never indices: to list "
                "labels, write their names as strings."
            )
        if row.count(0) + row.count(1) == len(row):
            codes[index] = row
            continue
        for place, value in enumerate(row):
            if value is None:
                continue
            word = as_text(value + 0) if isinstance(value, int | float) else None
            if word is None or (word not in places and marks(word) is None):
                check_nesting(value, context.limits, depth=3)
                raise cell_error(index, names[place], value, _NOT_BINARY)
            codes[index, place] = places.setdefault(word, len(places))
    columns = (
        TextColumn(name, list(places), "category", cells.astype(np.intp))
        for name, cells in zip(names, codes.T, strict=True)
    )
    return read_indicators(names, columns, marks, context, absent="?", problem=_NOT_BINARY)
