"""The last step of every reader: a table and its labels become a dataset."""

from dataclasses import replace

import numpy as np

from labelset.tables.columns import roles
from labelset.tables.columns.diagnostics import feature_warnings
from labelset.tables.columns.frame import build_frame
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.columns.selection import select_features
from labelset.tables.context import Context, FileOptions
from labelset.tables.dataset import Dataset, LeftOut, Roles, Schema
from labelset.tables.labels.base import Labels
from labelset.tables.labels.reading import from_numbered, from_table
from labelset.tables.table import LABELS, UNKNOWN_LABELS, Table, is_list


def table_labels(table: Table, context: Context) -> Labels:
    if table.tags:
        return from_numbered(*table.tags, context)
    if _holds_lists(table, UNKNOWN_LABELS) and _holds_lists(table, LABELS):
        return listed_labels(table, context)
    return from_table(table, context)


def listed_labels(table: Table, context: Context) -> Labels:
    """The labels as a dataset keeps them."""
    columns = tuple(name for name in (LABELS, UNKNOWN_LABELS) if name in table.positions)
    on, *unknown = (table.objects(table.positions[name]) or [] for name in columns)
    return replace(from_numbered(on, (), context, *unknown), columns=columns)


def assemble(table: Table, labels: Labels | None, context: Context) -> Dataset:
    """`labels` is None for rows to predict."""
    options, schema = context.options, context.schema
    reader = ColumnReader(table, np.arange(len(table)) if labels is None else labels.rows, context)
    left_out: list[LeftOut] = []
    if schema is None:
        assert labels is not None
        features, left_out = select_features(reader, labels.columns)
        schema = Schema(tuple(features), labels.names, _roles(options, labels))
    elif labels is not None:
        schema = replace(schema, labels=labels.names)

    frame = build_frame(reader, schema)
    copies = {name: reader.strings(table.positions[name]) for name in options.keep_columns}
    if labels is None:
        warnings = tuple(context.warnings)
        return Dataset(schema, frame, None, table.format, warnings, identifiers=copies)

    if context.purpose == "train":
        context.warnings.extend(feature_warnings(schema, frame.values))
    return Dataset(
        schema,
        frame,
        labels.on,
        table.format,
        columns_left_out=tuple(left_out),
        rows_left_out=labels.left_out,
        identifiers=copies,
        known=labels.known,
        weights=roles.read_weights(reader),
        groups=roles.read_groups(reader),
        times=roles.read_times(reader),
        ids=reader.strings(table.positions[options.id_column]) if options.id_column else None,
        source_rows=labels.rows,
        warnings=tuple(context.warnings),
    )


def _roles(options: FileOptions, labels: Labels) -> Roles | None:
    are_tags = len(labels.columns) > 1 and set(labels.columns).isdisjoint([*labels.names, LABELS])
    roles = Roles(
        options.id_column,
        options.group_column,
        options.time_column,
        options.weight_column,
        dict(options.label_values),
        options.tag_separator,
        labels.columns if are_tags else (),
    )
    return None if roles == Roles() else roles


def _holds_lists(table: Table, name: str) -> bool:
    column = table.arrays.get(table.positions.get(name, -1))
    return column is not None and is_list(column.type)
