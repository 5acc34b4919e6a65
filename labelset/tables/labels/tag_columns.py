"""Columns whose cells list labels: as tags, as 0/1 vectors, or as a value for each name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from core.arrays import Bools, Ints
from labelset.errors import InvalidDataError
from labelset.messages import count, listing, show
from labelset.tables.context import Context
from labelset.tables.labels.checks import check_separators
from labelset.tables.labels.indicators import Mark, Marks
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.structures import Cell
from labelset.tables.labels.tag_cells import split_cells
from labelset.tables.labels.vectors import (
    lists_only_what_is_on,
    read_named_values,
    read_vectors,
    vector_width,
)
from labelset.tables.table import Table, TextColumn

_DELIMITED = re.compile(r"""^[\[{(]|["']""")


class Source(NamedTuple):
    """A column as text, and the lists and objects that some of its words stand for."""

    column: TextColumn
    typed: Mapping[str, Any]

    @classmethod
    def of(cls, table: Table, name: str) -> "Source":
        position = table.positions[name]
        if (values := table.objects(position)) is None:
            return cls(table.text(position), {})
        places: dict[str, int] = {}
        codes, typed = [], {}
        for value in values:
            word = value.strip() if isinstance(value, str) else str(value)
            codes.append(-1 if value is None else places.setdefault(word, len(places)))
            if value is not None and not isinstance(value, str):
                typed[word] = value
        return cls(TextColumn(name, list(places), "category", np.array(codes, np.intp)), typed)


def read_tags(source: Source, marks: Marks, context: Context) -> LabelMatrix:
    column = source.column
    cells = split_cells(column, source.typed, context)
    # A null list is unknown, but in a column of text nothing tells null from an empty cell.
    missing: list[Any] | None = [] if column.is_loose else None
    distinct = [*map(cells.get, column.words), missing]
    if any(isinstance(cell, dict) and cell for cell in distinct):
        if not lists_only_what_is_on(distinct, marks):
            return read_named_values(column, distinct, marks, context)
    elif width := vector_width(column, cells, marks):
        return read_vectors(column, distinct, width, marks, context)

    tags = _tags_of(column, cells, marks, context)
    labels = _spread([*map(tags.get, column.words), missing], column.codes, context)
    is_empty = np.array([*(not word for word in column.words), column.is_loose])[column.codes]
    return _with_empty_rows(labels, is_empty, f"Column {show(column.name)} is", marks, context)


def read_slots(sources: Sequence[Source], marks: Marks, context: Context) -> LabelMatrix:
    """Several columns of tags, such as tag1, tag2 and tag3. A gap is then an unused slot."""
    by_column: list[list[list[str] | None]] = []
    for column, typed in sources:
        cells = split_cells(column, typed, context)
        if not lists_only_what_is_on(cells.values(), marks) or vector_width(column, cells, marks):
            raise InvalidDataError(
                f"Column {show(column.name)} gives each label a value, so it must be the only one "
                "in label_columns."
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
    if is_empty.all() or marks.stated("") is Mark.UNKNOWN:
        return replace(labels, is_labelled=labels.is_labelled & ~is_empty)
    if is_empty.any() and marks.stated("") is None:
        context.warn(
            f"{subject} empty in {count(int(is_empty.sum()), 'row')}, read as having no label. "
            "Write ? where the labels are unknown."
        )
    return labels
