"""From the columns of a table to a frame of features."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array, csr_array, hstack

from core.arrays import Floats, Floats32
from core.frame import Frame, Numbers
from labelset.messages import OUT_OF_RANGE, cell_error
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.context import THREADS, check_dense, check_sparse
from labelset.tables.dataset import Schema
from labelset.tables.spelling import FLOAT32_OVERFLOW

BATCH_CELLS = 1 << 18


def build_frame(reader: ColumnReader, schema: Schema) -> Frame:
    table = reader.table
    positions = [table.positions[name] for name in schema.positions]
    typed = {place: reader.typed(positions[place], how) for place, how in schema.typed.items()}
    for place, column in typed.items():
        if isinstance(column, Numbers):
            _check_range(reader, positions[place], column.values)

    # Plain numbers are copied in bulk, the rest column by column.
    def is_plain(position: int) -> bool:
        if table.sparse is not None:
            return position not in table.arrays
        kind = table.arrays[position].type
        return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))

    special = {*schema.categorical, *typed}
    plain = {place: p for place, p in enumerate(positions) if place not in special and is_plain(p)}

    def others() -> Iterator[tuple[int, Floats]]:
        for place, position in enumerate(positions):
            if place in typed:
                yield place, np.zeros(len(reader.rows))
            elif (categories := schema.features[place].categories) is not None:
                yield place, reader.codes(position, categories)
            elif place not in plain:
                yield place, reader.numbers(position)

    if table.sparse is not None:
        return Frame(_sparse(reader, table.sparse, positions, others()), typed)
    return Frame(_dense(reader, plain, len(positions), others()), typed)


def _dense(
    reader: ColumnReader, plain: Mapping[int, int], width: int, others: Iterable[tuple[int, Floats]]
) -> Floats32:
    check_dense(reader.context.limits, len(reader.rows), width)
    values = np.empty((len(reader.rows), width), np.float32)
    places, numbers = list(plain), reader.table.arrow.select(list(plain.values()))
    are_adjacent = bool(places) and places[-1] - places[0] == len(places) - 1
    chosen = slice(places[0], places[-1] + 1) if are_adjacent else np.array(places, np.intp)

    def copy(batch: pa.RecordBatch, read: int) -> None:
        kept, written = reader.kept[read : read + len(batch)], reader.rows.searchsorted(read)
        block = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        with np.errstate(over="ignore"):
            block = (block if kept.all() else block[kept]).astype(np.float32, copy=False)
        if (is_infinite := np.isinf(block)).any():
            position = plain[places[is_infinite.any(axis=0).argmax()]]
            _check_range(reader, position, reader.numbers(position))
        values[written : written + len(block), chosen] = block

    batches = numbers.to_batches(max(256, BATCH_CELLS // width)) if plain else []
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(copy, batches, accumulate(map(len, batches), initial=0)))
    for place, column in others:
        values[:, place] = column
    return values


def _sparse(
    reader: ColumnReader,
    cells: csc_array,
    positions: list[int],
    others: Iterable[tuple[int, Floats]],
) -> csr_array:
    """An omitted cell of text may translate to anything, so such columns are appended anew."""
    blocks = [cells if len(reader.rows) == cells.shape[0] else cells[reader.rows]]
    stored, columns = cells.nnz, list(positions)
    for place, numbers in others:
        columns[place] = cells.shape[1] + len(blocks) - 1
        blocks.append(csc_array(numbers.astype(np.float32)[:, np.newaxis]))
        stored += blocks[-1].nnz
        check_sparse(reader.context.limits, len(reader.rows), stored)
    matrix = csr_array(hstack(blocks, format="csc")[:, columns]).astype(np.float32, copy=False)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _check_range(reader: ColumnReader, position: int, numbers: Floats) -> None:
    if (huge := np.abs(numbers) >= FLOAT32_OVERFLOW).any():
        row, name = huge.argmax(), reader.table.names[position]
        raise cell_error(int(reader.rows[row]), name, float(numbers[row]), OUT_OF_RANGE)
