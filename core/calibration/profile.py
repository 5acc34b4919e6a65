"""A summary of the training rows, to tell rows that were trained on, are unfamiliar or drifted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil
from typing import Annotated
from zlib import crc32

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Floats32, Ints, any_along, blocks, to_dense
from core.duplicates import Hashes, clusters, folded, independent_rows, is_coarse, row_hashes
from core.errors import CoreError
from core.examples import Examples
from core.features.encoding import Encoding
from core.frame import Dates, Frame, Lists, Numbers, Texts, Vectors, objects
from core.metrics import ratio
from core.state import Stored, require, within

_MOST_CAUSES = 3
_NO_CAUSES = np.full((1, _MOST_CAUSES), -1)
_UNBOUNDED = float(np.finfo(np.float32).max)
_FALSE_ALARMS = 0.005
"""About the most that each check may flag of rows like the training rows, in all columns."""
_PROSE_LETTERS, _FEW_KNOWN = 30, 0.25
_QUANTILES = np.array([0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 1])
_TERMS_PER_ROW, _RUN_LENGTH = 8, 3
_MOST_TERMS, _TERM_BINS = 1_000, 30
_MOST_HASHES = 1 << 20
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 10_000, 500, 1 << 21
_LEAST_DENSITY, _MOST_SPARSE_COLUMNS = 0.05, 1_024
_LETTERS_READ = 400


@dataclass(frozen=True)
class Ranges(Stored, kind="ranges"):
    low: Annotated[Floats, "columns"]
    high: Annotated[Floats, "columns"]
    never_missing: Annotated[Bools, "columns"]

    def outside(self, values: Annotated[Floats, "rows columns"]) -> Bools:
        outside = np.minimum(np.maximum(values, self.low), self.high) != values  # as NaN is too
        if np.count_nonzero(outside):
            outside &= self.never_missing | ~np.isnan(values)
        result: Bools = outside
        return result

    def check(self, n_features: int, n_labels: int) -> None:
        require((self.low <= self.high).all(), "ranges that are not empty")


def _first_causes(outside: Annotated[Bools, "rows columns"], features: Ints) -> Ints:
    """For each row, the features of its first few values out of range, padded with -1."""
    causes = _NO_CAUSES.repeat(len(outside), axis=0)
    if np.count_nonzero(outside):
        rows = np.flatnonzero(any_along(outside))
        firsts = np.argsort(~outside[rows], axis=1, kind="stable")[:, :_MOST_CAUSES]
        is_outside = outside[rows[:, None], firsts]
        causes[rows, : firsts.shape[1]] = np.where(is_outside, features[firsts], -1)
    return causes


def _bounds(sample: Frame, values: Floats, features: Ints) -> tuple[Floats, Floats]:
    low, high = _widened_range(values)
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


def _never_missing(examples: Examples, features: Ints, singletons: Ints) -> Bools:
    """The columns with no missing value, less those where new rows are likely to have one.

    The Good-Turing estimate of that chance counts what was seen once: a column's only missing
    value, or its `singletons`, as a new category is read as missing.
    """
    missing = _missing_counts(examples.frame, features)
    allowed = max(_FALSE_ALARMS * len(examples), 1)
    if (missing == 1).sum() > 2 * allowed:
        return np.zeros(len(features), bool)
    singletons = singletons * (missing == 0)
    order = singletons.argsort(kind="stable")
    never: Bools = missing == 0
    never[order[singletons[order].cumsum() > allowed]] = False
    return never


def _in_one_cluster(codes: Floats32, ids: Ints) -> Bools:
    """The rows whose category no other cluster has, so that it would be new without them."""
    _, firsts, categories = np.unique(codes, return_index=True, return_inverse=True)
    alone: Bools = np.bincount(categories, ids != ids[firsts][categories])[categories] == 0
    return alone


def _widened_range(values: Annotated[Floats, "rows columns"]) -> tuple[Floats, Floats]:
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


@dataclass(frozen=True)
class Histograms(Stored, kind="histograms"):
    """Of columns of numbers. Bins end at quantiles, and the last holds the missing values."""

    edges: Annotated[Floats32, "columns edges"]
    shares: Annotated[Floats32, "columns bins"]

    @classmethod
    def of(cls, values: Annotated[Floats, "rows columns"]) -> "Histograms":
        last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
        places = (_QUANTILES[:, None] * last).astype(np.int64)
        ordered = np.sort(_float32(values), axis=0)
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0).T)
        below_all = np.nextafter(edges[:, :1], np.finfo(np.float32).min)
        edges = np.hstack([below_all, edges])
        return cls(edges, _binned(edges, values).astype(np.float32))

    def shares_of(self, values: Floats) -> Annotated[Floats, "columns bins"]:
        return _binned(self.edges, values)

    def correlations(self, values: Floats, ids: Ints) -> Annotated[Floats, "columns"]:
        """Within clusters: of the bins' numbers, or of their distance from the middle."""
        narrowed = _float32(values)
        bins = sum((narrowed <= edge for edge in self.edges.T), np.zeros(values.shape))
        spread = np.abs(bins - bins.mean(axis=0))
        return np.maximum(_intraclass_correlation(bins, ids), _intraclass_correlation(spread, ids))

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.shares.shape[1] == self.edges.shape[1] + 2, "a share for each bin")
        require((self.shares >= 0).all(), "shares that are not negative")


