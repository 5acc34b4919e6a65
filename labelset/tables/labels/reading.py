"""From a table, a JSON body or lists of tags to the finished labels of each item."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints
from labelset.errors import InvalidDataError
from labelset.messages import count, listing, show
from labelset.tables.columns.plan import (
    ANNOTATION_ID,
    ANSWER,
    INPUT_HASH,
    bookkeeping_columns,
    is_identifier_name,
)
from labelset.tables.context import Context, check_labels
from labelset.tables.labels.checks import DISAGREEMENT, check_names, training_warnings
from labelset.tables.labels.declared import with_declared
from labelset.tables.labels.indicators import Marks
from labelset.tables.labels.layouts import label_columns_of, read_body, read_columns
from labelset.tables.labels.matrix import (
    LabelIndex,
    LabelMatrix,
    align,
    indicator_matrix,
    merge_spellings,
)
from labelset.tables.labels.reviews import only_reviewed
from labelset.tables.labels.tag_columns import TagColumn, read_tags
from labelset.tables.schema import LABELS, UNKNOWN_LABELS
from labelset.tables.spelling import MISSING
from labelset.tables.table import Table


@dataclass(frozen=True)
class Labels:
    """The items of which some label is known. With a model, its labels come first."""

    names: tuple[str, ...]
    on: Annotated[Bools | csr_array, "items labels"]
    """Sparse if the labels are many. False where a label is unknown."""
    known: Annotated[Bools, "items labels"] | None
    """None if every cell is."""
    rows: Annotated[Ints, "items"]
    """The row of the source that holds each item's features, in ascending order."""
    left_out: int
    columns: tuple[str, ...] = ()
    """The columns of the table that held the labels."""
    from_tags: bool = True
    """Tags rule out every label that they omit; 0/1 columns speak only for themselves."""
    unlabelled: Annotated[Ints, "others"] | None = None
    """Like `rows`, for the items with no known label. They are kept only beside declared labels."""


_MOST_DENSE = 2_000


def from_table(table: Table, context: Context) -> Labels:
    marks = Marks(context.options, table.decimal)
    chosen = set(context.options.label_columns)
    if context.schema and not chosen:
        chosen = label_columns_of(context.schema, table, marks, context)
    columns = tuple(name for name in table.names if name in chosen)
    labels = without_summary_rows(read_columns(table, columns, marks, context), table, context)
    _check_repeats(labels, table, columns, context)
    if columns == (LABELS,) and UNKNOWN_LABELS in table.positions:  # a dataset's export
        quiet = replace(context, warnings=[])
        unknown = read_tags(TagColumn.of(table, UNKNOWN_LABELS), marks, quiet)
        labels, columns = _with_unknown(labels, unknown), (LABELS, UNKNOWN_LABELS)
    if labels.from_tags:
        labels = merge_spellings(labels, context)
        check_names(labels, context, are_stated=False)
    labels, key = _as_annotated(labels, table, columns, context)
    items = join_items(labels, table, chosen, context.options.id_column or key, context)
    return replace(_finish(*only_reviewed(*items, table, context), context), columns=columns)


def from_body(body: Mapping[str, Any], table: Table, context: Context) -> Labels:
    """`table` holds the body's features."""
    labels = read_body(body, len(table), Marks(context.options), context)
    if labels.from_tags and body.get("label_names") is None:
        labels = merge_spellings(labels, context)
        check_names(labels, context, are_stated=True)
    items = join_items(labels, table, (), context.options.id_column, context)
    return _finish(*only_reviewed(*items, table, context), context)


def from_lists(
    tags: Sequence[Sequence[str] | None],
    order: Sequence[str],
    context: Context,
    unknown: Sequence[Sequence[str] | None] = (),
) -> Labels:
    """Tags that are parsed already. `unknown` names the labels that each row leaves open."""
    labels = LabelMatrix.of_tags(tags, context.limits, order)
    if any(unknown):
        labels = _with_unknown(labels, LabelMatrix.of_tags(unknown, context.limits))
    return _finish(merge_spellings(labels, context), np.arange(len(tags)), context)


