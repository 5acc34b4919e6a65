"""The one form that rows take, whatever they were read from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Feature:
    name: str
    categories: tuple[str, ...] | None = None
    """Sorted, and only those that occur. None for a numeric feature."""

    @property
    def type(self) -> Literal["numeric", "categorical"]:
        return "numeric" if self.categories is None else "categorical"


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    labels: tuple[str, ...]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {feature.name: position for position, feature in enumerate(self.features)}

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(i for i, feature in enumerate(self.features) if feature.categories is not None)


@dataclass(frozen=True)
class LeftOut:
    column: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    values: NDArray[np.float32] | csr_array
    """Rows by features, float32. NaN is missing; a category is its place in `categories`."""
    labels: NDArray[np.bool_] | None
    """Rows by labels; None for rows to predict."""
    format: str
    """What the rows were read from: "json", "csv", "arff", ..."""
    warnings: tuple[str, ...] = ()
    columns_left_out: tuple[LeftOut, ...] = ()
    rows_left_out: int = 0
    identifiers: dict[str, list[str]] = field(default_factory=dict)
    """Columns that the user asked to see again beside the predictions, as text."""

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, csr_array)
