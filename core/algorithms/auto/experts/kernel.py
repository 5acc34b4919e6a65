"""An expert that scores labels and sets by a row's similarity to some training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from core.algorithms.auto.experts.base import Expert, Opinion, opinion_from_shares
from core.arrays import Floats, Ints, Matrix, Singles, blocks, to_dense
from core.features.base import Mapped
from core.features.cells import Cells, side_by_side
from core.state import require, within

Shape = Literal["exponential", "gaussian"]

_ROWS_IN_CACHE = 128
# Keeps the square root from magnifying rounding errors where a row sits on a centre.
_NUGGET = 1e-4


class KernelRecipe(NamedTuple):
    shape: Shape
    sharpness: float
    """How fast similarity falls over the typical distance between rows."""
    focus: float
    """How strongly a feature's correlation with the labels stretches its axis."""


@dataclass(frozen=True)
class KernelExpert(Expert, kind="kernel_expert"):
    shape: Shape
    columns: Annotated[Ints, "columns"]
    stretch: Annotated[Singles, "columns"]
    centres: Annotated[Singles, "centres columns"]
    """Already stretched."""
    weights: Annotated[Singles, "centres outputs"]
    label_bias: Annotated[Floats, "labels"]
    set_bias: Annotated[Floats, "sets"]

    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        metric, weights, bias = self._precise
        n_rows = mapped.shape[0]
        if n_rows <= _ROWS_IN_CACHE:
            outputs = metric.similarities(mapped) @ weights
        else:
            parts = blocks(n_rows, 1, _ROWS_IN_CACHE)
            outputs = np.vstack([metric.similarities(mapped[rows]) @ weights for rows in parts])
        outputs += bias
        n_labels = len(self.label_bias)
        return opinion_from_shares(outputs[:, :n_labels], outputs[:, n_labels:])

    def fits(self, width: int, n_sets: int) -> bool:
        return within(self.columns, width) and len(self.set_bias) == n_sets

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.weights.shape[1] == n_labels + len(self.set_bias), "a weight for each output")

    @cached_property
    def _precise(self) -> tuple["Metric", Floats, Floats]:
        metric = Metric(
            self.shape, self.columns, self.stretch, self.centres.astype(np.float64, "C")
        )
        return (
            metric,
            self.weights.astype(np.float64, "C"),
            np.append(self.label_bias, self.set_bias),
        )


class Metric:
    def __init__(
        self, shape: Shape, columns: Ints, stretch: Singles, centres: NDArray[Any]
    ) -> None:
        self.shape, self.columns, self.stretch, self.centres = shape, columns, stretch, centres
        self._squared_stretch = stretch.astype(centres.dtype) ** 2
        self._cross = np.ascontiguousarray(-2 * (centres * stretch).T)
        self._lengths = (centres**2).sum(axis=1) + _NUGGET

    def centred_on(self, rows: Matrix) -> "Metric":
        centres = to_dense(rows[:, self.columns]) * self.stretch
        return Metric(self.shape, self.columns, self.stretch, centres)

    def similarities(self, mapped: Mapped) -> Annotated[NDArray[Any], "rows centres"]:
        rows, lengths = self._chosen(mapped)
        squared: NDArray[Any] = rows @ self._cross
        squared += self._lengths
        squared += lengths[:, None]
        # Capped short of the subnormal numbers, on which arithmetic is many times slower.
        np.minimum(
            np.maximum(squared, 0, out=squared),
            20 if self.shape == "gaussian" else 400,
            out=squared,
        )
        if self.shape == "exponential":
            np.sqrt(squared, out=squared)
        np.exp(np.negative(squared, out=squared), out=squared)
        return squared

    def _chosen(self, mapped: Mapped) -> tuple[Mapped, NDArray[Any]]:
        """The rows in the metric's columns, and the squares of their stretched lengths."""
        n_rows, width = mapped.shape
        if isinstance(mapped, np.ndarray):
            rows = mapped if width == len(self.columns) else mapped[:, self.columns]
            return rows, (rows * rows) @ self._squared_stretch
        cells = Cells.of(mapped)
        places = self._places.take(cells.columns, mode="clip")
        cells = Cells(cells.rows, places, cells.values).where(places >= 0)
        squares = cells.values**2 * self._squared_stretch[cells.columns]
        lengths = np.bincount(cells.rows, squares, n_rows).astype(self.centres.dtype)
        return side_by_side([cells], (n_rows, len(self.columns))), lengths

    @cached_property
    def _places(self) -> Ints:
        """Of each column among the metric's, or -1. The last stands for all later columns."""
        places = np.full(self.columns.max(initial=0) + 2, -1)
        places[self.columns] = np.arange(len(self.columns))
        return places