def _with_unknown(labels: LabelMatrix, unknown: LabelMatrix) -> LabelMatrix:
    """`unknown` is on where a label is unknown, unless `labels` has it on."""
    names = tuple(dict.fromkeys([*labels.names, *unknown.names]))
    labels = labels.renamed(names, range(len(labels.names)))
    cells = unknown.renamed(names, LabelIndex(names).places(unknown.names)).on > labels.on
    is_labelled = labels.is_labelled & (np.diff(cells.indptr) < max(1, len(names)))
    return replace(labels, unknown=cells, is_labelled=is_labelled)


def _finish(labels: LabelMatrix, rows: Ints, context: Context) -> Labels:
    unlabelled = None
    if context.takes_unlabelled:
        labels = with_declared(labels, context) if context.declared else labels
        rows, unlabelled = rows[labels.is_labelled], rows[~labels.is_labelled]
        labels = labels.take(np.flatnonzero(labels.is_labelled), context.limits)
    elif not labels.is_labelled.any():
        other = "" if context.schema else ", or list them in `label_descriptions`"
        raise InvalidDataError(
            "No row has all of its labels known, or even some. Such data can be predicted; "
            f"to {context.purpose}, fill in the labels{other}."
        )
    if not labels.names and not context.known_labels:
        raise InvalidDataError("No row has any label, so there is nothing to learn. Add labels.")
    if left_out := (rows[~labels.is_labelled] + 1).tolist():
        context.warn(
            f"Left out {count(len(left_out), 'row')} with no known label: row {listing(left_out)}."
            + " To keep such rows for labelling, give `label_descriptions`." * context.is_part
        )
        rows = rows[labels.is_labelled]
        labels = labels.take(np.flatnonzero(labels.is_labelled), context.limits)
    if context.schema is not None:
        labels = align(labels, context.schema.labels, context)
    if unknown := labels.unknown.nnz:
        context.warn(
            f"Unknown label cells: {unknown:,} of {len(rows) * len(labels.names):,}. "
            "Their rows are kept, and only the known cells count."
        )
    if context.purpose == "train" and not context.is_part:
        for warning in training_warnings(labels, context.declared):
            context.warn(warning)

    is_dense = bool(unknown) or len(labels.names) <= _MOST_DENSE
    if is_dense:
        check_labels(context.limits, *labels.on.shape)
    on = labels.on.toarray() if is_dense else labels.on.sorted_indices()
    known = ~labels.unknown.toarray() if unknown else None
    return Labels(labels.names, on, known, rows, len(left_out), (), labels.from_tags, unlabelled)


def _check_repeats(
    labels: LabelMatrix, table: Table, columns: Sequence[str], context: Context
) -> None:
    """A header may repeat the name of a column of tags. pandas then numbers the repeats."""
    if context.repeats_labels and not labels.from_tags:
        raise InvalidDataError(
            f"Several 0/1 columns among {listing(columns)} have one name. Rename or remove them."
        )
    if not labels.from_tags:
        return
    used = {*columns, *context.options.ignore_columns, *context.options.feature_types}
    numbered = (f"{name}.{n}" for name in columns for n in range(1, _MOST_COLUMNS))
    if others := [name for name in numbered if name in table.positions and name not in used]:
        context.warn(
            f"Columns named like the labels' are not read as labels: {listing(others)}. If they "
            "hold further tags, name them in `label_columns` too."
        )


# The exports of labelling tools


def _as_annotated(
    labels: LabelMatrix, table: Table, columns: Sequence[str], context: Context
) -> tuple[LabelMatrix, str | None]:
    """Such an export has a row for each annotation, which may not count, and a key to its item."""
    tools, key = bookkeeping_columns(table.arrow.column_names), None
    if ANNOTATION_ID in tools:
        labels = replace(
            labels, is_labelled=labels.is_labelled & (_codes(table, ANNOTATION_ID) >= 0)
        )
        key = "id"
    elif ANSWER in tools or (ANSWER in table.positions and {*columns} <= {"accept", "label"}):
        answers = table.text(table.positions[ANSWER])
        if not labels.from_tags or not answers.counts.keys() <= {"accept", "reject", "ignore", ""}:
            return labels, None
        if ANSWER not in tools and ANSWER not in context.options.feature_types:
            context.settle(ignore_columns=(*context.options.ignore_columns, ANSWER))
        verdicts = answers.translate({"accept": 1, "reject": 0})
        if columns == ("label",):
            labels, key = _with_verdicts(labels, verdicts, context), INPUT_HASH
        else:
            labels = replace(labels, is_labelled=labels.is_labelled & (verdicts == 1))
        context.warn(f"The column {show(ANSWER)} says which rows' labels were accepted.")
    return labels, key


