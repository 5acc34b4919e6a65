"""Labels as a matrix with a row for each row of the source, whatever their layout was."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Ints
from labelset.limits import Limits

_BYTES_PER_STORED_CELL = 8


@dataclass(frozen=True)
class LabelMatrix:
    """Sparse, as there may be tens of thousands of labels."""

    names: tuple[str, ...]
    on: csr_array
    unknown: csr_array
    """Single cells that are unknown, in rows that are labelled."""
    is_labelled: Bools
    """The rows of which any label is known."""
    from_tags: bool
    """Tags rule out every label that they omit; 0/1 columns speak only for themselves."""

    @classmethod
    def of_tags(
        cls, rows: Sequence[Sequence[str] | None], limits: Limits, order: Iterable[str] = ()
    ) -> "LabelMatrix":
        """None is a row whose labels are unknown. Labels follow `order`, then first appearance."""
        tags = [tag for row in rows for tag in row or ()]
        places = {name: place for place, name in enumerate(dict.fromkeys(chain(order, tags)))}
        limits.check("max_labels", len(places), "labels")
        owners = np.arange(len(rows)).repeat([len(row or ()) for row in rows])
        on = marking(owners, [places[tag] for tag in tags], (len(rows), len(places)))
        is_labelled = np.array([row is not None for row in rows], bool)
        return cls(tuple(places), on, csr_array(on.shape, dtype=bool), is_labelled, from_tags=True)

    def take(self, rows: Ints, limits: Limits) -> "LabelMatrix":
        stored = sum(int(np.diff(cells.indptr)[rows].sum()) for cells in (self.on, self.unknown))
        limits.check("max_memory_bytes", stored * _BYTES_PER_STORED_CELL, "bytes of labels")
        return replace(
            self, on=self.on[rows], unknown=self.unknown[rows], is_labelled=self.is_labelled[rows]
        )

    def renamed(self, names: Sequence[str], places: Sequence[int]) -> "LabelMatrix":
        """Move each label to its place among `names`. Labels that share a place are merged."""
        moves = marking(np.arange(len(places)), places, (len(places), len(names)))
        on = self.on @ moves
        return replace(self, names=tuple(names), on=on, unknown=self.unknown @ moves > on)


def marking(
    rows: Sequence[int] | Ints, columns: Sequence[int] | Ints, shape: tuple[int, int]
) -> csr_array:
    """A sparse matrix that is true in these cells, which may repeat."""
    cells = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    return csr_array((np.ones(len(rows), bool), cells), shape)
