"""Parquet, and Arrow tables in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from labelset.errors import InvalidDataError
from labelset.limits import MIB, Limits
from labelset.messages import OUT_OF_RANGE, cause
from labelset.tables.columns.plan import settle_columns
from labelset.tables.context import Context, check_dense, check_sparse, check_width
from labelset.tables.formats.batches import TABLE_ROWS, Batch, build_tables
from labelset.tables.formats.header import column_names
from labelset.tables.formats.source import Source
from labelset.tables.schema import SPARSE_FEATURES
from labelset.tables.sparse import sparse_matrix
from labelset.tables.spelling import FLOAT32_OVERFLOW
from labelset.tables.table import JSON, Table, is_list, is_number

BATCH_CELLS = 1 << 20
FEWEST_BATCH_ROWS = 256

_SIMPLER_TYPES = {
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.time32("s"): pa.time32("ms"),
}
_UNPACKED = "or more bytes once unpacked"


def read_parquet(source: Source, context: Context) -> Iterator[Table]:
    with source.open() as stream:
        try:
            metadata = pq.read_metadata(stream)
            dictionaries = _survey(metadata, context.limits)
            # In batches, Arrow must neither load a whole row group nor gather its texts.
            reading: dict[str, object] = {"buffer_size": MIB, "pre_buffer": False}
            if not context.in_batches:
                reading = {"read_dictionary": dictionaries}
                width = len(metadata.schema.to_arrow_schema())
                check_dense(context.limits, metadata.num_rows, width)
            with pq.ParquetFile(stream, metadata=metadata, **reading) as file:

                def batches(rows: int) -> Iterator[pa.RecordBatch]:
                    # Group by group, as Arrow cannot join the dictionaries of lists across groups.
                    for group in range(file.num_row_groups):
                        yield from file.iter_batches(rows, row_groups=[group], use_threads=False)

                yield from read_arrow(file.schema_arrow, batches, context)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InvalidDataError(
                f"The Parquet file is damaged or cut short ({cause(error)}). Export it again."
            ) from None


def read_arrow(
    schema: pa.Schema, batches: Callable[[int], Iterable[pa.RecordBatch]], context: Context
) -> Iterator[Table]:
    """`batches` is given the most rows that one may have."""
    names, is_sparse = column_names(schema.names, context), holds_maps(schema)
    if not is_sparse:
        settle_columns(names, context)
    rows = max(FEWEST_BATCH_ROWS, BATCH_CELLS // max(1, len(names)))

    def simplified() -> Iterator[Batch]:
        size = 0
        for batch in filter(len, batches(min(rows, TABLE_ROWS) if context.in_batches else rows)):
            batch.validate(full=True)
            size += sum(map(_unpacked_bytes, batch.columns))
            context.limits.check("max_decompressed_bytes", size, _UNPACKED)
            yield list(map(_simplified, batch.columns))

    decimal = context.options.decimal
    for table in build_tables("parquet", names, simplified, context, "string", decimal):
        if is_sparse:  # only now are all of the names known
            table = from_maps(table, context)
            settle_columns(table.names, context)
        yield replace(table, class_names=_class_names(schema, names))


def _class_names(schema: pa.Schema, names: Sequence[str]) -> dict[str, list[str]]:
    """Hugging Face's datasets number their classes, and keep the names in the metadata."""
    try:
        features = orjson.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        declared = {name: features.get(own) for name, own in zip(names, schema.names, strict=True)}
    except (LookupError, TypeError, AttributeError, orjson.JSONDecodeError):
        return {}
    found = {}
    for name, feature in declared.items():
        match feature:
            case {"names": [*own]} | {"feature": {"names": [*own]}} | [{"names": [*own]}]:
                found[name] = list(map(str, own))
    return found


