"""A chain over the pooled log-odds, which learns how one label's surprise moves the next."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit

from core.algorithms.auto.newton import fit_binary
from core.algorithms.auto.pooling import evenly_spaced
from core.algorithms.chains.logistic import Design, fit_logistic
from core.arrays import Floats, Ints
from core.examples import Examples
from core.posterior.chain import ChainPosterior
from core.state import Stored, require

_MOST_CELLS = 1 << 17
_TOLERANCE = 0.01
# What is expected of other labels says less than what they turn out to be.
_EXPECTATION_PENALTY = 4


@dataclass(frozen=True)
class ChainHead(Stored, kind="chain_head"):
    """Arrays are laid out by position in the chain."""

    order: Annotated[Ints, "labels"]
    slope: Annotated[Floats, "labels"]
    on_chances: Annotated[Floats, "labels labels"]
    coupling: Annotated[Floats, "labels labels"]
    bias: Annotated[Floats, "labels"]

    @classmethod
    def independent(cls, n_labels: int) -> "ChainHead":
        """Leaves the pooled log-odds as they are."""
        none = np.zeros((n_labels, n_labels))
        return cls(np.arange(n_labels), np.ones(n_labels), none, none, np.zeros(n_labels))

    def posterior(self, pooled: Annotated[Floats, "rows labels"]) -> ChainPosterior:
        logits = pooled.take(self.order, axis=1)
        logits = self.slope * logits + expit(logits) @ self.on_chances.T + self.bias
        return ChainPosterior(self.order, np.ascontiguousarray(logits.T), self.coupling)

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.sort(self.order) == np.arange(n_labels)).all(), "each label once in an order")
        require(not np.triu(self.coupling).any(), "links that look only back")


class ChainHeadLearner:
    """First a few weights that all links share, then each link's own, penalised, on top."""

    def __init__(self, pooled: Floats, examples: Examples) -> None:
        """Unknown labels must have been drawn. They are read, but not learned from."""
        labels, counts = examples.labels, examples.case_weights
        self._order = np.argsort(-labels.sum(axis=0), kind="stable")
        logits, self._labels = pooled.take(self._order, axis=1), labels.take(self._order, axis=1)
        cases = np.broadcast_to(1.0 if counts is None else counts, labels.shape)[:, self._order]
        self._cases = None if counts is None else cases
        chances = expit(logits)
        surprises = self._labels - chances
        surprise_before = surprises.cumsum(axis=1) - surprises
        expected_after = chances.sum(axis=1, keepdims=True) - chances.cumsum(axis=1)
        terms = np.stack([logits, surprise_before, expected_after, np.ones_like(logits)])

        rows, guess = evenly_spaced(labels, _MOST_CELLS), np.array([1.0, 0, 0, 0])
        outcomes = self._labels[rows].ravel()
        self._shared, _ = fit_binary(
            terms[:, rows].reshape(len(terms), -1), outcomes, guess, cases[rows].ravel()
        )
        self._offsets = np.tensordot(self._shared, terms, 1).astype(np.float32)
        self._means = chances.mean(axis=0)
        inputs = [chances - self._means, surprises, np.ones((len(labels), 1))]
        self._design = Design(np.hstack(inputs, dtype=np.float32))

    def fit(self, penalty: float) -> ChainHead:
        n_labels = len(self._order)
        earlier = np.tri(n_labels, k=-1)
        penalties = np.full((2 * n_labels + 1, n_labels), penalty, np.float32)
        penalties[:n_labels] *= _EXPECTATION_PENALTY
        penalties[n_labels:-1][earlier.T == 0] = np.inf
        weights = fit_logistic(
            self._design,
            self._labels,
            penalties,
            offsets=self._offsets,
            case_weights=self._cases,
            tolerance=_TOLERANCE,
        ).T.astype(np.float64, "C")

        slope, on_surprise, on_expected, intercept = self._shared
        coupling = weights[:, n_labels:-1] + on_surprise * earlier
        on_chances = weights[:, :n_labels] + on_expected * earlier.T - coupling
        bias = weights[:, -1] + intercept - weights[:, :n_labels] @ self._means
        return ChainHead(self._order, np.full(n_labels, slope), on_chances, coupling, bias)
