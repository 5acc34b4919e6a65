"""A logistic regression for each label, which penalises the features that bear on it less."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from core.algorithms.auto.experts.base import (
    Expert,
    Opinion,
    Trained,
    correlations,
    opinion_from_logits,
)
from core.algorithms.chains.logistic import Design, Weights, fit_logistic
from core.arrays import Bools, Floats, Ints, Matrix, Singles, log_sigmoid, to_signs
from core.features.base import Mapped

_TOLERANCE = 0.05
_FIRST_PENALTY = 0.5
_PENALTY_STEP = 3.0
_LONGEST_WALK = 5


@dataclass(frozen=True)
class LinearExpert(Expert, kind="linear_expert"):
    weights: Annotated[Singles, "inputs labels"]

    def opinion(self, values: Matrix, mapped: Mapped) -> Opinion:
        return opinion_from_logits(mapped @ self._precise[:-1] + self._precise[-1])

    def fits(self, width: int, n_sets: int) -> bool:
        return len(self.weights) == width + 1

    @cached_property
    def _precise(self) -> Floats:
        return self.weights.astype(np.float64, "C")


def train_linear(matrix: Matrix, labels: Bools, folds: Ints, focus: float) -> Trained:
    """`matrix` ends in a column of ones. The penalty walks the way the held-out loss falls."""
    tests = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]

    def fit(rows: Ints | slice, penalty: float, start: Weights | None) -> Weights:
        seen, targets = matrix[rows], labels[rows]
        penalties = np.float32(penalty) * _relative_penalties(seen, targets, focus)
        return fit_logistic(Design(seen), targets, penalties, start=start, tolerance=_TOLERANCE)

    def cross_validate(penalty: float, starts: list[Weights] | None) -> _Attempt:
        logits, fitted = np.empty(labels.shape), []
        for fold, rows in enumerate(tests):
            # Never from another fold's weights, which have seen this fold's test rows.
            start = None if starts is None else starts[fold]
            fitted.append(fit(np.flatnonzero(folds != fold), penalty, start))
            logits[rows] = matrix[rows] @ fitted[-1]
        return _Attempt(penalty, fitted, logits, -log_sigmoid(logits * to_signs(labels)).sum())

    first = best = cross_validate(_FIRST_PENALTY, None)
    for factor in (_PENALTY_STEP, 1 / _PENALTY_STEP):
        for _ in range(_LONGEST_WALK):
            attempt = cross_validate(best.penalty * factor, best.weights)
            if attempt.loss >= best.loss:
                break
            best = attempt
        if best is not first:
            break
    weights = fit(slice(None), best.penalty, np.mean(best.weights, axis=0))
    settings = {"penalty": best.penalty, "focus": focus}
    return Trained(LinearExpert(weights), opinion_from_logits(best.logits), settings)


@dataclass(frozen=True)
class _Attempt:
    penalty: float
    weights: list[Weights]
    logits: Floats
    loss: float


def _relative_penalties(matrix: Matrix, labels: Bools, focus: float) -> Weights:
    relevance = (np.abs(correlations(matrix, labels)) + len(labels) ** -0.5) ** focus
    penalties: Weights = relevance[:-1].mean(axis=0) / relevance
    penalties[-1] = 0
    return penalties
