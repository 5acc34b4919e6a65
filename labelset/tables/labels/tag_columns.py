"""Columns whose cells list labels: as tags, as 0/1 vectors, or as a value for each name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from core.arrays import Bools, Ints
from labelset.errors import InvalidDataError
from labelset.messages import count, listing, show
from labelset.tables.columns.plan import predicted_labels
from labelset.tables.context import Context, check_labels
from labelset.tables.labels.checks import check_separators
from labelset.tables.labels.indicators import Mark, Marks, read_indicators
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.tag_cells import Cell, split_cells
from labelset.tables.printed import are_values
from labelset.tables.schema import LABELS
from labelset.tables.spelling import parse_number
from labelset.tables.table import Table, TextColumn

_NO_CLASS = "-1"  # as Hugging Face marks the rows of a test set
_QUOTED_LIST = re.compile(r"""[\[{].*["']""")
_DELIMITED = re.compile(r"""^[\[{(]|["']""")


class TagColumn(NamedTuple):
    """A column as text, and the lists and objects that some of its words stand for."""

    column: TextColumn
    typed: Mapping[str, Any]
    class_names: Sequence[str] = ()
    is_ours: bool = False
    """Whether labelset wrote it, and so lists names, whatever they look like."""

    @classmethod
    def of(cls, table: Table, name: str) -> "TagColumn":
        position, class_names = table.positions[name], table.class_names.get(name, ())
        is_ours = name.endswith(LABELS) and name == predicted_labels(table.names)
        if (values := table.objects(position)) is None:
            return cls(table.text(position), {}, class_names, is_ours)
        places: dict[str, int] = {}
        codes, typed = [], {}
        for value in values:
            word = value.strip() if isinstance(value, str) else str(value)
            codes.append(-1 if value is None else places.setdefault(word, len(places)))
            if value is not None and not isinstance(value, str):
                typed[word] = value
        column = TextColumn(name, list(places), "category", np.array(codes, np.intp))
        return cls(column, typed, class_names, is_ours)


def read_tags(source: TagColumn, marks: Marks, context: Context) -> LabelMatrix:
    labels = _read_cells(source, marks, context)
    classes = {str(number): name for number, name in enumerate(source.class_names)}
    # A model that learned the numbers goes on knowing them.
    is_numbered = context.schema and not classes.keys().isdisjoint(context.schema.labels)
    if not classes or is_numbered or not classes.keys() >= {*labels.names} - {_NO_CLASS}:
        return labels
    kept = [place for place, name in enumerate(labels.names) if name != _NO_CLASS]
    on, unknown = labels.on[:, kept], labels.unknown[:, kept]
    is_labelled = labels.is_labelled & (np.diff(on.indptr) == np.diff(labels.on.indptr))
    names = tuple(classes[labels.names[place]] for place in kept)
    return replace(labels, names=names, on=on, unknown=unknown, is_labelled=is_labelled)


def _read_cells(source: TagColumn, marks: Marks, context: Context) -> LabelMatrix:
    column = source.column
    cells = split_cells(column, source.typed, context)
    # A null list is unknown, but in a column of text nothing tells null from an empty cell.
    missing: list[Any] | None = [] if column.is_loose else None
    distinct = [*map(cells.get, column.words), missing]
    has_objects = any(isinstance(cell, dict) and cell for cell in distinct)
    width = 0 if has_objects or source.is_ours else vector_width(column, cells, marks)
    if has_objects:
        if not lists_only_what_is_on(distinct, marks):
            return read_named_values(column, distinct, marks, context)
    elif width and not _are_known(cells, width, context):
        return read_vectors(column, distinct, width, marks, context)

    tags = _tags_of(column, cells, marks, context)
    labels = _spread([*map(tags.get, column.words), missing], column.codes, context)
    labels = replace(labels, are_listed=all(_QUOTED_LIST.match(w) for w in tags if tags[w]))
    is_empty = np.array([*(not word for word in column.words), column.is_loose])[column.codes]
    return _with_empty_rows(labels, is_empty, f"Column {show(column.name)} is", marks, context)


def _are_known(cells: Mapping[str, Cell], width: int, context: Context) -> bool:
    """Whether cells such as 0|1 list a dataset's labels, as they are too short for its vectors."""
    labels = set(context.dataset.labels)
    return width != len(labels) and all(labels.issuperset(cell or ()) for cell in cells.values())


def read_slots(sources: Sequence[TagColumn], marks: Marks, context: Context) -> LabelMatrix:
    """Several columns of tags, such as tag1, tag2 and tag3. A blank is then an unused slot."""
    by_column: list[list[list[str] | None]] = []
    for column, typed, *_ in sources:
        cells = split_cells(column, typed, context)
        if not lists_only_what_is_on(cells.values(), marks) or vector_width(column, cells, marks):
            raise InvalidDataError(
                f"Column {show(column.name)} gives each label a value, so it must be the only one "
                "in `label_columns`."
            )
        tags = _tags_of(column, cells, marks, context)
        tags["None"] = None  # as Python writes an unused slot
        by_column.append([*map(tags.get, column.words), []])
    codes = np.column_stack([source.column.codes for source in sources])
    combinations, codes = np.unique(codes, axis=0, return_inverse=True)
    rows, is_empty = [], []
    for combination in combinations.tolist():
        slots = [column[code] for column, code in zip(by_column, combination, strict=True)]
        words = [s.column.words[c] for s, c in zip(sources, combination, strict=True) if c >= 0]
        joined = [tag for slot in slots for tag in slot or ()]
        is_unknown = "?" in words or (slots[0] is None and not joined)
        rows.append(None if is_unknown else joined)
        is_empty.append(not any(words))
    subject = f"Columns {listing([source.column.name for source in sources])} are"
    labels = _spread(rows, codes, context)
    return _with_empty_rows(labels, np.array(is_empty)[codes], subject, marks, context)


def _tags_of(
    column: TextColumn, cells: Mapping[str, Cell], marks: Marks, context: Context
) -> dict[str, list[str] | None]:
    tags = {word: _tags(word, cell, marks) for word, cell in cells.items()}
    # In a list, or in quotes, a separator is plainly part of its tag.
    plain = {word: row for word, row in tags.items() if not _DELIMITED.search(word)}
    check_separators(column, plain, context)
    return tags


def _tags(word: str, cell: Cell, marks: Marks) -> list[str] | None:
    """One unknown tag leaves the whole set unknown."""
    if marks.has_stated and (stated := marks.stated(word)) in (Mark.OFF, Mark.UNKNOWN):
        return [] if stated is Mark.OFF else None
    if cell is None or None in cell or "?" in cell:
        return None
    tags = list(map(str, cell))
    if not marks.has_stated:
        return tags
    meanings = list(map(marks.stated, tags))
    kept = [tag for tag, meaning in zip(tags, meanings, strict=True) if meaning is not Mark.OFF]
    return None if Mark.UNKNOWN in meanings else kept


def _spread(distinct: list[list[str] | None], codes: Ints, context: Context) -> LabelMatrix:
    """From distinct cells to rows, with the labels in the order of their first rows."""
    codes, first_rows = codes % len(distinct), np.full(len(distinct), len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    order = (tag for code in first_rows.argsort().tolist() for tag in distinct[code] or ())
    return LabelMatrix.of_tags(distinct, context.limits, order).take(codes, context.limits)


def _with_empty_rows(
    labels: LabelMatrix, is_empty: Bools, subject: str, marks: Marks, context: Context
) -> LabelMatrix:
    if (is_empty.all() and not context.joins_stored_rows) or marks.stated("") is Mark.UNKNOWN:
        return replace(labels, is_labelled=labels.is_labelled & ~is_empty)
    if is_empty.any() and marks.stated("") is None:
        context.warn(
            f"{subject} empty in {count(int(is_empty.sum()), 'row')}, read as having no label. "
            "Write ? where the labels are unknown."
        )
    return labels


# Cells that give every label a value: [0, 1, 1], or {"beach": 0, "night": 1}

_LETTERED = frozenset({"yes", "no", "y", "n", "t", "f", "?"})


def vector_names(width: int, context: Context) -> tuple[str, ...]:
    return context.schema.labels if context.schema else tuple(map(str, range(width)))


def vector_width(column: TextColumn, cells: Mapping[str, Cell], marks: Marks) -> int:
    """The length of the cells if they are vectors, and not tags such as 0 and 1; else 0.

    Shares, or numbers that keep repeating in a cell, are no ids either. They count as vectors, so
    that their values are refused.
    """
    rows = {word: cell for word, cell in cells.items() if word and cell is not None}
    items = set().union(*rows.values())
    words = {item for item in items if item and marks.stated(item) is None}
    if not rows or not are_values([word for word in words if word.lower() not in _LETTERED]):
        return 0
    others = {word for word in words if marks(word) is None}
    unstated = ([item for item in row if item in words] for row in rows.values())
    repeating = sum(len(set(row)) < len(row) for row in unstated)
    width = len(rows[max(rows, key=column.counts.__getitem__)])
    if ragged := [word for word, row in rows.items() if len(row) != width]:
        if repeating and not others:
            raise column.error(ragged, f"is not a 0/1 vector of {width:,} values, as others are.")
        return 0
    are_shares = all(0 < (parse_number(word, ".") or 0) < 1 for word in others)
    return width if width > 1 and (are_shares or 4 * repeating > len(rows)) else 0


def read_vectors(
    column: TextColumn, distinct: Sequence[Cell], width: int, marks: Marks, context: Context
) -> LabelMatrix:
    """`distinct` holds a cell for each of the column's words, and last one for a missing cell."""
    names = vector_names(width, context)
    if len(names) != width:
        raise InvalidDataError(
            f"The labels are 0/1 vectors of {width:,} values, but the model has {len(names):,}."
        )
    return _read_values(
        column, (cell or [None] * width for cell in distinct), names, marks, context
    )


def read_named_values(
    column: TextColumn, distinct: Sequence[Cell], marks: Marks, context: Context
) -> LabelMatrix:
    """A name that an object leaves out is like an empty cell."""
    names = tuple(dict.fromkeys(name for cell in distinct for name in cell or () if name))

    def values(cell: Cell) -> list[str | None]:
        if isinstance(cell, dict):
            return [cell.get(name, "") for name in names]
        if cell is None or None in cell:
            return [None] * len(names)
        return ["1" if name in cell else "0" for name in names]

    return _read_values(column, map(values, distinct), names, marks, context)


def lists_only_what_is_on(cells: Iterable[Cell], marks: Marks) -> bool:
    """Whether objects such as {"beach": true} are no more than lists of their names."""
    values = {word for cell in cells if isinstance(cell, dict) for word in cell.values()}
    return marks.stated("") is None and all(marks(word) is Mark.ON for word in values)


def _read_values(
    column: TextColumn,
    distinct: Iterable[Iterable[str | None]],
    names: Sequence[str],
    marks: Marks,
    context: Context,
) -> LabelMatrix:
    check_labels(context.limits, len(column.codes), len(names))
    places: dict[str, int] = {}
    items = ("?" if item is None else item for row in distinct for item in row)
    codes = np.fromiter((places.setdefault(item, len(places)) for item in items), np.intp)
    words, by_label = list(places), codes.reshape(-1, len(names)).T
    columns = (TextColumn(column.name, words, "category", c[column.codes]) for c in by_label)
    return read_indicators(names, columns, marks, context)
