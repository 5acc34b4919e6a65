"""Each row's shortlist of labels, and the evidence for each of them and for their pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, tril

from core.algorithms.shortlist.similarity import StoredMatrix
from core.arrays import Floats, Floats32, Ints
from core.examples import Examples
from core.state import Stored, require

HEAD = 8
"""The labels at the top of a shortlist, whose every subset gets a score of its own."""

_SHORTEST, _LONGEST, _PLACES_PER_LABEL = 32, 256, 8
_CENTROID_WEIGHT = 2
_LEAST_COSINE = 0.01
_MOST_PAIRED_LABELS = 100


class Candidates(NamedTuple):
    labels: Annotated[Ints, "rows places"]
    """The likeliest first."""
    singles: Annotated[Floats, "rows places single_terms"]
    pairs: Annotated[Floats, "rows pairs pair_terms"]
    """Of the head's pairs."""

    def take(self, rows: Ints | slice) -> "Candidates":
        return Candidates(self.labels[rows], self.singles[rows], self.pairs[rows])


@cache
def head_pairs(size: int) -> tuple[Ints, Ints]:
    first, second = np.tril_indices(size, -1)
    return first, second


@dataclass(frozen=True)
class Shortlister(Stored, kind="shortlister"):
    weights: StoredMatrix
    """On the training rows: each label's machine, then each label's centroid."""
    counts: Annotated[Floats, "labels"]
    together: StoredMatrix
    """Labels by labels: the training rows that have both."""
    size: int

    @classmethod
    def of(cls, weights: csr_array, examples: Examples) -> "Shortlister":
        labels = examples.sparse_labels
        of_rows = np.ones(len(examples)) if examples.weights is None else examples.weights
        by_label = csr_array(labels.T * (of_rows / of_rows.mean()))
        sizes = labels.sum(axis=1)
        paired = sizes <= _MOST_PAIRED_LABELS
        together = StoredMatrix.of(csr_array(by_label[:, paired] @ labels[paired]))
        size = min(
            int(np.clip(_PLACES_PER_LABEL * sizes.mean(), _SHORTEST, _LONGEST)), examples.n_labels
        )
        return cls(StoredMatrix.of(weights), by_label @ np.ones(len(examples)), together, size)

    def candidates(self, similarities: Iterable[Floats32]) -> Candidates:
        """From each row's similarities to the training rows."""
        labels, scores = map(np.stack, zip(*map(self._best, similarities), strict=True))
        machine, cosine = scores[:, 0], np.maximum(scores[:, 1], 0)
        own = np.stack([machine, cosine, np.log(cosine + _LEAST_COSINE)], axis=-1)
        # A label is judged against its rivals, so each row's best values are evidence too.
        best = np.broadcast_to(own.max(axis=1, keepdims=True), own.shape)
        singles = np.dstack([own, best, np.log1p(self.counts[labels]), np.ones(labels.shape)])
        first, second = (labels[:, places] for places in head_pairs(min(HEAD, self.size)))
        return Candidates(labels, singles, self.pair_terms(first, second))

    def pair_terms(self, first: Ints, second: Ints) -> Annotated[Floats, "... pair_terms"]:
        """How often two labels met in training, also for the rarer one, and would by chance."""
        both = np.zeros(first.shape)
        if first.size:
            both += self.together.csr[first.ravel(), second.ravel()].reshape(first.shape)
        left, right = self.counts[first], self.counts[second]
        by_chance = left * right / self.weights.width
        share = both / (np.minimum(left, right) + 1)
        return np.stack([np.log1p(both), share, np.log1p(by_chance)], axis=-1)

    def met_pairs(self) -> tuple[Ints, Ints]:
        """The pairs of labels that share a training row, each once."""
        pairs = tril(self.together.csr, -1).tocoo()
        return pairs.row.astype(np.int64), pairs.col.astype(np.int64)

    @cached_property
    def log_shares(self) -> Annotated[Floats, "labels"]:
        """Of all the labels given in training, with half an imagined one for each."""
        smoothed = self.counts + 0.5
        logs: Floats = np.log(smoothed / smoothed.sum())
        return logs

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.weights.shape[0] == 2 * n_labels, "a machine and a centroid for each label")
        require(self.weights.width > 0, "at least one training row")
        require(self.together.shape == (n_labels, n_labels), "a count for each pair of labels")
        require(min(self.counts.min(), self.together.data.min(initial=0)) >= 0, "counts from 0")
        require(np.abs(self.weights.data).max(initial=0) < 1e20, "moderate weights")
        require(0 < self.size <= min(n_labels, _LONGEST), "a shortlist of bounded length")

    def _best(self, similarities: Floats32) -> tuple[Ints, Annotated[Floats, "2 places"]]:
        scores = (self.weights.csr @ similarities).reshape(2, -1).astype(np.float64)
        # Where nothing is similar, the commonest labels lead.
        merit = scores[0] + _CENTROID_WEIGHT * scores[1] + 1e-9 * self.log_shares
        chosen = np.argpartition(-merit, self.size - 1)[: self.size]
        chosen = chosen[np.argsort(-merit[chosen], kind="stable")]
        return chosen, scores[:, chosen]
