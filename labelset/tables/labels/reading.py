"""The ways in: from a table, a JSON body or numbered tags to finished labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from core.arrays import Ints
from labelset.errors import InvalidDataError
from labelset.messages import count, listing
from labelset.tables.context import Context, check_labels
from labelset.tables.labels.base import Labels
from labelset.tables.labels.body import read_body
from labelset.tables.labels.checks import check_names, training_warnings
from labelset.tables.labels.indicators import Marks
from labelset.tables.labels.items import join_items
from labelset.tables.labels.layouts import expand_patterns, label_columns_of, read_columns
from labelset.tables.labels.matrix import LabelMatrix
from labelset.tables.labels.names import align, merge_spellings
from labelset.tables.labels.summary_rows import without_summary_rows
from labelset.tables.table import Table

__all__ = ["Labels", "expand_patterns", "from_body", "from_numbered", "from_table"]

_MOST_DENSE = 2_000


def from_table(table: Table, context: Context) -> Labels:
    marks = Marks(context.options.label_values, table.decimal)
    chosen = set(context.options.label_columns)
    if context.schema and not chosen:
        chosen = label_columns_of(context.schema, table, marks, context)
    columns = tuple(name for name in table.names if name in chosen)
    labels = without_summary_rows(read_columns(table, columns, marks, context), table, context)
    if labels.from_tags:
        labels = merge_spellings(labels, context)
        check_names(labels, context, are_stated=False)
    return replace(_finish(*join_items(labels, table, chosen, context), context), columns=columns)


def from_body(body: Mapping[str, Any], table: Table, context: Context) -> Labels:
    """`table` holds the body's features."""
    labels = read_body(body, len(table), Marks(context.options.label_values), context)
    if labels.from_tags and body.get("label_names") is None:
        labels = merge_spellings(labels, context)
        check_names(labels, context, are_stated=True)
    return _finish(*join_items(labels, table, (), context), context)


def from_numbered(
    tags: Sequence[Sequence[str] | None],
    order: Sequence[str],
    context: Context,
    unknown: Sequence[Sequence[str] | None] = (),
) -> Labels:
    """Tags that are parsed already. `unknown` names the labels that each row leaves open."""
    labels = LabelMatrix.of_tags(tags, context.limits, order)
    if any(unknown):
        doubts = LabelMatrix.of_tags(unknown, context.limits, labels.names)
        labels = labels.renamed(doubts.names, range(len(labels.names)))
        is_labelled = labels.is_labelled & (np.diff(doubts.on.indptr) < len(doubts.names))
        labels = replace(labels, unknown=doubts.on, is_labelled=is_labelled)
    return _finish(merge_spellings(labels, context), np.arange(len(tags)), context)


def _finish(labels: LabelMatrix, rows: Ints, context: Context) -> Labels:
    if not labels.is_labelled.any():
        raise InvalidDataError(
            "No row has all of its labels known, or even some. Such data can be predicted; "
            f"to {context.purpose}, fill in the labels."
        )
    if not labels.names and context.schema is None:
        raise InvalidDataError("No row has any label, so there is nothing to learn. Add labels.")
    if left_out := (rows[~labels.is_labelled] + 1).tolist():
        context.warn(
            f"Left out {count(len(left_out), 'row')} with no known label: row {listing(left_out)}."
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
    if context.purpose == "train":
        for warning in training_warnings(labels):
            context.warn(warning)

    is_dense = bool(unknown) or len(labels.names) <= _MOST_DENSE
    if is_dense:
        check_labels(context.limits, *labels.on.shape)
    on = labels.on.toarray() if is_dense else labels.on.sorted_indices()
    known = ~labels.unknown.toarray() if unknown else None
    return Labels(labels.names, on, known, rows, len(left_out))
