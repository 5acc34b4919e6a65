"""The last step of every reader: a table and its labels become parsed rows."""

from dataclasses import replace

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.frame import Dates, Numbers
from labelset.errors import InvalidDataError
from labelset.messages import show
from labelset.options import FileOptions
from labelset.tables.columns.inference import infer_feature
from labelset.tables.columns.reader import ColumnReader, build_frame
from labelset.tables.columns.selection import feature_warnings, select_features
from labelset.tables.context import Context
from labelset.tables.labels.reading import Labels, check_keys, from_lists, from_table
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import LABELS, UNKNOWN_LABELS, Feature, LeftOut, Roles, Schema
from labelset.tables.table import ROW_WEIGHT, Table, is_list


def table_labels(table: Table, context: Context) -> Labels:
    if table.tags:
        return from_lists(*table.tags, context)
    if _holds_lists(table, UNKNOWN_LABELS) and _holds_lists(table, LABELS):
        return listed_labels(table, context)
    return from_table(table, context)


def listed_labels(table: Table, context: Context) -> Labels:
    """The labels as a dataset keeps them."""
    columns = tuple(name for name in (LABELS, UNKNOWN_LABELS) if name in table.positions)
    on, *unknown = (table.objects(table.positions[name]) or [] for name in columns)
    return replace(from_lists(on, [*context.declared], context, *unknown), columns=columns)


def parse_table(table: Table, context: Context) -> ParsedRows:
    labels = None if context.purpose == "predict" else table_labels(table, context)
    return assemble(table, labels, context)


def assemble(table: Table, labels: Labels | None, context: Context) -> ParsedRows:
    """`labels` is None for rows to predict."""
    options, schema = context.options, context.schema
    rows = np.arange(len(table)) if labels is None else labels.rows
    if labels is not None and labels.unlabelled is not None:
        rows = np.union1d(rows, labels.unlabelled)
    reader = ColumnReader(table, rows, context)
    left_out: list[LeftOut] = []
    if schema is None:
        assert labels is not None
        features, left_out = select_features(reader, labels.columns)
        descriptions = dict(zip(labels.names, context.declared.values(), strict=False)) or None
        schema = Schema(tuple(features), labels.names, _roles(options, labels), descriptions)
    elif labels is not None:
        schema = replace(schema, labels=labels.names)

    frame = build_frame(reader, schema)
    copies = {name: reader.strings(table.positions[name]) for name in options.keep_columns}
    if labels is None:
        warnings = tuple(context.warnings)
        return ParsedRows(schema, frame, None, table.format, warnings, identifiers=copies)

    if context.purpose == "train":
        context.warnings.extend(feature_warnings(schema, frame.values))
    unlabelled = None
    if len(labels.rows) < len(rows):
        is_labelled = np.isin(rows, labels.rows)
        frame, unlabelled = frame[is_labelled], frame[~is_labelled]
        reader = ColumnReader(table, labels.rows, context)
    return ParsedRows(
        schema,
        frame,
        labels.on,
        table.format,
        columns_left_out=tuple(left_out),
        rows_left_out=labels.left_out,
        identifiers=copies,
        known=labels.known,
        weights=read_weights(reader),
        groups=read_groups(reader),
        times=read_times(reader),
        ids=reader.strings(table.positions[options.id_column]) if options.id_column else None,
        source_rows=labels.rows,
        unlabelled=unlabelled,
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
        options.label_threshold,
    )
    return None if roles == Roles() else roles


def _holds_lists(table: Table, name: str) -> bool:
    column = table.arrays.get(table.positions.get(name, -1))
    return column is not None and is_list(column.type)


# The columns that say how rows are weighted and split


def read_weights(reader: ColumnReader) -> Floats | None:
    name = reader.context.options.weight_column or ROW_WEIGHT
    if name not in reader.table.positions or not len(reader.rows):
        return None
    advice = "Give each row a finite weight of at least 0."
    weights = reader.numbers(reader.table.positions[name], advice)
    if name == ROW_WEIGHT:  # a dataset's other rows may have come without one
        weights = np.where(np.isnan(weights), 1.0, weights)
    _refuse(reader, name, ~(np.isfinite(weights) & (weights >= 0)), f"is not a weight. {advice}")
    if not weights.any() and not reader.context.joins_stored_rows:
        raise InvalidDataError(f"Every weight in {show(name)} is 0. Give some row more.")
    return weights


def read_groups(reader: ColumnReader) -> Ints | None:
    """A row without a group is a group of its own."""
    name = reader.context.options.group_column
    if not name:
        return None
    check_keys(reader.table, name, reader.context)
    numbers: dict[str | int, int] = {}
    cells = enumerate(reader.strings(reader.table.positions[name]))
    return np.array(
        [numbers.setdefault(cell or row, len(numbers)) for row, cell in cells], np.int64
    )


def read_times(reader: ColumnReader) -> Floats | None:
    name = reader.context.options.time_column
    if not name or not len(reader.rows):
        return None
    position, times = reader.table.positions[name], np.full(len(reader.rows), np.nan)
    match infer_feature(reader, position):
        case Feature(type="numeric", reading=None):
            times = reader.numbers(position)
        case Feature(type="numeric" | "date", reading=reading) if reading:
            column = reader.typed(position, reading)
            assert isinstance(column, Dates | Numbers)
            times = column.seconds if isinstance(column, Dates) else column.values
    problem = "is not a time. `time_column` needs a date or a number in every row."
    _refuse(reader, name, ~np.isfinite(times), problem)
    return times


def _refuse(reader: ColumnReader, name: str, wrong: Bools, problem: str) -> None:
    if wrong.any():
        row, position = int(wrong.argmax()), reader.table.positions[name]
        raise reader.error(row, position, reader.strings(position)[row], problem)
