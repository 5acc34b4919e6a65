"""What linear models expect of their input."""

from abc import ABC, abstractmethod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Ints, Matrix
from core.state import Stored

Precision = type[np.float32] | type[np.float64]
Mapped = NDArray[np.floating[Any]] | csr_array


class FeatureMap(Stored, ABC):
    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def sources(self) -> Annotated[Ints, "width"]:
        """The input column behind each mapped one."""

    @property
    def is_sparse(self) -> bool:
        """Whether a large batch comes out as a sparse matrix."""
        return False

    @property
    def row_width(self) -> int:
        """Roughly how many numbers one row needs on its way through."""
        return self.width

    @abstractmethod
    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        """Rows by `width`, nothing missing. Training asks for single precision, to be quick."""
