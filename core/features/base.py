"""What linear models expect of their input."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from core.arrays import Floats, Floats32, Ints, Matrix, to_dense
from core.examples import MOST_CATEGORIES, Examples
from core.state import Stored, require, within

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


# Categories as indicator columns.


@dataclass(frozen=True)
class Columns(Stored, kind="columns"):
    """Numeric features (all, or some) in their order, then one indicator for each category."""

    numeric: Annotated[Ints, "numeric"]
    sources: Annotated[Ints, "indicators"]
    codes: Annotated[Floats32, "indicators"]

    @classmethod
    def fit(cls, examples: Examples) -> "Columns":
        sources: list[int] = []
        codes: list[float] = []
        for feature in examples.categorical:
            column = to_dense(examples.values[:, [feature]])
            seen = commonest_codes(column[:, 0], MOST_CATEGORIES, examples.weights)
            # Of two categories, one says it all.
            kept = seen[1:] if len(seen) == 2 else seen if len(seen) else [0.0]
            sources += [feature] * len(kept)
            codes += list(kept)
        numeric = np.delete(np.arange(examples.n_features), list(examples.categorical))
        return cls(numeric, np.array(sources, np.int64), np.array(codes, np.float32))

    def __len__(self) -> int:
        return len(self.numeric) + len(self.sources)

    @property
    def features(self) -> Annotated[Ints, "columns"]:
        """The feature behind each column."""
        return np.concatenate([self.numeric, self.sources])

    def expand(self, values: Matrix) -> Matrix:
        if not len(self.sources):
            return values if len(self.numeric) == values.shape[1] else values[:, self.numeric]
        given = to_dense(values[:, self.sources])
        indicators = np.where(np.isnan(given), given, given == self.codes)
        if isinstance(values, np.ndarray):
            return np.hstack([values[:, self.numeric], indicators])
        return csr_array(hstack([values[:, self.numeric], csr_array(indicators)], format="csr"))

    def check(self, n_features: int, n_labels: int) -> None:
        require(within(self.features, n_features), "columns that come from the features")


def commonest_codes(column: Floats32, most: int, weights: Floats | None = None) -> Floats32:
    """In ascending order, without missing values."""
    present = ~np.isnan(column)
    seen, places = np.unique(column[present], return_inverse=True)
    counts = np.bincount(places, None if weights is None else weights[present])
    return np.sort(seen[np.argsort(-counts, kind="stable")[:most]])
