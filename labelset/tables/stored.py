"""Rows as datasets keep them: one Arrow table, whatever they were read from.

The labels are a column of lists, whichever layout they came in. Written as Parquet, such a table
can be uploaded like any other file.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from core.arrays import Ints
from core.frame import Column, Dates
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import listing, show
from labelset.options import FeatureType, FileOptions
from labelset.tables.assembly import assemble, listed_labels, read_times, read_weights, table_labels
from labelset.tables.body import BodyRows
from labelset.tables.cells import is_missing
from labelset.tables.columns.inference import date_reading, infer_feature, usual_size
from labelset.tables.columns.plan import (
    UNNAMED,
    bookkeeping_columns,
    output_columns,
    settle_columns,
)
from labelset.tables.columns.reader import ColumnReader, check_range
from labelset.tables.context import NO_DATASET, Context, KnownDataset, Purpose
from labelset.tables.dates import ANY_ORDER, from_number, is_serial
from labelset.tables.formats.batches import is_string, join_chunks
from labelset.tables.formats.detection import file_table
from labelset.tables.formats.json import body_table
from labelset.tables.formats.parquet import as_maps, from_maps
from labelset.tables.labels.matrix import LabelIndex
from labelset.tables.labels.reading import Labels, from_body
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import LABELS, SPARSE_FEATURES, UNKNOWN_LABELS, Feature, Reading, Schema
from labelset.tables.spelling import parse_number
from labelset.tables.table import Table, TextKind, arrow_table, python_cells, text_kind

_RESERVED = (LABELS, UNKNOWN_LABELS, SPARSE_FEATURES)
_CELLS_MEASURED = 100
_LOOSEST_FIRST: tuple[TextKind, ...] = ("loose", "string", "flag", "category")


class StoredRows(NamedTuple):
    table: pa.Table
    warnings: tuple[str, ...]
    types: dict[str, FeatureType | None]
    """Of the columns that get their first values. None if training would leave one out."""
    date_orders: dict[str, str]
    label_columns: tuple[str, ...]
    stated_labels: list[str] | None
    """The labels that the rows give a value each. None for tags, which rule out all others."""
    are_predicted: bool
    """Whether the labels were taken from our own output without the request saying so."""


def read_table(
    source: Path | Mapping[str, Any],
    options: FileOptions,
    limits: Limits,
    known: KnownDataset = NO_DATASET,
) -> StoredRows:
    """The rows of a file or a parsed body, whose cells must fit the dataset's types."""
    context = Context(options, limits, "train", None, is_part=True, dataset=known)
    if isinstance(source, Path):
        table = _with_exported_maps(file_table(source, context), context)
        labels = table_labels(table, context)
    else:
        table = body_table(BodyRows.of(source, limits), context)
        labels = from_body(source, table, context)

    outputs = output_columns(table.names)
    wanted = {*known.columns, *options.feature_types, *options.role_columns.values()}
    dropped = {*labels.columns, *context.options.ignore_columns, *outputs}
    dropped |= bookkeeping_columns(table.arrow.column_names) - wanted
    positions = [position for position, name in enumerate(table.names) if name not in dropped]
    # Spreadsheets leave columns with no name and no values beside their tables.
    unnamed = [p for p in positions if table.names[p].startswith(UNNAMED)]
    for position in unnamed:
        if table.names[position] not in known.columns and not any(table.text(position).counts):
            positions.remove(position)
    table = _with_known_dates(table, context)
    rows = labels.rows if labels.unlabelled is None else np.union1d(labels.rows, labels.unlabelled)
    reader = ColumnReader(table, rows, context)
    _check_cells(reader, positions, known.columns)
    dense = {table.names[p]: p for p in positions if p in table.arrays}
    first = [p for name, p in dense.items() if name in known.blank or not known.columns]
    types = _first_types(reader, first)
    read_weights(reader)
    read_times(reader)
    columns = {name: _stored_column(reader, position) for name, position in dense.items()}
    if taken := [name for name in _RESERVED if name in columns]:
        raise InvalidDataError(f"Datasets reserve the name {listing(taken)}. Rename the column.")
    if sparse := [position for position in positions if position not in table.arrays]:
        assert table.sparse is not None
        matrix = csr_array(table.sparse[:, sparse])[rows]
        columns[SPARSE_FEATURES] = as_maps(matrix, [table.names[p] for p in sparse])
    kinds = {field.name: text_kind(field) for field in table.arrow.schema}
    dated = [name for name in dense if (types.get(name) or known.columns.get(name)) == "date"]
    labels = replace(labels, names=LabelIndex(known.labels).respell(labels.names))
    return StoredRows(
        arrow_table(columns | dict(_label_lists(labels, rows)), kinds),
        tuple(context.warnings),
        types,
        {name: order for name in dated if (order := _date_order(reader, dense[name]))},
        labels.columns,
        None if labels.from_tags or not len(labels.rows) else list(labels.names),
        are_predicted=not options.label_columns and not outputs.isdisjoint(labels.columns),
    )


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
    types: Mapping[str, FeatureType | None] | None = None,
) -> ParsedRows:
    """`types` are those that the dataset has settled."""
    known = KnownDataset(columns=types or {})

    def parse(options: FileOptions, warnings: list[str]) -> ParsedRows:
        options = replace(options, label_columns=(LABELS,))
        context = Context(options, limits, purpose, schema, warnings, dataset=known)
        table = from_maps(Table("dataset", stored.column_names, stored), context)
        settle_columns(table.names, context)
        labels = None if purpose == "predict" else listed_labels(table, context)
        return assemble(table, labels, context)

    try:
        return parse(options, [])
    except InvalidDataError:
        # Parts that were each sound may not agree, as in a column that has no type.
        used = {*options.feature_types, *options.role_columns.values(), *options.ignore_columns}
        inferred = [name for name in known.columns if name not in used]
        reader, faults = _reader(stored.select(inferred), FileOptions(), limits), {}
        reader.context.dataset = known
        for position, name in enumerate(() if schema else inferred):
            try:
                _checked_type(reader, position)
            except InvalidDataError as fault:
                faults[name] = f"Left out {show(name)}, as it cannot be read. {fault}"
        if not faults:
            raise
    ignored = (*options.ignore_columns, *faults)
    return parse(replace(options, ignore_columns=ignored), list(faults.values()))