def _survey(metadata: pq.FileMetaData, limits: Limits) -> list[int]:
    """Check the sizes in the footer, and name the text columns that can stay dictionaries.

    One long text repeated in every row takes next to no room until it is spelled out.
    """
    check_width(limits, metadata.num_columns)
    columns = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    texts = {index for index, c in enumerate(columns) if c.physical_type == "BYTE_ARRAY"}
    size = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index, column in enumerate(columns):
            chunk = group.column(index)
            size += max(chunk.total_uncompressed_size, chunk.num_values * max(4, column.length))
            if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                texts.discard(index)
        limits.check("max_decompressed_bytes", size, _UNPACKED)
    return sorted(texts)


def _unpacked_bytes(column: pa.Array) -> int:
    if is_list(column.type):
        return _unpacked_bytes(column.flatten())
    if pa.types.is_map(column.type):
        return _unpacked_bytes(column.values)
    if pa.types.is_struct(column.type):
        return sum(map(_unpacked_bytes, column.flatten()))
    if pa.types.is_dictionary(column.type) and _is_bytes(column.type.value_type):
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


def _simplified(column: pa.Array) -> pa.Array:
    """Fewer types for the rest to know: bytes become text, and decimals floats."""
    if isinstance(column, pa.ExtensionArray):
        is_json = column.type.extension_name == JSON.extension_name
        column = column.storage.cast(pa.large_string()).cast(JSON) if is_json else column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_decimal(kind):
        digits = column.cast(pa.large_string())  # databases keep long ids as whole decimals
        return digits if kind.scale == 0 else digits.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        column[:1].fill_null(0).cast(pa.string())  # fails here, not later, on an unknown zone
    if kind in _SIMPLER_TYPES:
        return column.cast(_SIMPLER_TYPES[kind], safe=False)
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return column.cast(pa.timestamp("ms", kind.tz))
    if is_number(kind) or pa.types.is_temporal(kind) or pa.types.is_nested(kind) or kind == JSON:
        return column
    try:
        return column.cast(pa.large_string())
    except pa.ArrowInvalid:
        if not _is_bytes(kind):
            raise
        return pa.array([cell.hex() if cell else None for cell in column.to_pylist()], pa.string())


def _is_bytes(kind: pa.DataType) -> bool:
    plain = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return kind in plain or isinstance(kind, pa.FixedSizeBinaryType)


# Sparse features are one column, which maps their names to numbers.


def as_maps(matrix: csr_array, names: Sequence[str]) -> pa.MapArray:
    keys = pa.array(names, pa.string()).take(matrix.indices)
    starts, values = matrix.indptr.astype(np.int32), matrix.data.astype(np.float32)
    return pa.MapArray.from_arrays(starts, keys, values)


def holds_maps(schema: pa.Schema) -> bool:
    kinds = [field.type for field in schema if field.name == SPARSE_FEATURES]
    return len(kinds) == 1 and pa.types.is_map(kinds[0]) and is_number(kinds[0].item_type)


def from_maps(table: Table, context: Context) -> Table:
    """The table with a sparse column for each name in its maps, if it has any."""
    if not holds_maps(table.arrow.schema):
        return table
    others = table.arrow.drop_columns(SPARSE_FEATURES)
    maps = table.arrow[SPARSE_FEATURES]
    entry = pa.struct([maps.type.key_field, maps.type.item_field])
    lists = maps.cast(pa.list_(entry)).combine_chunks()
    keys, numbers = lists.flatten().flatten()
    check_sparse(context.limits, len(table), len(keys))
    values = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (np.abs(values) >= FLOAT32_OVERFLOW).any():
        raise InvalidDataError(f"A value in {SPARSE_FEATURES} {OUT_OF_RANGE}")
    coded = keys.cast(pa.large_string()).dictionary_encode()
    row_ends = lists.value_lengths().fill_null(0).to_numpy().cumsum()
    names, matrix = sparse_matrix(
        coded.dictionary.to_pylist(), row_ends, coded.indices, values, context, others.column_names
    )
    names = list(dict.fromkeys([*names, *others.column_names]))
    return replace(table, names=names, arrow=others, sparse=matrix.tocsc())
