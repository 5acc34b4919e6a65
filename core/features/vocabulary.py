"""Terms as columns, weighted by TF-IDF: the words of a text, or the items of a list."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import count
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Ints, Singles
from core.features.cells import Cells
from core.state import Stored, require

_SEPARATOR = "\n"


@dataclass(frozen=True)
class Vocabulary(Stored, kind="vocabulary"):
    lines: str
    """A line for each term. One string loads many times faster than a list of them."""
    rarity: Annotated[Singles, "terms"]

    @classmethod
    def of(cls, row_counts: Mapping[str, int], n_rows: int, fewest: int, most: int) -> "Vocabulary":
        """The commonest `most` of the terms that stand in at least `fewest` rows.

        rarity = 1 + ln((1 + rows) / (1 + rows with the term))
        """
        frequent = sorted(term for term, rows in row_counts.items() if rows >= fewest)
        terms = nlargest(most, frequent, key=row_counts.__getitem__)
        counts = np.array([row_counts[term] for term in terms], np.float32)
        return cls(_SEPARATOR.join(terms), 1 + np.log(np.float32(1 + n_rows) / (1 + counts)))

    def __len__(self) -> int:
        return len(self.rarity)

    @cached_property
    def terms(self) -> list[str]:
        return self.lines.split(_SEPARATOR) if len(self) else []

    @cached_property
    def places(self) -> dict[str, int]:
        return dict(zip(self.terms, count(), strict=False))

    def find(self, terms: Iterable[str]) -> bytes:
        """The places of the known terms, as 32-bit integers, in a form that is cheap to join."""
        found = [place for place in map(self.places.get, terms) if place is not None]
        return np.array(found, np.int32).tobytes()

    def weigh(self, found: Sequence[bytes]) -> Cells:
        """Rows of unit length, from what `find` gave for each.

        value = (1 + ln(times in the row)) * rarity / the row's length
        """
        rows, columns, times = tally(found, len(self))
        values = (1 + np.log(times, dtype=np.float32)) * self.rarity[columns]
        values /= np.sqrt(np.bincount(rows, values * values), dtype=np.float32)[rows]
        return Cells(rows, columns, values)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.terms) == len(self), "a weight for each term")
        require((self.rarity >= 1).all(), "weights of at least 1")


def tally(found: Sequence[bytes], width: int) -> tuple[Ints, Ints, Ints]:
    """Each distinct pair of a row and a place, and how often it occurs."""
    places: NDArray[np.int32] = np.frombuffer(b"".join(found), np.int32)
    lengths = np.fromiter(map(len, found), np.int64, len(found)) // places.itemsize
    keys = (np.arange(len(found)) * width).repeat(lengths) + places
    keys.sort()
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
    (firsts,) = is_first.nonzero()
    rows, columns = np.divmod(keys[firsts[:-1]], max(width, 1))
    return rows, columns, firsts[1:] - firsts[:-1]