@dataclass(frozen=True)
class TermHistogram(Stored, kind="term_histogram"):
    """Of a list's items, or of short runs of a text's characters.

    The commonest terms have a bin each; then come the other known terms, and the unknown ones.
    """

    feature: int
    terms: Annotated[NDArray[np.uint32], "terms"]
    """Checksums, commonest first."""
    shares: Annotated[Floats, "bins"]

    @classmethod
    def of(cls, feature: int, column: Texts | Lists) -> "TermHistogram":
        """Half of the rows choose the terms and half are counted, or too few would be unknown."""
        rows = _sampled_terms(column)
        half = len(rows) // 2
        common = Counter(chain.from_iterable(rows[:half] or rows)).most_common(_MOST_TERMS)
        terms = np.array([term for term, _ in common], np.uint32)
        return cls(feature, terms, _term_shares(terms, rows[half:]).mean(axis=0))

    def shares_of(self, column: Texts | Lists) -> Annotated[Floats, "rows bins"]:
        return _term_shares(self.terms, _sampled_terms(column))

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.shares) == _TERM_BINS + 2, "a share for each bin")
        require((self.shares >= 0).all(), "shares that are not negative")


def compare_histograms(
    before: Annotated[Floats | Floats32, "columns bins"],
    n_before: Annotated[Floats, "columns"],
    after: Floats,
    n_after: Floats,
) -> tuple[Annotated[Floats, "columns"], Annotated[Floats, "columns"]]:
    """The total variation distance, and the p-value of a G-test that the two samples are alike.

    distance = sum |before - after| / 2;  G = 2 sum count * ln(share / pooled share)
    """
    n_before, n_after = n_before[:, None], n_after[:, None]
    pooled = (n_before * before + n_after * after) / (n_before + n_after)
    divisor = np.where(pooled > 0, pooled, 1)
    terms = n_before * scipy.special.xlogy(
        before, before / divisor
    ) + n_after * scipy.special.xlogy(after, after / divisor)
    freedom = np.maximum((pooled > 0).sum(axis=1) - 1, 1)
    distances = np.abs(before - after).sum(axis=1) / 2
    return np.minimum(distances, 1), scipy.special.chdtrc(
        freedom, np.maximum(2 * terms.sum(axis=1), 0)
    )


def _float32(values: Floats) -> Floats32:
    limit = np.finfo(np.float32).max
    return values.clip(-limit, limit).astype(np.float32)


def _binned(edges: Floats32, values: Floats) -> Floats:
    narrowed = _float32(values)
    up_to = [(narrowed <= edge).sum(axis=0) for edge in edges.T]
    present = (~np.isnan(narrowed)).sum(axis=0)
    counts = np.diff(np.column_stack([*up_to, present]), axis=1, prepend=0, append=len(values))
    return counts / len(values)


