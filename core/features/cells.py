"""Sparse rows as plain arrays. For a single row, scipy's slicing and stacking cost far more."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Bools, Floats32, Ints, Matrix, to_dense


class Cells(NamedTuple):
    """The stored values of some rows, in the order of rows and then columns."""

    rows: Ints
    columns: Ints
    values: Floats32

    @classmethod
    def of(cls, matrix: Matrix) -> "Cells":
        if isinstance(matrix, np.ndarray):
            rows, columns = matrix.nonzero()
            return cls(rows, columns, matrix[rows, columns])
        rows = np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])
        return cls(rows, matrix.indices.astype(np.int64), matrix.data)

    def where(self, kept: Bools) -> "Cells":
        return Cells(self.rows[kept], self.columns[kept], self.values[kept])

    def shifted(self, columns: int) -> "Cells":
        return Cells(self.rows, self.columns + columns, self.values)

    def dense(self, shape: tuple[int, int]) -> Floats32:
        matrix = np.zeros(shape, self.values.dtype)
        matrix[self.rows, self.columns] = self.values
        return matrix


def side_by_side(parts: Sequence[Cells], shape: tuple[int, int]) -> csr_array:
    """One matrix of parts that come in the order of their columns."""
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    order = rows.argsort(kind="stable")
    starts = np.bincount(rows + 1, minlength=shape[0] + 1).cumsum(dtype=np.int32)
    return csr_array((values[order], columns[order].astype(np.int32), starts), shape)


def dense_columns(matrix: NDArray[Any] | csr_array, columns: Ints) -> NDArray[Any]:
    """Those of the ascending `columns`, at a cost that grows only with the stored values."""
    if len(columns) == matrix.shape[1]:
        return to_dense(matrix)
    if isinstance(matrix, np.ndarray):
        return matrix.take(columns, axis=1)
    if matrix.nnz > matrix.shape[1]:  # The width, which scipy walks, is then the lesser cost.
        return to_dense(matrix[:, columns])
    cells = Cells.of(matrix)
    places = columns.searchsorted(cells.columns) % len(columns)
    found = Cells(cells.rows, places, cells.values).where(columns[places] == cells.columns)
    return found.dense((matrix.shape[0], len(columns)))
