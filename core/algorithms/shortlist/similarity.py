"""The training rows, indexed for finding how similar a row is to each of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Floats32, Ints, to_dense, to_sparse
from core.features.base import FeatureMap, Mapped
from core.state import Stored, require, within

# A sparse matrix as a stored part.


@dataclass(frozen=True)
class StoredMatrix(Stored, kind="sparse_matrix"):
    data: Annotated[Floats32, "cells"]
    indices: Annotated[NDArray[np.int32], "cells"]
    starts: Annotated[NDArray[np.int32], "rows+1"]
    width: int

    @classmethod
    def of(cls, matrix: csr_array) -> "StoredMatrix":
        matrix.sort_indices()
        indices, starts = (a.astype(np.int32, copy=False) for a in (matrix.indices, matrix.indptr))
        return cls(
            matrix.data.astype(np.float32, copy=False), indices, starts, int(matrix.shape[1])
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @cached_property
    def csr(self) -> csr_array:
        return csr_array((self.data, self.indices, self.starts), self.shape)

    def check(self, n_features: int, n_labels: int) -> None:
        # scipy trusts these, and would read outside its arrays.
        require(self.starts[:1].tolist() == [0], "a first row that starts at 0")
        require(self.starts[-1] == len(self.data) and self.starts.min() == 0, "every cell in a row")
        require((np.diff(self.starts) >= 0).all(), "rows in order")
        require(within(self.indices, self.width), "cells within the matrix")


_DENSE_FROM = 0.25
_SAMPLED_ROWS, _TYPICAL_NEIGHBOUR = 200, 10
_SHARPEST = 1e4


class UnitRows(NamedTuple):
    """Rows of unit length, in two parts. The dense one ends in a constant."""

    dense: Annotated[Floats32, "rows dense+1"]
    sparse: Annotated[csr_array, "rows columns"]
    """Empty in the dense columns."""

    @classmethod
    def of(cls, mapped: Mapped, dense_columns: Ints, constant: float) -> "UnitRows":
        stored = to_sparse(mapped)
        n_rows, width = stored.shape
        rows = np.arange(n_rows, dtype=np.int32).repeat(np.diff(stored.indptr))
        lengths = np.sqrt(np.bincount(rows, stored.data**2, n_rows) + constant**2)
        scales = (1 / np.maximum(lengths, 1e-15)).astype(np.float32)
        data = stored.data.astype(np.float32) * scales[rows]
        is_dense = np.zeros(width, bool)
        is_dense[dense_columns] = True
        moved = is_dense[stored.indices]
        dense = np.zeros((n_rows, len(dense_columns) + 1), np.float32)
        dense[rows[moved], dense_columns.searchsorted(stored.indices[moved])] = data[moved]
        dense[:, -1] = constant * scales
        starts = np.bincount(rows[~moved] + 1, minlength=n_rows + 1).cumsum(dtype=np.int32)
        columns = stored.indices[~moved].astype(np.int32, copy=False)
        return cls(dense, csr_array((data[~moved], columns, starts), stored.shape))

    def cosines(self, rows: Ints) -> Annotated[Floats32, "rows rows"]:
        """Among some of the rows."""
        dense, sparse = self.dense[rows], self.sparse[rows]
        cosines: Floats32 = dense @ dense.T + to_dense(sparse @ sparse.T)
        return cosines


@dataclass(frozen=True)
class RowIndex(Stored, kind="row_index"):
    """similarity = the cosine c for sparse rows, and exp(sharpness (c - 1)) for dense ones.

    Dense rows gain a constant column first, so that the cosine also tells their lengths apart.
    """

    dense_columns: Annotated[Ints, "dense"]
    dense: Annotated[Floats32, "rows dense+1"]
    by_column: StoredMatrix
    """The sparse part, transposed: an inverted index."""
    sharpness: float | None

    @classmethod
    def fit(cls, features: FeatureMap, mapped: Mapped) -> tuple["RowIndex", UnitRows]:
        stored = to_sparse(mapped)
        filled = np.bincount(stored.indices, minlength=features.width) / stored.shape[0]
        columns = np.flatnonzero((filled >= _DENSE_FROM) | (not features.is_sparse))
        rows = UnitRows.of(stored, columns, constant=not features.is_sparse)
        sharpness = None if features.is_sparse else _sharpness(rows.dense)
        return cls(columns, rows.dense, StoredMatrix.of(rows.sparse.T.tocsr()), sharpness), rows

    def __len__(self) -> int:
        return len(self.dense)

    def unit_rows(self, mapped: Mapped) -> UnitRows:
        return UnitRows.of(mapped, self.dense_columns, constant=self.sharpness is not None)

    def similarities(self, rows: UnitRows, row: int) -> Annotated[Floats32, "training_rows"]:
        """One row at a time, so that its rounding does not depend on its batch."""
        cells = slice(*rows.sparse.indptr[row : row + 2])
        of_terms = self.sparse_products(rows.sparse.indices[cells], rows.sparse.data[cells])
        return self.kernel(self.dense @ rows.dense[row] + of_terms)

    def sparse_products(self, columns: NDArray[np.integer[Any]], values: Floats32) -> Floats32:
        products: Floats32 = values @ self.by_column.csr[columns]
        return products

    def kernel(self, cosines: Floats32) -> Floats32:
        if self.sharpness is None:
            return cosines
        # Cut short of the subnormal numbers, on which arithmetic is many times slower.
        similarities: Floats32 = np.exp(np.clip(self.sharpness * (cosines - 1), -30, 0))
        return similarities

    def check(self, n_features: int, n_labels: int) -> None:
        width, n_rows = self.by_column.shape
        require(self.dense.shape == (n_rows, len(self.dense_columns) + 1), "both parts of each row")
        require(within(self.dense_columns, width), "dense columns among the columns")
        require((np.diff(self.dense_columns) > 0).all(), "dense columns in order")
        require(0 <= (self.sharpness or 0) <= _SHARPEST, "a moderate sharpness")
        largest = max(np.abs(part).max(initial=0) for part in (self.dense, self.by_column.data))
        require(largest < 2, "rows of unit length")


def _sharpness(rows: Floats32) -> float:
    """So that a row's tenth neighbour has a similarity of about 1 / e."""
    distances = 1 - rows[:: 1 + len(rows) // _SAMPLED_ROWS] @ rows.T
    place = min(_TYPICAL_NEIGHBOUR, len(rows) - 1)
    return 1 / max(float(np.partition(distances, place)[:, place].mean()), 1 / _SHARPEST)
