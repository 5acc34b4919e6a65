"""Rows that name only their non-zero features."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from labelset.errors import InvalidDataError
from labelset.messages import listing
from labelset.tables.context import Context


def sparse_matrix(
    names: Collection[str],
    row_ends: ArrayLike,
    columns: ArrayLike,
    values: ArrayLike,
    context: Context,
    others: Collection[str] = (),
) -> tuple[Collection[str], csr_array]:
    """The matrix and the names of its columns, which are the model's if there is one.

    `others` are the columns that the source holds apart from these rows.
    """
    starts = np.concatenate([[0], np.asarray(row_ends, dtype=np.int64)])
    indices = np.asarray(columns, dtype=np.int32)
    data = np.asarray(values, dtype=np.float32)
    wanted = data != 0
    if context.schema is None:
        context.limits.check("max_features", len(names), "features")
    else:
        positions, features = context.schema.positions, context.schema.features
        typed = (features[p].name for p in context.schema.typed if features[p].type != "numeric")
        if lacking := [name for name in typed if name not in others]:
            raise InvalidDataError(
                f"Sparse rows hold only numbers, but the model also needs {listing(lacking)}. "
                "Send rows with every column."
            )
        if unknown := [name for name in names if name not in positions]:
            context.warn(f"Features not met in training are ignored: {listing(unknown)}.")
        indices = np.array([positions.get(name, -1) for name in names], dtype=np.int32)[indices]
        wanted &= indices >= 0
        names = positions

    if not wanted.all():
        starts = np.concatenate([[0], np.cumsum(wanted)])[starts]
        data, indices = data[wanted], indices[wanted]
    if starts[-1] <= np.iinfo(np.int32).max:
        starts = starts.astype(np.int32)
    matrix = csr_array((data, indices, starts), shape=(len(starts) - 1, len(names)))
    matrix.sort_indices()
    return names, matrix