def label_names(stored: pa.Table) -> list[str]:
    return list(pc.list_flatten(stored[LABELS]).unique().to_pylist())


def column_types(stored: pa.Table) -> dict[str, FeatureType | None]:
    """Of the columns that hold a value. None if training would leave one out, or refuse it."""
    reader, types = _reader(stored, FileOptions(), Limits()), dict[str, FeatureType | None]()
    for position, name in enumerate(stored.column_names):
        try:
            types |= _first_types(reader, [position])
        except InvalidDataError:
            types[name] = None
    return types


def check_types(stored: pa.Table, types: Mapping[str, FeatureType], limits: Limits) -> None:
    """Refuse what training would, if it were given these types."""
    names = [name for name in types if name in stored.column_names]
    reader = _reader(stored.select(names), FileOptions(feature_types=types), limits)
    _check_cells(reader, range(len(names)), {})


def vector_sizes(stored: pa.Table, types: Mapping[str, FeatureType | None]) -> dict[str, int]:
    """The length of each column of vectors that holds any."""
    names = [name for name in stored.column_names if types.get(name) == "vector"]
    sizes = {}
    for name in names:
        cells = python_cells(stored[name].drop_null()[:_CELLS_MEASURED])
        if size := usual_size(cells):
            sizes[name] = size
    return sizes


def _reader(stored: pa.Table, options: FileOptions, limits: Limits) -> ColumnReader:
    table = Table("dataset", stored.column_names, stored)
    return ColumnReader(table, np.arange(len(table)), Context(options, limits, "train", None))


def _first_types(reader: ColumnReader, positions: Sequence[int]) -> dict[str, FeatureType | None]:
    """What training would take each column for, unless it is blank. Training gives the warnings."""
    table, context, types = reader.table, reader.context, {}
    roles = {context.options.id_column, context.options.group_column}
    n_warnings = len(context.warnings)
    for position in positions:
        if table.is_numeric(position):
            is_blank = bool(np.isnan(reader.numbers(position)).all())
        else:
            is_blank = all(map(is_missing, reader.cells(position)[0]))
        if not is_blank and table.names[position] not in roles:
            types[table.names[position]] = _checked_type(reader, position)
    del context.warnings[n_warnings:]
    return types


