"""Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.data.columns import NESTED, Batch, build_table
from app.data.context import Context, check_dense, check_width
from app.data.dataset import Dataset
from app.data.header import column_names
from app.data.tabular import check_columns, to_dataset
from app.errors import InvalidDataError
from app.limits import Limits
from app.messages import cause

BATCH_CELLS = 1 << 20
FEWEST_BATCH_ROWS = 256

_UNPACKED = "or more bytes once unpacked"


def read_parquet(path: Path, context: Context) -> Dataset:
    try:
        metadata = pq.read_metadata(path)
        dictionaries = _survey(metadata, context.limits)
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=dictionaries) as file:
            names = column_names(file.schema_arrow.names, context)
            check_columns(names, context)
            check_dense(context.limits, metadata.num_rows, len(names))
            batches = partial(_batches, file, context.limits)
            decimal = context.options.decimal
            table = build_table("parquet", names, batches, context, decimal, metadata.num_rows)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidDataError(
            f"The Parquet file is damaged or cut short ({cause(error)}). Export it again."
        ) from None
    return to_dataset(table, context)


def _survey(metadata: pq.FileMetaData, limits: Limits) -> list[int]:
    """Check the sizes in the footer, and name the text columns that can stay dictionaries.

    One long text repeated in every row takes next to no room until it is spelled out.
    """
    check_width(limits, metadata.num_columns)
    limits.check("max_rows", metadata.num_rows, "rows")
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


def _batches(file: pq.ParquetFile, limits: Limits) -> Iterator[Batch]:
    rows = max(FEWEST_BATCH_ROWS, BATCH_CELLS // max(1, file.metadata.num_columns))
    size = 0
    # Group by group, as Arrow cannot join the dictionaries of lists across groups.
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
            batch.validate(full=True)
            size += sum(map(_unpacked_bytes, batch.columns))
            limits.check("max_decompressed_bytes", size, _UNPACKED)
            yield _batch(batch)


def _batch(batch: pa.RecordBatch) -> Batch:
    return Batch(batch.num_rows, lambda position: _simplified(batch.column(position)))


def _unpacked_bytes(column: pa.Array) -> int:
    if _is_list(column.type):
        return _unpacked_bytes(column.flatten())
    if pa.types.is_dictionary(column.type) and _is_bytes(column.type.value_type):
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


def _simplified(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or kind == pa.float32():
        return column
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64())
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    if _is_list(kind) and _may_be_labels(column.flatten()):
        lists = column.to_pylist()
        return pa.array([None if row is None else orjson.dumps(row) for row in lists], NESTED)
    if pa.types.is_nested(kind):
        return pa.repeat(pa.scalar(b"{...}", NESTED), len(column))
    try:
        return column.cast(pa.large_string())
    except pa.ArrowInvalid:
        if not _is_bytes(kind):
            raise
        return pa.array([cell.hex() if cell else None for cell in column.to_pylist()], pa.string())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_bytes(kind: pa.DataType) -> bool:
    plain = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return kind in plain or isinstance(kind, pa.FixedSizeBinaryType)


def _may_be_labels(items: pa.Array) -> bool:
    kind = items.type
    if pa.types.is_floating(kind):
        return bool(np.isin(items.drop_null().to_numpy(), (0, 1)).all())
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    others = (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null())
    return kind in others or pa.types.is_integer(kind)