def _sampled_terms(column: Texts | Lists) -> list[list[int]]:
    """A few for each row, so that long cells cost no more. An empty cell is a term of its own."""
    cells: Sequence[Sequence[str]]
    if isinstance(column, Lists):
        cells = [items[:_TERMS_PER_ROW] for items in column.items]
    else:
        cells = [
            [
                text[i : i + _RUN_LENGTH]
                for i in range(0, len(text), 1 + len(text) // _TERMS_PER_ROW)
            ]
            for text in column.strings
        ]
    return [[crc32(t.encode(errors="surrogatepass")) for t in cell or [""]] for cell in cells]


def _term_shares(terms: NDArray[np.uint32], rows: list[list[int]]) -> Floats:
    """Each row counts once, shared among its terms."""
    bins = {term: min(rank, _TERM_BINS) for rank, term in enumerate(terms.tolist())}
    found = [bins.get(term, _TERM_BINS + 1) for row in rows for term in row]
    sizes: Ints = np.array([len(row) for row in rows])
    cells = (1 / sizes).repeat(sizes), np.array(found), np.append(0, sizes.cumsum())
    return csr_array(cells, (len(rows), _TERM_BINS + 2)).toarray()


def _intraclass_correlation(values: Floats, ids: Ints) -> Annotated[Floats, "columns"]:
    """Between neighbouring rows of one cluster. The rows are in the order of their `ids`."""
    centred, pairs = values - values.mean(axis=0), np.flatnonzero(np.diff(ids) == 0)
    one, other = centred[pairs], centred[pairs + 1]
    return ratio(2 * (one * other).sum(axis=0), (one**2 + other**2).sum(axis=0)).clip(0, 1)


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
    folds_texts: bool = False
    """The hashes ignore the case, spacing and punctuation of texts. Older ones do not."""
    cluster_size: float = 1.0
    """The distinct rows in a row's group or among its near copies, on average."""
    correlations: Annotated[Floats, "columns"] | None = None
    """Between the rows of one cluster. Older profiles have none."""

    @classmethod
    def of(cls, examples: Examples, encoding: Encoding | None) -> "Profile":
        frame, features, coarse = examples.frame, _watched_features(examples), is_coarse(examples)
        hashes, ids = np.unique(row_hashes(folded(frame))), clusters(examples)
        distinct = independent_rows(frame, coarse)
        rows = distinct[: np.clip(_MOST_CELLS // max(len(features), 1), _FEWEST_ROWS, _MOST_ROWS)]
        # Clusters stay together, in random order, as the term histograms halve the sample.
        rows = rows[np.random.default_rng(0).permutation(len(ids))[ids[rows]].argsort()]
        sample, singletons = frame[rows], np.zeros(len(features), np.int64)
        values = measures(sample, features, encoding, as_new=True)
        low, high = _bounds(sample, values, features)
        for place in np.flatnonzero(np.isin(features, examples.categorical)):
            is_new = _in_one_cluster(to_dense(examples.values[:, [features[place]]])[:, 0], ids)
            singletons[place], values[is_new[rows], place] = is_new.sum(), np.nan

        histograms, term_histograms = Histograms.of(values), []
        correlations = histograms.correlations(values, ids[rows])
        for feature, column in sample.typed.items():
            if isinstance(column, Texts | Lists):
                term_histograms.append(terms := TermHistogram.of(feature, column))
                of_terms = _intraclass_correlation(terms.shares_of(column), ids[rows])
                correlations[features.searchsorted(feature)] = of_terms.max()
        known = len(examples) if examples.known is None else examples.known.sum(axis=0)
        return cls(
            features,
            Ranges(low, high, _never_missing(examples, features, singletons)),
            histograms,
            tuple(term_histograms),
            len(sample),
            examples.targets.sum(axis=0, dtype=np.float64) / np.maximum(known, 1),
            hashes[:_MOST_HASHES].copy(),
            len(hashes),
            coarse,
            folds_texts=True,
            cluster_size=float((np.bincount(ids[distinct]) ** 2).sum() / len(distinct)),
            correlations=correlations,
        )

    def unfamiliar(
        self, frame: Frame, encoding: Encoding | None, as_new: bool = False
    ) -> Annotated[Ints, "rows causes"]:
        """For each row, a few features that are unlike training's, padded with -1."""
        if len(frame) > 1 and len(frame) * len(self.features) > _MOST_CELLS:
            parts = blocks(len(frame), len(self.features), _MOST_CELLS)
            return np.vstack([self.unfamiliar(frame[rows], encoding, as_new) for rows in parts])
        outside = self.ranges.outside(measures(frame, self.features, encoding, as_new))
        return _first_causes(outside, self.features)

    def trained_rows(self, frame: Frame) -> int:
        """An estimate, if the model had more rows than it keeps hashes for."""
        found = np.isin(self._hashes_of(frame), self.hashes).sum()
        return min(round(found * self.distinct_rows / len(self.hashes)), len(frame))

    def surely_new(self, frame: Frame) -> Annotated[Bools, "rows"]:
        """If some rows were trained on, so may any whose hash is past those that are kept."""
        hashes = self._hashes_of(frame)
        is_new = ~np.isin(hashes, self.hashes)
        if len(self.hashes) < self.distinct_rows and not is_new.all():
            is_new &= hashes < self.hashes[-1]
        return is_new

    def _hashes_of(self, frame: Frame) -> Hashes:
        return row_hashes(folded(frame) if self.folds_texts else frame)

    def fits(self, n_features: int) -> bool:
        listed = np.array([histogram.feature for histogram in self.term_histograms])
        return within(self.features, n_features) and bool(np.isin(listed, self.features).all())

    def check(self, n_features: int, n_labels: int) -> None:
        sizes = {len(self.features), len(self.ranges.low), len(self.histograms.edges)}
        require(len(sizes) == 1, "a range and a histogram for each watched feature")
        require((np.diff(self.features) > 0).all(), "watched features in order")
        require(0 < len(self.hashes) <= self.distinct_rows, "hashes of the training rows")
        require(self.sampled_rows > 0 and self.cluster_size >= 1, "a sample of the training rows")
        require(
            self.correlations is None or (self.correlations >= 0).all(), "no negative correlation"
        )


def fresh_rows(examples: Examples, profile: Profile | None) -> Examples:
    """Without the rows that the model was trained on, which would flatter it."""
    if profile is None or profile.coarse:
        return examples
    count, is_new = profile.trained_rows(examples.frame), profile.surely_new(examples.frame)
    if 2 * count > len(examples) or not is_new.any():
        raise CoreError(
            f"The model was trained on {count:,} of these {len(examples):,} rows. "
            "Calibrate it on labelled rows that it has not seen."
        )
    return examples.take(np.flatnonzero(is_new))


def measures(
    frame: Frame, features: Ints, encoding: Encoding | None, as_new: bool = False
) -> Annotated[Floats, "rows columns"]:
    """One number for each cell, NaN if it is missing.

    For a vector or a list it is the length, and for a text the share of its terms that are known.
    `as_new` is for training rows, whose terms are known only if other rows have them too.
    """
    values = _columns(frame, features)
    if not frame.typed:
        return values
    openings = {
        feature: Texts(objects(text[:_LETTERS_READ] for text in column.strings))
        for feature, column in frame.typed.items()
        if isinstance(column, Texts)
    }
    shares = encoding.known_share(Frame(frame.values, openings), as_new) if encoding else {}
    for feature, column in frame.typed.items():
        place = features.searchsorted(feature)
        match column:
            case Numbers(numbers) | Dates(numbers):
                values[:, place] = numbers
            case Vectors(vectors):
                values[:, place] = np.linalg.norm(vectors.astype(np.float64), axis=1)
            case Lists(items):
                values[:, place] = [len(cell) or np.nan for cell in items]
            case Texts():
                values[:, place] = shares[feature]
    return values


def _columns(frame: Frame, features: Ints) -> Floats:
    matrix = frame.values
    if isinstance(matrix, np.ndarray):
        watched = matrix if len(features) == matrix.shape[1] else matrix.take(features, axis=1)
        return watched.astype(np.float64)
    # For one row, scipy's indexing would cost more than the rest of the check.
    places = features.searchsorted(matrix.indices)
    is_watched = features.searchsorted(matrix.indices, "right") > places
    rows = np.arange(len(frame)).repeat(np.diff(matrix.indptr))
    values = np.zeros((len(frame), len(features)))
    values[rows[is_watched], places[is_watched]] = matrix.data[is_watched]
    return values


def _watched_features(examples: Examples) -> Ints:
    if isinstance(examples.values, np.ndarray):
        return np.arange(examples.n_features)
    used, counts = np.unique(examples.values.indices, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS]
    common = used[commonest[counts[commonest] >= _LEAST_DENSITY * len(examples)]]
    return np.union1d(common, np.array(list(examples.typed), np.int64))


def _missing_counts(frame: Frame, features: Ints) -> Ints:
    matrix = frame.values
    if isinstance(matrix, np.ndarray):
        missing: Ints = np.isnan(matrix).sum(axis=0)
    else:
        missing = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=frame.n_features)
    for feature, column in frame.typed.items():
        cells, *_ = vars(column).values()
        if cells.dtype == object:
            missing[feature] = sum(not cell for cell in cells)
        else:
            missing[feature] = np.isnan(cells).reshape(len(cells), -1).any(axis=1).sum()
    return missing[features]
