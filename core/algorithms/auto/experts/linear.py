"""A logistic regression for each label, which penalises the features that bear on it less."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack

from core.algorithms.auto.experts.base import Expert, Opinion, Problem, Trained, opinion_from_logits
from core.algorithms.auto.experts.relevance import Correlations
from core.algorithms.chains.logistic import Design, Weights, fit_logistic
from core.arrays import Bools, Floats, Ints, Matrix, Singles, log_sigmoid, to_signs, to_sparse
from core.features.base import Mapped

Fit = TypeVar("Fit")

_TOLERANCE = 0.05
_FIRST_PENALTY = 0.5
_PENALTY_STEP = 3.0
_LONGEST_WALK = 5
# The penalty is chosen on as many splits as it takes to hold out this many rows.
_JUDGED_ROWS = 1_500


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


class _Part(NamedTuple):
    """Some rows, ready for fits at any penalty."""

    design: Design
    targets: Bools
    weights: Singles | None
    penalties: Weights

    def fit(self, penalty: float, start: Weights | None) -> Weights:
        return fit_logistic(
            self.design,
            self.targets,
            np.float32(penalty) * self.penalties,
            start=start,
            tolerance=_TOLERANCE,
            case_weights=self.weights,
        )


def train_linear(problem: Problem, focus: float) -> Trained:
    matrix, splits, logits = _with_ones(problem.matrix), problem.splits, problem.untested()

    def part(rows: Ints | slice) -> _Part:
        seen, is_weighed = matrix[rows], problem.examples.case_weights is not None
        penalties = 1 / Correlations(seen).prior_variances(problem.centred(rows), focus)
        penalties[-1] = 0
        weights = problem.weights[rows] if is_weighed else None
        return _Part(Design(seen), problem.labels[rows], weights, penalties)

    def attempt(penalty: float, starts: list[Weights] | None) -> tuple[float, list[Weights]]:
        # Never from another split's weights, which have seen this split's test rows.
        fitted = [p.fit(penalty, starts[n] if starts else None) for n, p in enumerate(judges)]
        loss = 0.0
        for (_, test), weights in zip(splits, fitted, strict=False):
            margins = matrix[test] @ weights * to_signs(problem.labels[test])
            loss -= (log_sigmoid(margins) * problem.weights[test]).sum()
        return loss, fitted

    judges = [part(split.train) for split in splits[: n_judging(problem)]]
    penalty, fitted = walk_penalty(attempt, _FIRST_PENALTY, (_PENALTY_STEP, 1 / _PENALTY_STEP))
    del judges[:]
    fitted += [part(split.train).fit(penalty, None) for split in splits[len(fitted) :]]
    for (_, test), weights in zip(splits, fitted, strict=True):
        logits[test] = matrix[test] @ weights
    expert = LinearExpert(part(slice(None)).fit(penalty, np.mean(fitted, axis=0)))
    return Trained(expert, opinion_from_logits(logits), {"penalty": penalty, "focus": focus})


def n_judging(problem: Problem) -> int:
    return -(-_JUDGED_ROWS // len(problem.splits[0].test))


def walk_penalty(
    attempt: Callable[[float, Fit | None], tuple[float, Fit]],
    first: float,
    factors: tuple[float, ...],
) -> tuple[float, Fit]:
    """Step the way that the loss falls, for as long as it does. Each fit starts from the best."""
    penalty, (lowest, best) = first, attempt(first, None)
    for factor in factors:
        for _ in range(_LONGEST_WALK):
            loss, fit = attempt(penalty * factor, best)
            if loss >= lowest:
                break
            penalty, lowest, best = penalty * factor, loss, fit
        if penalty != first:
            break
    return penalty, best


def _with_ones(matrix: Matrix) -> Matrix:
    ones = np.ones((matrix.shape[0], 1), np.float32)
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, ones])
    return csr_array(hstack([matrix, to_sparse(ones)], format="csr"))
