"""Sparse features in an Arrow table: one column, which maps their names to numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from labelset.errors import InvalidDataError
from labelset.messages import OUT_OF_RANGE
from labelset.tables.context import Context, check_sparse
from labelset.tables.formats.sparse import sparse_matrix
from labelset.tables.spelling import FLOAT32_OVERFLOW
from labelset.tables.table import SPARSE_FEATURES, Table, is_number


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
