"""Sparse rows as plain arrays. For a single row, scipy's slicing and stacking cost far more."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Ints, Matrix, Singles


class Cells(NamedTuple):
    """The stored values of some rows, in the order of rows and then columns."""

    rows: Ints
    columns: Ints
    values: Singles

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

    def dense(self, shape: tuple[int, int]) -> Singles:
        matrix = np.zeros(shape, np.float32)
        matrix[self.rows, self.columns] = self.values
        return matrix


def side_by_side(parts: Sequence[Cells], shape: tuple[int, int]) -> csr_array:
    """One matrix of parts that come in the order of their columns."""
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    order = rows.argsort(kind="stable")
    starts = np.bincount(rows + 1, minlength=shape[0] + 1).cumsum(dtype=np.int32)
    return csr_array((values[order], columns[order].astype(np.int32), starts), shape)
