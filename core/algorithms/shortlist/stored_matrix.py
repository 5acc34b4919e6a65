"""A sparse matrix as a stored part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Singles
from core.state import Stored, require, within


@dataclass(frozen=True)
class StoredMatrix(Stored, kind="sparse_matrix"):
    data: Annotated[Singles, "cells"]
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
