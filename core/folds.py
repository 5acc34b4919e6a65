"""Splits into training and test rows that let nothing leak from one side to the other."""

from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from core.arrays import Bools, Floats, Ints, to_sparse
from core.duplicates import clusters
from core.errors import CoreError
from core.examples import Examples

# A cluster above this share of a fold would unbalance the folds if it were dealt by its labels.
_LARGE_SHARE = 0.1


class Split(NamedTuple):
    """Row numbers, in increasing order."""

    train: Ints
    test: Ints


def splits(examples: Examples, count: int, seed: int) -> list[Split]:
    """Up to `count` splits with disjoint tests; fewer if there are too few groups or times.

    Rows of one group, copies and near copies are never on both sides. Without times, every row is
    tested once. With times, the later half is tested, latest first, each part after training on
    earlier rows only.
    """
    _check_count(count, len(examples))
    ids = clusters(examples)
    if not ids.any():
        if examples.groups is not None:
            raise CoreError(
                "Validation needs at least two groups that share no copied rows, and there is "
                "one. Name another `group_column`, or none."
            )
        ids = np.arange(len(ids))  # Features that never vary cannot leak.
    if examples.times is not None:
        return _forward_splits(examples.times, ids, count)
    count = min(count, int(ids.max()) + 1)
    folds = _cluster_folds(examples.sparse_labels, ids, count, seed)[ids]
    return [Split(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(count)]


def stratified_folds(labels: Bools | csr_array, count: int, seed: int) -> Annotated[Ints, "rows"]:
    """Iterative stratification (Sechidis et al., 2011): the rarest label is dealt out first."""
    n_rows = labels.shape[0]
    _check_count(count, n_rows)
    shuffle = np.random.default_rng(seed).permutation(n_rows)
    # Every row carries one more label, which deals out the rows that have no other.
    ones = to_sparse(np.ones((n_rows, 1), bool))
    by_row = hstack([to_sparse(labels)[shuffle], ones], format="csr")
    by_label = by_row.tocsc()
    remaining = np.diff(by_label.indptr).astype(np.float64)
    fair, dealt = remaining / count, np.zeros((count, len(remaining)))
    remaining[remaining == 0] = np.inf
    folds = np.full(n_rows, -1)

    while remaining[label := remaining.argmin()] < np.inf:
        holders = by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]]
        rows = holders[folds[holders] < 0].astype(np.int64)
        folds[rows] = _deal(len(rows), fair[label] - dealt[:, label], fair[-1] - dealt[:, -1])
        sizes, carried = _labels_of(by_row, rows)
        np.add.at(dealt, (folds[rows].repeat(sizes), carried), 1.0)
        np.subtract.at(remaining, carried, 1.0)
        remaining[carried[remaining[carried] == 0]] = np.inf

    for unused in np.setdiff1d(np.arange(count), folds):
        folds[np.argmax(folds == np.bincount(folds).argmax())] = unused
    in_row_order: Ints = folds[shuffle.argsort()]
    return in_row_order


def _check_count(count: int, n_rows: int) -> None:
    if not 2 <= count <= n_rows:
        raise CoreError(f"{count} folds need at least as many rows, and there are {n_rows}.")


def _cluster_folds(labels: csr_array, ids: Ints, count: int, seed: int) -> Ints:
    """Small clusters are stratified by their labels; each large one then joins the least fold."""
    sizes = np.bincount(ids)
    is_small = sizes <= max(1, _LARGE_SHARE * len(ids) / count)
    folds = np.full(len(sizes), -1)
    if is_small.sum() >= count:
        members = csr_array((np.ones(len(ids), np.float32), (ids, np.arange(len(ids)))))
        folds[is_small] = stratified_folds((members @ labels)[is_small], count, seed)
    loads = np.bincount(folds[folds >= 0], sizes[folds >= 0], minlength=count)
    rest = np.random.default_rng(seed).permutation(np.flatnonzero(folds < 0))
    for cluster in rest[np.argsort(-sizes[rest], kind="stable")]:
        folds[cluster] = loads.argmin()
        loads[folds[cluster]] += sizes[cluster]
    return folds


def _forward_splits(times: Floats, ids: Ints, count: int) -> list[Split]:
    """Rows of one time stay together, and a row without a time counts as the earliest."""
    times = np.where(np.isnan(times), -np.inf, times)
    ordered = np.sort(times)
    starts = ordered[len(times) * np.arange(count, 2 * count) // (2 * count)]
    second_time = ordered[min(ordered.searchsorted(ordered[0], "right"), len(times) - 1)]
    found = []
    for start, stop in pairwise([*np.unique(np.maximum(starts, second_time)), np.inf]):
        train, test = times < start, (start <= times) & (times < stop)
        # Clusters that span the cut go to either side in turn, or one side could be left empty.
        spanning = np.intersect1d(ids[train], ids[test])
        test &= ~np.isin(ids, spanning[::2])
        train &= ~np.isin(ids, spanning[1::2])
        if train.any() and test.any():
            found.append(Split(np.flatnonzero(train), np.flatnonzero(test)))
    if not found:
        raise CoreError(
            "Validation needs rows that are later than others, and of another group. "
            "Name another `time_column`, or none."
        )
    return found[::-1]


def _labels_of(by_row: csr_array, rows: Ints) -> tuple[Ints, Ints]:
    """How many labels each row has, and all of them in turn; far quicker than scipy's indexing."""
    starts = by_row.indptr[rows]
    sizes = by_row.indptr[rows + 1] - starts
    places = np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)
    return sizes, by_row.indices[places]


def _deal(n_rows: int, wanted: Floats, room: Floats) -> Ints:
    """Give each row in turn to the fold that most wants the label, or else has most room."""
    most = n_rows / len(wanted) + np.ptp(wanted) + 2  # No fold can get more turns.
    turns = np.arange(min(n_rows, int(most)))[:, None]
    order = np.lexsort(((turns - room).ravel(), (turns - wanted).round(6).ravel()))
    return order[:n_rows] % len(wanted)
