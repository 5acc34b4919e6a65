"""What the training rows looked like: enough to tell rows that are the same, unlike or drifted."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints, blocks
from core.calibration.histograms import Histograms, TermHistogram
from core.calibration.measures import measures, watched_features
from core.calibration.ranges import Ranges, first_causes
from core.duplicates import Hashes, independent_rows, is_coarse, row_hashes
from core.examples import Examples
from core.features.encoding import Encoding
from core.frame import Frame, Lists, Texts
from core.state import Stored, require, within

_MOST_HASHES = 1 << 17
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 10_000, 500, 1 << 21


@dataclass(frozen=True)
class Profile(Stored, kind="profile"):
    features: Annotated[Ints, "columns"]
    """Those that are watched, in increasing order: all but the rare columns of sparse rows."""
    ranges: Ranges
    histograms: Histograms
    term_histograms: tuple[TermHistogram, ...]
    sampled_rows: int
    """The rows behind the histograms."""
    label_shares: Annotated[Floats, "labels"]
    hashes: Annotated[Hashes, "hashes"]
    """The lowest of the distinct rows' hashes, in increasing order."""
    distinct_rows: int
    coarse: bool
    """Unrelated rows often have the same features, so a match shows nothing."""

    @classmethod
    def of(cls, examples: Examples, encoding: Encoding | None) -> "Profile":
        frame, features = examples.frame, watched_features(examples)
        hashes, coarse = np.unique(row_hashes(frame)), is_coarse(examples)
        size = np.clip(_MOST_CELLS // max(len(features), 1), _FEWEST_ROWS, _MOST_ROWS)
        sample = frame[independent_rows(frame, coarse)[:size]]
        values = measures(sample, features, encoding)
        known = len(examples) if examples.known is None else examples.known.sum(axis=0)
        return cls(
            features,
            Ranges.of(examples, features, sample, values),
            Histograms.of(values),
            tuple(
                TermHistogram.of(feature, column)
                for feature, column in sample.typed.items()
                if isinstance(column, Texts | Lists)
            ),
            len(sample),
            examples.targets.sum(axis=0, dtype=np.float64) / np.maximum(known, 1),
            hashes[:_MOST_HASHES].copy(),
            len(hashes),
            coarse,
        )

    def unfamiliar(self, frame: Frame, encoding: Encoding | None) -> Annotated[Ints, "rows causes"]:
        """For each row, a few features that are unlike training's, padded with -1."""
        if len(frame) > 1 and len(frame) * len(self.features) > _MOST_CELLS:
            parts = blocks(len(frame), len(self.features), _MOST_CELLS)
            return np.vstack([self.unfamiliar(frame[rows], encoding) for rows in parts])
        strays = self.ranges.strays(measures(frame, self.features, encoding))
        return first_causes(strays, self.features)

    def trained_on(self, frame: Frame) -> tuple[Annotated[Bools, "rows"], int]:
        """The rows whose features are among the kept hashes, and how many were trained on.

        The count is an estimate if the model had more rows than it keeps hashes for.
        """
        found = np.isin(row_hashes(frame), self.hashes)
        return found, min(round(found.sum() * self.distinct_rows / len(self.hashes)), len(frame))

    def fits(self, n_features: int) -> bool:
        listed = np.array([histogram.feature for histogram in self.term_histograms])
        return within(self.features, n_features) and bool(np.isin(listed, self.features).all())

    def check(self, n_features: int, n_labels: int) -> None:
        sizes = {len(self.features), len(self.ranges.low), len(self.histograms.edges)}
        require(len(sizes) == 1, "a range and a histogram for each watched feature")
        require((np.diff(self.features) > 0).all(), "watched features in order")
        require(0 < len(self.hashes) <= self.distinct_rows, "hashes of the training rows")
        require(self.sampled_rows > 0, "a sample of the training rows")
