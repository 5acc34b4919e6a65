"""Features as bits, with one cut each, chosen by LAIM (Cano et al., 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Ints, Matrix, Singles, blocks, to_dense
from core.examples import Examples
from core.features.base import FeatureMap, Mapped, Precision
from core.features.indicators import Columns
from core.state import require


@dataclass(frozen=True)
class Binarizer(FeatureMap, kind="binarizer"):
    """A bit is on for the rarer side of its cut, so a missing value reads as the commoner."""

    columns: Columns
    cuts: Annotated[Singles, "columns"]
    mostly_above: Annotated[Bools, "columns"]

    @classmethod
    def fit(cls, examples: Examples) -> "Binarizer":
        columns = Columns.fit(examples)
        values = columns.expand(examples.values)
        by_label = np.ascontiguousarray(examples.labels.T)
        cuts, mostly_above = [], []
        for block in _column_blocks(values):
            low, high = np.fmin.reduce(block, axis=0), np.fmax.reduce(block, axis=0)
            chosen = _between(np.nan_to_num(low), np.nan_to_num(high))
            for column in np.flatnonzero(((low < block) & (block < high)).any(axis=0)):
                chosen[column] = _laim_cut(np.ascontiguousarray(block[:, column]), by_label)
            cuts.append(chosen)
            above, below = _count(block > chosen), _count(block <= chosen)
            mostly_above.append(above > below)
        return cls(columns, np.concatenate(cuts), np.concatenate(mostly_above))

    @property
    def width(self) -> int:
        return len(self.cuts)

    @property
    def sources(self) -> Ints:
        return self.columns.features

    def read(self, values: Matrix) -> tuple[Annotated[Bools, "rows columns"], Bools]:
        """The bits, and which of them are missing."""
        expanded = to_dense(self.columns.expand(values))
        missing = np.isnan(expanded)
        return ((expanded > self.cuts) ^ self.mostly_above) & ~missing, missing

    def bits(self, values: Matrix) -> Annotated[Bools, "rows columns"]:
        parts = blocks(values.shape[0], self.width)
        return np.concatenate([self.read(values[rows])[0] for rows in parts])

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        return self.bits(values).astype(precision)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.columns) == self.width, "a cut for each column")
        require(self.columns.reads_all(n_features), "a column for every feature")


def _column_blocks(values: Matrix) -> Iterator[Singles]:
    by_column = values if isinstance(values, np.ndarray) else values.tocsc()
    for columns in blocks(values.shape[1], values.shape[0], 1 << 24):
        block = by_column[:, columns]
        yield block if isinstance(block, np.ndarray) else block.toarray()


def _count(marked: Bools) -> NDArray[np.int32]:
    counts: NDArray[np.int32] = np.add.reduce(marked.view(np.uint8), axis=0, dtype=np.int32)
    return counts


def _between(low: Singles, high: Singles) -> Singles:
    """A cut that `low` does not exceed and a higher `high` does, however the midpoint rounds."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def _laim_cut(column: Annotated[Singles, "rows"], labels: Annotated[Bools, "labels rows"]) -> float:
    lowest = np.nanmin(column)
    # Rows at the lowest value, which in text are nearly all, need no sorting.
    rows = np.flatnonzero(column > lowest)
    rows = rows[column[rows].argsort()]
    ordered = np.concatenate([[lowest], column[rows]])
    steps = np.flatnonzero(ordered[1:] > ordered[:-1])

    peaks, sums = np.zeros((2, 2, len(steps)))
    present = ~np.isnan(column)
    for group in blocks(len(labels), len(column)):
        above = labels[group].take(rows[::-1], axis=1).cumsum(axis=1, dtype=np.int32)
        above = above.take(len(rows) - 1 - steps, axis=1)
        below = _count((labels[group] & present).T)[:, None] - above
        for side, counts in enumerate((below, above)):
            np.maximum(peaks[side], counts.max(axis=0), out=peaks[side])
            sums[side] += counts.sum(axis=0)
    merit = (peaks**2 / np.maximum(sums, 1)).sum(axis=0) * (sums > 0).all(axis=0)
    best = steps[merit.argmax()]
    return float(_between(ordered[best], ordered[best + 1]))
