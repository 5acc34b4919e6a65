"""Which columns of a table hold its labels, and in which layout."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import combinations

import numpy as np

from labelset.errors import InvalidDataError, LabelsetError
from labelset.messages import listing
from labelset.tables.context import Context, check_labels
from labelset.tables.dataset import Schema
from labelset.tables.labels.indicators import NOT_A_VALUE, Mark, Marks, read_indicators
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.names import Names
from labelset.tables.labels.tag_cells import are_bits, shows_list
from labelset.tables.labels.tag_columns import Source, read_slots, read_tags
from labelset.tables.spelling import parse_number
from labelset.tables.table import Table, TextColumn

NAME_THE_LABELS = "Name them with label_columns: several 0/1 columns, or one column of tags."

_MOST_COMPARED = 8


def expand_patterns(names: Sequence[str], context: Context) -> tuple[str, ...]:
    """`label_columns`, with the columns that a pattern such as NR-* matches in its place.

    A column of that very name comes first. A pattern that matches nothing is left as it is.
    """
    options = context.options
    taken = {*options.ignore_columns, *options.role_columns.values()}
    taken.update(context.schema.positions if context.schema else ())
    present, free = set(names), [name for name in names if name not in taken]
    chosen: list[str] = []
    for given in options.label_columns:
        # Brackets are tried as part of the name first, as in "topics[*]".
        patterns = () if given in present else (given.replace("[", "[[]"), given)
        matches = ([name for name in free if fnmatchcase(name, pattern)] for pattern in patterns)
        chosen += next(filter(None, matches), [given])
    return tuple(dict.fromkeys(chosen))


def label_columns_of(schema: Schema, table: Table, marks: Marks, context: Context) -> set[str]:
    """The columns named as the model's labels, or else the one whose tags mention them."""
    taken = {*context.options.ignore_columns, *context.options.role_columns.values()}
    spare = [name for name in table.names if name not in schema.positions and name not in taken]
    labels = Names(schema.labels)
    if named := {name for name in spare if name in labels}:
        if unused := [name for name in spare if name not in named]:
            context.warn(
                f"Columns that the model does not know are not scored: {listing(unused)}. "
                "If any is a label, name all labels with label_columns."
            )
        return named
    tagged = [name for name in spare if _mentions(Source.of(table, name), labels, marks, context)]
    if len(tagged) != 1:
        found = f"Each of {listing(tagged)} may hold" if tagged else "No column seems to hold"
        raise InvalidDataError(f"{found} the labels of the model. {NAME_THE_LABELS}")
    return set(tagged)


def read_columns(table: Table, names: Sequence[str], marks: Marks, context: Context) -> LabelMatrix:
    if len(names) == 1:
        source = Source.of(table, names[0])
        if _is_tag_column(source, marks, context):
            return read_tags(source, marks, context)
    elif _are_slots(table, names, marks, context):
        return read_slots([Source.of(table, name) for name in names], marks, context)

    check_labels(context.limits, len(table), len(names))
    holders = "the column holds" if len(names) == 1 else "the columns hold"
    return read_indicators(
        names,
        (_as_text(table, name) for name in names),
        marks,
        context,
        absent="?" if table.format == "arff" else "",
        problem=f"{NOT_A_VALUE} If {holders} tags, set tag_separator.",
    )


def _as_text(table: Table, name: str) -> TextColumn:
    position = table.positions[name]
    if table.is_numeric(position):
        # The usual column of 0 and 1 is its own codes, which spares sorting it.
        numbers = np.ascontiguousarray(table.numbers(position))
        if ((numbers == 0) | (numbers == 1)).all():
            return TextColumn(name, ["0", "1"], "category", numbers.astype(np.intp))
    return Source.of(table, name).column


def _is_tag_column(source: Source, marks: Marks, context: Context) -> bool:
    if context.schema is not None:
        return source.column.name not in Names(context.schema.labels)
    if context.options.tag_separator:
        return True
    # A lone x is a tag, unless it ticks some rows and leaves the others empty.
    column = source.column
    if all(marks(word) is Mark.CROSS for word in column.counts if word):
        return any(column.counts) and "" not in column.counts and bool((column.codes >= 0).all())
    return _holds_tags(source, marks)


def _holds_tags(source: Source, marks: Marks) -> bool:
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
    if context.schema is not None and any(map(Names(context.schema.labels).__contains__, names)):
        # Unless each column holds its own name where its label applies.
        columns = (Source.of(table, name).column for name in names)
        return all(column.counts.keys() <= {"", column.name} for column in columns)
    sources = []
    for name in names:
        source = Source.of(table, name)
        if any(marks(word) not in (Mark.BLANK, Mark.UNKNOWN) for word in source.column.counts):
            if not context.options.tag_separator and not _holds_tags(source, marks):
                return False
            sources.append(source)
    words = {word for s in sources for word in s.column.counts if marks(word) is None}
    if not words or context.options.tag_separator or any(map(shows_list, words)):
        return bool(words)

    # A row names a tag once, whereas "checked" or "negative" fills several of its columns.
    places = {word: place for place, word in enumerate(words)}
    cells = [source.column.translate(places) for source in sources[:_MOST_COMPARED]]
    repeats = sum(int((left == right).sum()) for left, right in combinations(cells, 2))
    is_either_or = len(words) == 2 and not np.isnan(cells).any()
    return len(words) > 1 and not is_either_or and repeats <= len(table) / 10


def _mentions(source: Source, labels: Names, marks: Marks, context: Context) -> bool:
    """Whether most of a column's tags, and at least one, are among `labels`."""
    try:
        found = read_tags(source, marks, replace(context, warnings=[]))
    except LabelsetError:
        return False
    is_familiar = np.array([name in labels for name in found.names], bool)
    counts = found.on.sum(axis=0)
    return bool(is_familiar.any() and counts[is_familiar].sum() >= counts[~is_familiar].sum())