def _with_exported_maps(table: Table, context: Context) -> Table:
    """An export as text holds each row's sparse features as a JSON object."""
    column = table.arrays.get(table.positions.get(SPARSE_FEATURES, -1))
    if column is None or not is_string(column.type):
        return table
    with suppress(orjson.JSONDecodeError, pa.ArrowException, TypeError):
        maps = pa.array(map(orjson.loads, column.to_pylist()), pa.map_(pa.string(), pa.float32()))
        return from_maps(_with_column(table, SPARSE_FEATURES, maps), context)
    return table


def _with_known_dates(table: Table, context: Context) -> Table:
    """Settle the cells that only the dataset shows to be dates, or shows the order of."""
    known, options = context.dataset, context.options
    for name, kind in known.columns.items():
        if {kind, options.feature_types.get(name, kind)} != {"date"} or name not in table.positions:
            continue
        table, position = _with_serials_as_dates(table, name, context), table.positions[name]
        reader = ColumnReader(table, np.arange(len(table)), context)
        order = options.date_order or known.date_orders.get(name)
        # Refuses a date in another order, and warns of a word.
        dates = reader.typed(position, Reading("date", date_order=order, has_strays=True))
        try:
            date_reading(reader, position)
        except InvalidDataError:  # these rows alone do not show the order
            if not order:
                raise
            table = _with_column(table, name, _timestamps(dates))
    return table


def _with_serials_as_dates(table: Table, name: str, context: Context) -> Table:
    column, dates = table.text(table.positions[name]), {}
    for word in column.counts:
        if is_serial(days := parse_number(word, table.decimal or ".") or 0):
            moment = datetime(1970, 1, 1) + timedelta(seconds=from_number(days)[ANY_ORDER])
            dates[word] = moment.isoformat().removesuffix("T00:00:00")
    if not dates:
        return table
    serial, date = next(iter(dates.items()))
    context.warn(
        f"Column {show(name)} holds dates, so numbers in it are read as a spreadsheet's count of "
        f"days: {serial} is {date}."
    )
    words = pa.array([*(dates.get(word, word) for word in column.words), None], pa.large_string())
    return _with_column(table, name, words.take(column.codes % len(words)))


def _date_order(reader: ColumnReader, position: int) -> str | None:
    with suppress(InvalidDataError):
        return date_reading(reader, position).date_order
    return None


def _timestamps(dates: Column) -> pa.Array:
    assert isinstance(dates, Dates)
    microseconds = pa.array((dates.seconds * 1e6).round(), from_pandas=True)
    return microseconds.cast(pa.int64()).cast(pa.timestamp("us"))


def _with_column(table: Table, name: str, column: pa.Array) -> Table:
    place = table.arrow.schema.get_field_index(name)
    field = table.arrow.field(place).with_type(column.type)
    return replace(table, arrow=table.arrow.set_column(place, field, column))


def _check_cells(
    reader: ColumnReader, positions: Sequence[int], types: Mapping[str, FeatureType | None]
) -> None:
    """Any cell can be a category, a text or a list. A word among dates is taken for a gap."""
    strict = {name: kind for name, kind in types.items() if kind in ("numeric", "vector")}
    reader.context.settle(feature_types={**strict, **reader.context.options.feature_types})
    for position in positions:
        if reader.table.names[position] in reader.context.options.feature_types:
            _checked_type(reader, position)


def _checked_type(reader: ColumnReader, position: int) -> FeatureType | None:
    """Refuses the cells that training would. None for a column that it would leave out."""
    feature = infer_feature(reader, position)
    if not isinstance(feature, Feature):
        return None
    reading = feature.reading
    if reading and reading.kind not in ("text", "precise"):
        reader.typed(position, reading)
    elif feature.type == "numeric":
        check_range(reader, position, reader.numbers(position))
    return feature.type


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
                return _timestamps(reader.typed(position, reading))
    column = table.arrays[position].take(reader.rows)
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


def _label_lists(labels: Labels, rows: Ints) -> Iterator[tuple[str, pa.Array]]:
    """null for those of the rows that are unlabelled."""
    places = pa.array(labels.rows.searchsorted(rows), mask=~np.isin(rows, labels.rows))
    names = pa.array(labels.names, pa.large_string())
    unknown = None if labels.known is None else ~labels.known
    for column, cells in ((LABELS, labels.on), (UNKNOWN_LABELS, unknown)):
        if cells is not None:
            marked = csr_array(cells)
            lists = pa.LargeListArray.from_arrays(marked.indptr, names.take(marked.indices))
            yield column, lists.take(places)