def _with_verdicts(labels: LabelMatrix, verdicts: Floats, context: Context) -> LabelMatrix:
    """Each row accepts or rejects the label that it names, and says nothing of the others."""
    check_labels(context.limits, *labels.on.shape)
    asked = labels.on.toarray() & ~np.isnan(verdicts)[:, np.newaxis]
    on = csr_array(asked & (verdicts == 1)[:, np.newaxis])
    return LabelMatrix(labels.names, on, csr_array(~asked), asked.any(axis=1), from_tags=False)


# The long format: a row for each item and tag, tied together by `id_column`

_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}")
_FILE_NAME = re.compile("image|img|file|path", re.IGNORECASE)
_MOST_COLUMNS = 64
_MOST_ROWS = 20_000


def join_items(
    labels: LabelMatrix,
    table: Table,
    label_columns: Collection[str],
    id_column: str | None,
    context: Context,
) -> tuple[LabelMatrix, Ints]:
    """The labels of each item, and the first of its rows."""
    n_rows = len(labels.is_labelled)
    if id_column not in table.positions:
        if labels.from_tags and np.diff(labels.on.indptr).max() == 1:
            _warn_of_long_format(labels, table, label_columns, context)
        return labels, np.arange(n_rows)

    check_keys(table, id_column, context)
    codes = _codes(table, id_column)
    # A row without an id is an item of its own.
    codes = np.where(codes < 0, -1 - np.arange(n_rows), codes)
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    rows, items = np.unique(firsts[groups], return_inverse=True)
    if len(rows) == n_rows:
        return labels, rows

    joined = f"Joined {count(n_rows, 'row')} into {count(len(rows), 'item')} by {show(id_column)}."
    tools = bookkeeping_columns(table.arrow.column_names)
    others = _other_columns(table, {*label_columns, *context.options.ignore_columns, *tools})
    if varying := [name for name, cells in others if (cells != cells[rows][items]).any()]:
        joined += f" Rows with one id differ in {listing(varying)}; the first row of each is used."
    context.warn(joined)

    # A cell is known if any of the item's rows knows it.
    labelled = np.flatnonzero(labels.is_labelled)
    members = indicator_matrix(items[labelled], labelled, (len(rows), n_rows)).astype(np.int32)
    sizes, votes, unknown = members.sum(axis=1), members @ labels.on, members @ labels.unknown
    on = votes > 0
    # In the long format, each row gives its item one new tag.
    is_long = labels.from_tags and np.diff(labels.on.indptr).max() <= 1 and not tools
    if not is_long or (votes.data > 1).any():
        cells = csr_array(votes + unknown.multiply(on)).tocoo()
        if disputed := len(np.unique(cells.row[cells.data < sizes[cells.row]])):
            context.warn(DISAGREEMENT.format(count(disputed, "item")))
    unknown.data = unknown.data == sizes.repeat(np.diff(unknown.indptr))
    unknown.eliminate_zeros()
    return replace(labels, on=on, unknown=unknown, is_labelled=sizes > 0), rows


def check_keys(table: Table, name: str, context: Context) -> None:
    """Refuse ids or groups that have lost their last digits, as distinct ones are now equal."""
    if table.format == "dataset":  # what was stored once stays readable
        return
    column, array = table.text(table.positions[name]), table.arrays.get(table.positions[name])
    rounded = [word for word in column.counts if _SCIENTIFIC.fullmatch(word)]
    if array is None or pa.types.is_floating(array.type):
        is_single = array is None or array.type == pa.float32()
        exact = 2**24 if is_single else 1e15 if table.format == "xlsx" else 2**53
        rounded += [word for word in column.counts if abs(float(word)) >= exact]
    cause = "as a spreadsheet or a floating-point column does to long numbers"
    if rounded:
        problem = f"has been rounded, {cause}. Restore the column, and keep it as text."
        raise column.error(rounded, problem)
    long = [word for word in column.counts if len(word) > 16 and word.isdigit()]
    if long and not any(word[15:].strip("0") for word in long):
        context.warn(
            f"Values of {show(name)} such as {show(long[0])} seem rounded to 15 digits, {cause}. "
            "If so, restore the column, and keep it as text."
        )


