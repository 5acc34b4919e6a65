"""Features as a few bins each, for trees, which need neither scaling nor imputing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Ints, Matrix, Singles, blocks
from core.examples import Examples
from core.features.cells import dense_columns
from core.features.indicators import commonest_codes
from core.state import Stored, require, within

BINS = 64
"""So that a set of bins fits in one integer."""

Bins = NDArray[np.uint8]

_LAST = BINS - 1
_BEYOND = np.finfo(np.float32).max
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Binning(Stored, kind="binning"):
    """A number with gaps gets two columns, so that a cut can send the gaps either way."""

    features: Annotated[Ints, "columns"]
    tops: Annotated[Singles, "bins columns"]
    """The highest value in each bin. For a category, the only one."""
    is_category: Annotated[Bools, "columns"]
    gap_bins: Annotated[Ints, "columns"]
    """For missing values, and for categories without a bin of their own."""

    @classmethod
    def fit(cls, examples: Examples, chosen_features: Ints) -> "Binning":
        sample = dense_columns(examples.values[:: -(-len(examples) // _MOST_ROWS)], chosen_features)
        columns = []
        for feature, column in zip(chosen_features.tolist(), sample.T, strict=True):
            is_category = feature in examples.categorical
            present = np.sort(column[~np.isnan(column)])
            chosen = commonest_codes(present, _LAST) if is_category else _quantiles(present)
            # The first and last bins are left to the gaps.
            tops = np.concatenate([[-_BEYOND], chosen, np.full(_LAST - len(chosen), _BEYOND)])
            if is_category:
                gap_bins = [0]
            elif len(present) < len(column):
                gap_bins = [0, _LAST]
            else:
                gap_bins = [int(tops.searchsorted(present[len(present) // 2]))]
            columns += [(feature, tops, is_category, gap_bin) for gap_bin in gap_bins]
        features, by_column, are_categories, gaps = map(np.array, zip(*columns, strict=True))
        return cls(features, by_column.T.astype(np.float32, "C"), are_categories, gaps)

    def bins(self, values: Matrix) -> Annotated[Bins, "rows columns"]:
        bins = np.empty((values.shape[0], len(self.features)), np.uint8)
        distinct, places = self._distinct_features
        chosen = dense_columns(values, distinct)
        for rows in blocks(len(bins), self.tops.size):
            given = chosen[rows].take(places, axis=1)
            found = (given[:, None] > self.tops[:-1]).view(np.uint8).sum(axis=1, dtype=np.uint8)
            is_gap = np.isnan(given)
            if self.is_category.any():
                is_gap |= self.is_category & (np.take_along_axis(self.tops, found, 0) != given)
            bins[rows] = np.where(is_gap, self.gap_bins, found)
        return bins

    @cached_property
    def _distinct_features(self) -> tuple[Ints, Ints]:
        return np.unique(self.features, return_inverse=True)

    def check(self, n_features: int, n_labels: int) -> None:
        require(within(self.features, n_features), "columns that come from the features")
        require(len(self.tops) == BINS and within(self.gap_bins, BINS), f"{BINS} bins")


def _quantiles(ascending: Singles) -> Singles:
    """Each lies halfway to the next value seen."""
    distinct = np.unique(ascending)
    lower = np.arange(len(distinct) - 1)
    if len(lower) > BINS - 3:
        places = np.linspace(0, len(ascending), BINS - 1, dtype=int)[1:-1]
        lower = np.unique(np.minimum(distinct.searchsorted(ascending[places]), lower[-1]))
    middles = distinct[lower] / 2 + distinct[lower + 1] / 2
    return np.where(middles < distinct[lower + 1], middles, distinct[lower])
