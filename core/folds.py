"""Folds that share every label's rows evenly."""

from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.errors import CoreError


def stratified_folds(labels: Bools, count: int, seed: int) -> Annotated[Ints, "rows"]:
    """Iterative stratification (Sechidis et al., 2011): the rarest label is dealt out first."""
    if not 2 <= count <= len(labels):
        raise CoreError(f"{count} folds need at least as many rows, and there are {len(labels)}.")
    shuffle = np.random.default_rng(seed).permutation(len(labels))
    # Every row carries one more label, which deals out the rows that have no other.
    carried = np.column_stack([labels[shuffle], np.ones(len(labels), bool)])
    remaining = carried.sum(axis=0)
    wanted = np.tile(remaining / count, (count, 1))
    folds = np.full(len(labels), -1)

    while remaining.any():
        label = int(np.where(remaining > 0, remaining, np.inf).argmin())
        rows = np.flatnonzero(carried[:, label] & (folds < 0))
        folds[rows] = _deal(len(rows), wanted[:, label], wanted[:, -1])
        for fold in range(count):
            dealt = carried[rows[folds[rows] == fold]].sum(axis=0)
            wanted[fold] -= dealt
            remaining -= dealt

    for unused in np.setdiff1d(np.arange(count), folds):
        folds[np.argmax(folds == np.bincount(folds).argmax())] = unused
    in_row_order: Ints = folds[shuffle.argsort()]
    return in_row_order


def _deal(n_rows: int, wanted: Floats, room: Floats) -> Ints:
    """Give each row in turn to the fold that most wants the label, or else has most room."""
    turns = np.arange(n_rows)[:, None]
    order = np.lexsort(((turns - room).ravel(), (turns - wanted).round(6).ravel()))
    return order[:n_rows] % len(wanted)