def _warn_of_long_format(
    labels: LabelMatrix, table: Table, label_columns: Collection[str], context: Context
) -> None:
    """Look for a column whose values come back with a new tag each time, too often for chance."""
    rows = np.flatnonzero(np.diff(labels.on.indptr))[:_MOST_ROWS]
    tags = labels.on.indices[: len(rows)]
    chance_of_same_tag = ((np.bincount(tags) / len(tags)) ** 2).sum()
    found: dict[str, int] = {}
    others = list(_other_columns(table, label_columns))
    # A customer comes back with new messages, but an image with only numbers for each finding.
    has_own_text = any(
        not table.is_numeric(table.positions[name]) and cells.max() >= 0.9 * len(cells) - 1
        for name, cells in others
    )
    for name, cells in others:
        is_given = cells[rows] >= 0
        codes = cells[rows][is_given]
        n_items = len(np.unique(codes))
        repeats = len(codes) - n_items
        same_tag = len(codes) - len(np.unique(codes * len(labels.names) + tags[is_given]))
        if n_items < 3 or repeats < max(2, len(rows) / 50):
            continue
        is_key = is_identifier_name(name) or _FILE_NAME.search(name)
        if is_key and not has_own_text and same_tag < repeats and n_items >= len(rows) / 20:
            found[name] = n_items
        if same_tag > repeats / 20:
            continue
        are_adjacent = np.count_nonzero(np.diff(codes) == 0) >= 0.9 * repeats
        if are_adjacent or repeats * chance_of_same_tag >= 5 + 3 * same_tag:
            found[name] = n_items
    if found:
        name = max(found, key=found.__getitem__)
        context.warn(
            f"Each row has one tag, and the values of {show(name)} come back with other tags: "
            f"{count(len(rows), 'row')} may be {count(found[name], 'item')}. To join an item's "
            "tags, set `id_column` to the column that identifies it."
        )


def _other_columns(table: Table, left_out: Collection[str]) -> Iterator[tuple[str, Ints]]:
    names = (name for name in table.names if name not in left_out)
    return ((name, _codes(table, name)) for name in islice(names, _MOST_COLUMNS))


def _codes(table: Table, name: str) -> Ints:
    """Equal cells get equal numbers, and empty ones -1."""
    if table.is_numeric(position := table.positions[name]):
        return np.asarray(table.encoded(position).indices.fill_null(-1), np.int64)
    column = TagColumn.of(table, name).column
    places = {word: place for place, word in enumerate(column.words)} | {"": -1}
    return np.array([*map(places.__getitem__, column.words), -1])[column.codes]


# Units below the header and totals at the end, which would pass for rows without tags

_SPREADSHEETS = ("csv", "tsv", "xlsx")
_TOTALS = {"total", "totals", "grand total", "sum"}


def without_summary_rows(labels: LabelMatrix, table: Table, context: Context) -> LabelMatrix:
    if table.format not in _SPREADSHEETS or not labels.from_tags:
        return labels
    is_labelled, sizes = labels.is_labelled.copy(), np.diff(labels.on.indptr)
    for row, what, fits in ((0, "units", _is_units), (len(table) - 1, "totals", _is_totals)):
        if is_labelled[row] and not sizes[row] and fits(table):
            is_labelled[row] = False
            context.warn(f"Row {row + 1:,} looks like a line of {what}; its labels are not known.")
    return replace(labels, is_labelled=is_labelled)


def _is_units(table: Table) -> bool:
    """Dashes and blanks only. Units such as "kg" are refused later, as stray words."""
    numbers = (table.numbers(p)[0] for p in range(len(table.names)) if table.is_numeric(p))
    return all(map(np.isnan, numbers)) and MISSING.issuperset(word for word, _ in _words(table, 0))


def _is_totals(table: Table) -> bool:
    return any(
        word in _TOTALS and np.count_nonzero(codes == codes[-1]) == 1
        for word, codes in _words(table, -1)
    )


def _words(table: Table, row: int) -> Iterator[tuple[str, Ints]]:
    """The row's cells of text, each with the codes of its column."""
    for column in (table.text(p) for p in range(len(table.names)) if not table.is_numeric(p)):
        if column.codes[row] >= 0:
            yield column.words[column.codes[row]].strip().lower().removesuffix(":"), column.codes
