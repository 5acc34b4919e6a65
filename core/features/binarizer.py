"""Features as bits, with one cut each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix, Singles, blocks, to_dense, to_sparse
from core.examples import Examples
from core.features.base import FeatureMap, Mapped, Precision
from core.features.indicators import Columns
from core.features.laim import laim_cuts
from core.features.relevance import informative_terms
from core.state import require

WIDE = 2048
"""With more features than this, those that are rarely filled are treated as sparse."""

_RARE_BELOW = 0.15
_JUST_BELOW_ZERO = -np.finfo(np.float32).tiny


@dataclass(frozen=True)
class Binarizer(FeatureMap, kind="binarizer"):
    """A bit is on for the rarer side of its cut, so a missing value reads as the commoner."""

    columns: Columns
    cuts: Annotated[Singles, "columns"]
    mostly_above: Annotated[Bools, "columns"]

    @classmethod
    def fit(cls, examples: Examples, most_terms: int = WIDE) -> "Binarizer":
        """Of encoded terms, only the `most_terms` that say most about the labels get a bit.

        Terms, and the rarely filled columns of wide data, are cut at zero; the rest by LAIM.
        """
        weights = np.ones(len(examples)) if examples.weights is None else examples.weights
        columns, at_zero = _chosen_columns(examples, weights, most_terms)
        values = columns.expand(examples.values)
        cuts, mostly_above = np.zeros(len(columns), np.float32), np.zeros(len(columns), bool)
        others = values[:, np.flatnonzero(~at_zero)] if at_zero.any() else values
        cuts[~at_zero], mostly_above[~at_zero] = laim_cuts(
            others, examples.labels, examples.weights
        )
        if at_zero.any():
            sparse = to_sparse(values[:, np.flatnonzero(at_zero)])
            cuts[at_zero], mostly_above[at_zero] = _cuts_at_zero(sparse, weights)
        return cls(columns, cuts, mostly_above)

    @property
    def width(self) -> int:
        return len(self.cuts)

    @property
    def sources(self) -> Ints:
        return self.columns.features

    def read(self, values: Matrix) -> tuple[Annotated[Bools, "rows columns"], Bools]:
        """The bits, and which of them are missing."""
        expanded = to_dense(self.columns.expand(values))
        missing = np.isnan(expanded)
        return ((expanded > self.cuts) ^ self.mostly_above) & ~missing, missing

    def bits(self, values: Matrix) -> Annotated[Bools, "rows columns"]:
        parts = blocks(values.shape[0], self.width)
        return np.concatenate([self.read(values[rows])[0] for rows in parts])

    def sparse_bits(self, values: Matrix) -> Annotated[csr_array, "rows columns"]:
        """The same bits as ones, at a cost in proportion to the stored values."""
        stored = to_sparse(self.columns.expand(values))
        at = stored.indices
        on = ((stored.data > self.cuts[at]) ^ self.mostly_above[at]) & ~np.isnan(stored.data)
        changes = on.astype(np.float32) - self._at_zero[at]
        of_zeros = csr_array(np.ones((stored.shape[0], 1), np.float32)) @ self._sparse_at_zero
        return csr_array(of_zeros + csr_array((changes, at, stored.indptr), stored.shape))

    def transform(self, values: Matrix, precision: Precision = np.float64) -> Mapped:
        return self.bits(values).astype(precision)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.columns) == self.width, "a cut for each column")

    @cached_property
    def _at_zero(self) -> Annotated[Bools, "columns"]:
        return (self.cuts < 0) ^ self.mostly_above

    @cached_property
    def _sparse_at_zero(self) -> csr_array:
        return to_sparse(self._at_zero[None])


def _chosen_columns(
    examples: Examples, weights: Floats, most_terms: int
) -> tuple[Columns, Annotated[Bools, "columns"]]:
    """And which of them to cut at zero. Wide data's empty columns are left out."""
    columns, is_term = Columns.fit(examples), np.zeros(examples.n_features, bool)
    for kind, start, stop in examples.blocks:
        is_term[start:stop] = kind == "terms"
    if examples.n_features <= WIDE and not is_term.any():
        return columns, np.zeros(len(columns), bool)
    filled = to_sparse(examples.values).astype(bool)
    filled.eliminate_zeros()
    counts = weights @ filled
    kept = (counts > 0) & ~is_term
    terms = np.flatnonzero(is_term)
    if len(terms):
        chosen = informative_terms(filled[:, terms], examples.sparse_labels, weights, most_terms)
        kept[terms[chosen]] = True
    kept[0] |= not kept.any()
    columns = replace(columns, numeric=columns.numeric[kept[columns.numeric]])
    at_zero = (is_term | (counts < _RARE_BELOW * weights.sum()))[columns.numeric]
    return columns, np.pad(at_zero, (0, len(columns.sources)))


def _cuts_at_zero(values: csr_array, weights: Floats) -> tuple[Singles, Bools]:
    """Zero goes with whichever sign is rarer."""
    of_cells = weights.repeat(np.diff(values.indptr))
    positive, negative, missing = (
        np.bincount(values.indices, of_cells * marked, values.shape[1])
        for marked in (values.data > 0, values.data < 0, np.isnan(values.data))
    )
    present = weights.sum() - missing
    above = np.where(negative > positive, present - negative, positive)
    return np.where(negative > positive, _JUST_BELOW_ZERO, np.float32(0)), 2 * above > present
