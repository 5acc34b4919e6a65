"""Features as a few bins each, for trees, which need neither scaling nor imputing."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats32, Ints, Matrix, blocks
from core.examples import Examples
from core.features.base import commonest_codes
from core.features.cells import dense_columns
from core.state import Stored, require, within

BINS = 64
"""So that a set of bins fits in one integer."""

Bins = NDArray[np.uint8]

_LAST = BINS - 1
_BEYOND = np.finfo(np.float32).max
_FEWEST_ROWS, _MOST_CELLS = 10_000, 1 << 24
_MOST_JUMPS, _JUMP_PLACES = 12, 2_000
# Far beyond what chance gives at any of the places, so that held-out rows are not fitted.
_LEAST_CHI_SQUARED = 30


@dataclass(frozen=True)
class Binning(Stored, kind="binning"):
    """A feature with missing values gets two columns, so that a cut can send them either way."""

    features: Annotated[Ints, "columns"]
    tops: Annotated[Floats32, "bins columns"]
    """The highest value in each bin. For a category, the only one."""
    is_category: Annotated[Bools, "columns"]
    gap_bins: Annotated[Ints, "columns"]
    """For missing values, and for categories without a bin of their own."""

    @classmethod
    def fit(cls, examples: Examples, chosen_features: Ints) -> "Binning":
        n_rows = max(_FEWEST_ROWS, _MOST_CELLS // (len(chosen_features) * examples.n_labels))
        rows = slice(None, None, -(-len(examples) // n_rows))
        sample, labels = (
            dense_columns(examples.values[rows], chosen_features),
            examples.labels[rows],
        )
        columns = []
        for feature, column in zip(chosen_features.tolist(), sample.T, strict=True):
            is_category = feature in examples.categorical
            order = column.argsort()[: np.count_nonzero(~np.isnan(column))]
            present = column[order]
            chosen = (
                commonest_codes(present, _LAST) if is_category else _cuts(present, labels[order])
            )
            # The first and last bins are left to missing values.
            tops = np.concatenate([[-_BEYOND], chosen, np.full(_LAST - len(chosen), _BEYOND)])
            if is_category:
                gap_bins = [0]
            elif len(present) < len(column):
                gap_bins = [0, _LAST]
            else:
                gap_bins = [int(tops.searchsorted(present[len(present) // 2]))]
            columns += [(feature, tops, is_category, gap_bin) for gap_bin in gap_bins]
        features, by_column, are_categories, missing_bins = map(
            np.array, zip(*columns, strict=True)
        )
        return cls(features, by_column.T.astype(np.float32, "C"), are_categories, missing_bins)

    def bins(self, values: Matrix) -> Annotated[Bins, "rows columns"]:
        bins = np.empty((values.shape[0], len(self.features)), np.uint8)
        distinct, places = self._distinct_features
        chosen = dense_columns(values, distinct)
        for rows in blocks(len(bins), self.tops.size):
            given = chosen[rows].take(places, axis=1)
            found = (given[:, None] > self.tops[:-1]).view(np.uint8).sum(axis=1, dtype=np.uint8)
            is_missing = np.isnan(given)
            if self.is_category.any():
                is_missing |= self.is_category & (np.take_along_axis(self.tops, found, 0) != given)
            bins[rows] = np.where(is_missing, self.gap_bins, found)
        return bins

    @cached_property
    def _distinct_features(self) -> tuple[Ints, Ints]:
        return np.unique(self.features, return_inverse=True)

    def check(self, n_features: int, n_labels: int) -> None:
        require(within(self.features, n_features), "columns that come from the features")
        require(len(self.tops) == BINS and within(self.gap_bins, BINS), f"{BINS} bins")


def _cuts(ascending: Floats32, labels: Annotated[Bools, "rows labels"]) -> Floats32:
    """At quantiles, and where a label's rate jumps. Each lies halfway between two values seen."""
    starts = np.flatnonzero(ascending[1:] > ascending[:-1]) + 1
    if len(starts) > BINS - 3:
        jumps = _jumps(_quantiles(starts, len(ascending), _JUMP_PLACES), labels)
        starts = np.union1d(_quantiles(starts, len(ascending), BINS - 3 - len(jumps)), jumps)
    lower, upper = ascending[starts - 1], ascending[starts]
    middles = lower / 2 + upper / 2
    return np.where(middles < upper, middles, lower)


def _quantiles(starts: Ints, n_rows: int, count: int) -> Ints:
    """Up to `count` of the rows at which a new value starts, evenly spread over all rows."""
    places = np.linspace(0, n_rows, count + 2, dtype=int)[1:-1]
    chosen: Ints = np.minimum(starts.searchsorted(places, "right"), len(starts) - 1)
    return starts[np.unique(chosen)]


def _jumps(starts: Ints, labels: Bools) -> Ints:
    """Binary segmentation: cut where any label's chi-squared is greatest, then in each part."""
    edges = np.concatenate([[0], starts, [len(labels)]])
    before = np.zeros((len(edges), labels.shape[1]))
    np.add.reduceat(labels, edges[:-1], dtype=np.int32).cumsum(axis=0, out=before[1:])
    found: list[int] = []
    spans = deque([(0, len(edges) - 1)])
    while spans and len(found) < _MOST_JUMPS:
        first, last = spans.popleft()
        size, left = edges[last] - edges[first], edges[first + 1 : last, None] - edges[first]
        rates = (before[last] - before[first]) / size
        surplus = before[first + 1 : last] - before[first] - left * rates
        statistics = (surplus**2 / (left * (1 - left / size) * rates * (1 - rates) + 1)).max(axis=1)
        if len(statistics) and statistics.max() > _LEAST_CHI_SQUARED:
            cut = first + 1 + int(statistics.argmax())
            found.append(cut)
            spans += [(first, cut), (cut, last)]
    return edges[found]
