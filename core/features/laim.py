"""One cut for each column, chosen by LAIM (Cano et al., 2016)."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats, Matrix, Singles, blocks


def laim_cuts(
    values: Annotated[Matrix, "rows columns"],
    labels: Annotated[Bools, "rows labels"],
    weights: Annotated[Floats, "rows"] | None,
) -> tuple[Annotated[Singles, "columns"], Annotated[Bools, "columns"]]:
    """The cuts, and whether most of a column's rows lie above its cut."""
    counted = np.ones(len(labels), np.int32) if weights is None else weights
    by_label = np.ascontiguousarray(labels.T)
    cuts, mostly_above = np.empty(values.shape[1], np.float32), np.empty(values.shape[1], bool)
    for columns, block in _column_blocks(values):
        low, high = np.fmin.reduce(block, axis=0), np.fmax.reduce(block, axis=0)
        chosen = _between(np.nan_to_num(low), np.nan_to_num(high))
        for column in np.flatnonzero(((low < block) & (block < high)).any(axis=0)):
            chosen[column] = _best_cut(np.ascontiguousarray(block[:, column]), by_label, weights)
        lean = (block > chosen).view(np.int8) - (block <= chosen).view(np.int8)
        cuts[columns], mostly_above[columns] = chosen, np.einsum("r,rc", counted, lean) > 0
    return cuts, mostly_above


def _column_blocks(values: Matrix) -> Iterator[tuple[slice, Singles]]:
    by_column = values if isinstance(values, np.ndarray) else values.tocsc()
    for columns in blocks(values.shape[1], values.shape[0], 1 << 22):
        block = by_column[:, columns]
        yield columns, block if isinstance(block, np.ndarray) else block.toarray()


def _between(low: Singles, high: Singles) -> Singles:
    """A cut that `low` does not exceed and a higher `high` does, however the midpoint rounds."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def _best_cut(
    column: Annotated[Singles, "rows"],
    labels: Annotated[Bools, "labels rows"],
    weights: Floats | None,
) -> float:
    """Maximises the two sides' sum of max_l(n_l)^2 / sum_l(n_l), with n_l rows of label l."""
    lowest = np.nanmin(column)
    # Rows at the lowest value, which in text are nearly all, need no sorting.
    rows = np.flatnonzero(column > lowest)
    rows = rows[column[rows].argsort()]
    ordered = np.concatenate([[lowest], column[rows]])
    steps = np.flatnonzero(ordered[1:] > ordered[:-1])

    peaks, sums = np.zeros((2, 2, len(steps)))
    present, precision = ~np.isnan(column), np.int32 if weights is None else np.float64
    for group in blocks(len(labels), len(column)):
        cells: NDArray[Any] = labels[group] & present
        cells = cells.view(np.uint8) if weights is None else cells * weights
        above = cells.take(rows[::-1], axis=1).cumsum(axis=1, dtype=precision)
        above = above.take(len(rows) - 1 - steps, axis=1)
        below = cells.sum(axis=1, dtype=precision, keepdims=True) - above
        for side, counts in enumerate((below, above)):
            np.maximum(peaks[side], counts.max(axis=0), out=peaks[side])
            sums[side] += counts.sum(axis=0)
    merit = (peaks**2 / np.where(sums > 0, sums, 1)).sum(axis=0) * (sums > 0).all(axis=0)
    best = steps[merit.argmax()]
    return float(_between(ordered[best], ordered[best + 1]))
