"""Rows as datasets keep them: one Arrow table, whatever they were read from.

The labels are a column of lists, whichever layout they came in. Written as Parquet, such a table
can be uploaded like any other file.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from core.frame import Dates
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import listing
from labelset.tables.assembly import assemble, listed_labels, read_times, read_weights, table_labels
from labelset.tables.body import BodyRows
from labelset.tables.columns.inference import infer_feature, usual_size
from labelset.tables.columns.plan import output_columns, settle_columns
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.context import Context, FileOptions, Purpose
from labelset.tables.formats.batches import join_chunks
from labelset.tables.formats.detection import file_table
from labelset.tables.formats.json import body_table
from labelset.tables.formats.parquet import as_maps, from_maps
from labelset.tables.labels.reading import Labels, from_body
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Feature, FeatureType, Schema
from labelset.tables.table import (
    LABELS,
    SPARSE_FEATURES,
    UNKNOWN_LABELS,
    Table,
    TextKind,
    arrow_table,
    python_cells,
    text_kind,
)

_RESERVED = (LABELS, UNKNOWN_LABELS, SPARSE_FEATURES)
_CELLS_MEASURED = 100
_LOOSEST_FIRST: tuple[TextKind, ...] = ("loose", "string", "flag", "category")


class StoredRows(NamedTuple):
    table: pa.Table
    warnings: tuple[str, ...]


def read_table(
    source: Path | Mapping[str, Any],
    options: FileOptions,
    limits: Limits,
    types: Mapping[str, FeatureType | None] | None = None,
) -> StoredRows:
    """The labelled rows of a file or a parsed body, whose cells must fit the dataset's `types`."""
    context = Context(options, limits, "train", None, is_part=True)
    if isinstance(source, Path):
        table = file_table(source, context)
        labels = table_labels(table, context)
    else:
        table = body_table(BodyRows.of(source, limits), context)
        labels = from_body(source, table, context)

    dropped = {*labels.columns, *context.options.ignore_columns, *output_columns(table.names)}
    positions = [position for position, name in enumerate(table.names) if name not in dropped]
    reader = ColumnReader(table, labels.rows, context)
    _check_cells(reader, positions, types or {})
    read_weights(reader)
    read_times(reader)
    columns = {table.names[p]: _stored_column(reader, p) for p in positions if p in table.arrays}
    if taken := [name for name in _RESERVED if name in columns]:
        raise InvalidDataError(f"Datasets reserve the name {listing(taken)}. Rename the column.")
    if sparse := [position for position in positions if position not in table.arrays]:
        assert table.sparse is not None
        matrix = csr_array(table.sparse[:, sparse])[labels.rows]
        columns[SPARSE_FEATURES] = as_maps(matrix, [table.names[p] for p in sparse])
    kinds = {field.name: text_kind(field) for field in table.arrow.schema}
    stored = arrow_table(columns | dict(_label_lists(labels)), kinds)
    return StoredRows(stored, tuple(context.warnings))


def join_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """One below the other. Types are widened to fit all, and a column that one lacks is null."""
    columns, kinds = {}, {}
    for name in dict.fromkeys(name for table in tables for name in table.column_names):
        chunks, found = [], set()
        for table in tables:
            if (place := table.schema.get_field_index(name)) < 0:
                chunks.append(pa.nulls(len(table)))
            else:
                chunks += table.column(place).chunks
                found.add(text_kind(table.field(place)))
        columns[name], kinds[name] = join_chunks(chunks), min(found, key=_LOOSEST_FIRST.index)
    return arrow_table(columns, kinds)


def to_dataset(
    stored: pa.Table,
    options: FileOptions,
    limits: Limits,
    purpose: Purpose,
    schema: Schema | None = None,
) -> ParsedRows:
    context = Context(replace(options, label_columns=(LABELS,)), limits, purpose, schema)
    table = from_maps(Table("dataset", stored.column_names, stored), context)
    settle_columns(table.names, context)
    return assemble(table, None if purpose == "predict" else listed_labels(table, context), context)


def label_names(stored: pa.Table) -> list[str]:
    return list(pc.list_flatten(stored[LABELS]).unique().to_pylist())


def column_types(stored: pa.Table, options: FileOptions) -> dict[str, FeatureType | None]:
    """What training would take each column for; None if it would leave it out, or refuse it."""
    dense = stored.drop_columns([name for name in _RESERVED if name in stored.column_names])
    table = Table("dataset", dense.column_names, dense)
    reader = ColumnReader(table, np.arange(len(table)), Context(options, Limits(), "train", None))
    types: dict[str, FeatureType | None] = dict.fromkeys(reader.table.names)
    for position, name in enumerate(types):
        with suppress(InvalidDataError):
            if isinstance(feature := infer_feature(reader, position), Feature):
                types[name] = feature.type
    return types


def vector_sizes(stored: pa.Table, types: Mapping[str, FeatureType | None]) -> dict[str, int]:
    """The length of each column of vectors that holds any."""
    names = [name for name in stored.column_names if types.get(name) == "vector"]
    sizes = {}
    for name in names:
        cells = python_cells(stored[name].drop_null()[:_CELLS_MEASURED])
        if size := usual_size(cells):
            sizes[name] = size
    return sizes


def _check_cells(
    reader: ColumnReader, positions: Sequence[int], types: Mapping[str, FeatureType | None]
) -> None:
    """Any cell can be a category, a text or a list. A word among dates is taken for a gap."""
    strict = {name: kind for name, kind in types.items() if kind in ("numeric", "vector")}
    reader.context.settle(feature_types={**strict, **reader.context.options.feature_types})
    for position in positions:
        if reader.table.names[position] in reader.context.options.feature_types:
            feature = infer_feature(reader, position)
            if isinstance(feature, Feature) and feature.reading:
                reader.typed(position, feature.reading)


def _stored_column(reader: ColumnReader, position: int) -> pa.Array | pa.ChunkedArray:
    """What only this request's options make clear is settled now, since later parts may differ."""
    table, options = reader.table, reader.context.options
    if table.is_duration(position) or table.names[position] == options.id_column:
        return pa.array([cell or None for cell in reader.strings(position)], pa.large_string())
    if (table.decimal or options.date_order) and not table.is_numeric(position):
        has_marks = any({".", ","} & set(word) for word in reader.text(position).counts)
        match infer_feature(reader, position):
            case Feature(type="numeric", reading=None) if table.decimal and has_marks:
                return pa.array(reader.numbers(position), from_pandas=True)
            case Feature(type="date", reading=reading) if reading and options.date_order:
                dates = reader.typed(position, reading)
                assert isinstance(dates, Dates)
                microseconds = pa.array((dates.seconds * 1e6).round(), from_pandas=True)
                return microseconds.cast(pa.int64()).cast(pa.timestamp("us"))
    column = table.arrays[position].take(reader.rows)
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


def _label_lists(labels: Labels) -> Iterator[tuple[str, pa.Array]]:
    names = pa.array(labels.names, pa.large_string())
    unknown = None if labels.known is None else ~labels.known
    for column, cells in ((LABELS, labels.on), (UNKNOWN_LABELS, unknown)):
        if cells is not None:
            marked = csr_array(cells)
            yield column, pa.LargeListArray.from_arrays(marked.indptr, names.take(marked.indices))
