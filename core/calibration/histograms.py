"""How each column's values were spread in training, and how far other rows differ from that."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy

from core.arrays import Floats, Ints, Singles
from core.frame import Lists, Texts
from core.state import Stored, require

_QUANTILES = np.array([0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 1])
_TERMS_PER_ROW, _RUN_LENGTH = 8, 3
_MOST_TERMS, _TERM_BINS = 1_000, 30


@dataclass(frozen=True)
class Histograms(Stored, kind="histograms"):
    """Of columns of numbers. Bins end at quantiles, and the last holds the missing values."""

    edges: Annotated[Singles, "columns edges"]
    shares: Annotated[Singles, "columns bins"]

    @classmethod
    def of(cls, values: Annotated[Floats, "rows columns"]) -> "Histograms":
        last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
        places = (_QUANTILES[:, None] * last).astype(np.int64)
        ordered = np.sort(_singles(values), axis=0)
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0).T)
        below_all = np.nextafter(edges[:, :1], np.finfo(np.float32).min)
        edges = np.hstack([below_all, edges])
        return cls(edges, _binned(edges, values).astype(np.float32))

    def shares_of(self, values: Floats) -> Annotated[Floats, "columns bins"]:
        return _binned(self.edges, values)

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
        common = Counter(chain.from_iterable(rows[::2])).most_common(_MOST_TERMS)
        terms = np.array([term for term, _ in common], np.uint32)
        return cls(feature, terms, _term_shares(terms, rows[1::2] or rows))

    def shares_of(self, column: Texts | Lists) -> Annotated[Floats, "bins"]:
        return _term_shares(self.terms, _sampled_terms(column))

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.shares) == _TERM_BINS + 2, "a share for each bin")
        require((self.shares >= 0).all(), "shares that are not negative")


def compare(
    before: Annotated[Floats | Singles, "columns bins"],
    n_before: float,
    after: Floats,
    n_after: int,
) -> tuple[Annotated[Floats, "columns"], Annotated[Floats, "columns"]]:
    """The total variation distance, and the p-value of a G-test that the two samples are alike.

    distance = sum |before - after| / 2;  G = 2 sum count * ln(share / pooled share)
    """
    pooled = (n_before * before + n_after * after) / (n_before + n_after)
    divisor = np.where(pooled > 0, pooled, 1)
    terms = n_before * xlogy(before, before / divisor) + n_after * xlogy(after, after / divisor)
    freedom = np.maximum((pooled > 0).sum(axis=1) - 1, 1)
    distances = np.abs(before - after).sum(axis=1) / 2
    return np.minimum(distances, 1), chdtrc(freedom, np.maximum(2 * terms.sum(axis=1), 0))


def _singles(values: Floats) -> Singles:
    limit = np.finfo(np.float32).max
    return values.clip(-limit, limit).astype(np.float32)


def _binned(edges: Singles, values: Floats) -> Floats:
    singles = _singles(values)
    up_to = [(singles <= edge).sum(axis=0) for edge in edges.T]
    present = (~np.isnan(singles)).sum(axis=0)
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
    return np.bincount(found, (1 / sizes).repeat(sizes), _TERM_BINS + 2) / len(rows)
