"""The values that each column took in training, and the rows that stray far from them."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints, any_along, to_dense
from core.calibration.measures import gap_counts
from core.examples import Examples
from core.frame import Frame, Numbers, Texts, Vectors
from core.state import Stored, require

_MOST_CAUSES = 3
_NO_CAUSES = np.full((1, _MOST_CAUSES), -1)
_UNBOUNDED = float(np.finfo(np.float32).max)
_FALSE_ALARMS = 0.005
"""About the most that each check may flag of rows like the training rows, in all columns."""
_PROSE_LETTERS, _FEW_KNOWN = 30, 0.25


@dataclass(frozen=True)
class Ranges(Stored, kind="ranges"):
    low: Annotated[Floats, "columns"]
    high: Annotated[Floats, "columns"]
    never_missing: Annotated[Bools, "columns"]

    @classmethod
    def of(cls, examples: Examples, features: Ints, sample: Frame, values: Floats) -> "Ranges":
        """`values` are the measures of the sample's `features`."""
        return cls(*_bounds(sample, values, features), _never_missing(examples, features))

    def strays(self, values: Annotated[Floats, "rows columns"]) -> Bools:
        outside = np.minimum(np.maximum(values, self.low), self.high) != values  # as NaN is too
        if np.count_nonzero(outside):
            outside &= self.never_missing | ~np.isnan(values)
        strays: Bools = outside
        return strays

    def check(self, n_features: int, n_labels: int) -> None:
        require((self.low <= self.high).all(), "ranges that are not empty")


def first_causes(strays: Annotated[Bools, "rows columns"], features: Ints) -> Ints:
    """For each row, the features of its first few strays, padded with -1."""
    causes = _NO_CAUSES.repeat(len(strays), axis=0)
    if np.count_nonzero(strays):
        rows = np.flatnonzero(any_along(strays))
        firsts = np.argsort(~strays[rows], axis=1, kind="stable")[:, :_MOST_CAUSES]
        is_stray = strays[rows[:, None], firsts]
        causes[rows, : firsts.shape[1]] = np.where(is_stray, features[firsts], -1)
    return causes


def _bounds(sample: Frame, values: Floats, features: Ints) -> tuple[Floats, Floats]:
    low, high = _far_bounds(values)
    letters = {
        feature: sum(map(len, column.strings)) / len(sample)
        for feature, column in sample.typed.items()
        if isinstance(column, Texts)
    }
    for feature, column in sample.typed.items():
        place = features.searchsorted(feature)
        present = values[~np.isnan(values[:, place]), place]
        if not isinstance(column, Numbers):  # Later dates and longer lists are to be expected.
            low[place], high[place] = -_UNBOUNDED, _UNBOUNDED
        if isinstance(column, Vectors) and len(present):
            low[place], high[place] = present.min() / 2, min(present.max() * 2, _UNBOUNDED)
        # A title or a name beside a longer text is often all new words.
        elif feature in letters and letters[feature] >= min(_PROSE_LETTERS, max(letters.values())):
            rare = np.quantile(present, 2 * _FALSE_ALARMS) if len(present) else 0
            low[place] = min(_FEW_KNOWN, rare)
    return low, high


def _never_missing(examples: Examples, features: Ints) -> Bools:
    """The columns without a gap, but for those where new rows are likely to have one.

    What was seen once tells how often something new will be seen (Good and Turing): a column's
    only gap, or a category's only row, as a new category is read as a gap.
    """
    gaps, lone = gap_counts(examples.frame, features), np.zeros(len(features))
    allowed = max(_FALSE_ALARMS * len(examples), 1)
    if (gaps == 1).sum() > 2 * allowed:
        return np.zeros(len(features), bool)
    for place in np.flatnonzero(np.isin(features, examples.categorical) & (gaps == 0)):
        codes = to_dense(examples.values[:, [features[place]]])
        lone[place] = (np.unique(codes, return_counts=True)[1] == 1).sum()
    order = lone.argsort(kind="stable")
    never: Bools = gaps == 0
    never[order[lone[order].cumsum() > allowed]] = False
    return never


def _far_bounds(values: Annotated[Floats, "rows columns"]) -> tuple[Floats, Floats]:
    """Each column's range, less a few outliers, widened on both sides by at least its own width.

    The margin grows where the training rows would trip it themselves: each end of each range is
    measured against the range of the other rows. So long tails and wide tables raise few alarms.
    A column that hardly varies has no bounds.
    """
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    counts = (~np.isnan(values)).sum(axis=0)
    outliers = (_FALSE_ALARMS / 2 * counts / max(len(columns), 1)).astype(np.int64)
    low, next_low, next_high, high = (
        ordered[place.clip(0, len(values) - 1), columns].clip(-_UNBOUNDED, _UNBOUNDED)
        for place in (outliers, outliers + 1, counts - outliers - 2, counts - outliers - 1)
    )
    varies = next_high > next_low
    gaps = np.stack([next_low - low, high - next_high])[:, varies] / (next_high - next_low)[varies]
    tripped = np.sort(gaps.ravel())[::-1][ceil(_FALSE_ALARMS * len(values)) - 1 :]
    margin = tripped.max(initial=1) * (high - low)
    return (
        np.where(varies, np.maximum(low - margin, -_UNBOUNDED), -_UNBOUNDED),
        np.where(varies, np.minimum(high + margin, _UNBOUNDED), _UNBOUNDED),
    )
