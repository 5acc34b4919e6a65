"""A logistic regression for each label, which penalises the features that bear on it less."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack

from core.algorithms.auto.experts.base import (
    Batch,
    Correlations,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    prior_variances,
    scores_from_logits,
)
from core.algorithms.auto.plan import Plan
from core.algorithms.chains.logistic import Design, Weights, fit_logistic
from core.arrays import Bools, Floats, Floats32, Ints, Matrix, log_sigmoid, to_signs, to_sparse
from core.examples import Size

Fit = TypeVar("Fit")

_TOLERANCE = 0.05
_FIRST_PENALTY = 0.5
_PENALTY_STEP = 3.0
_LONGEST_WALK, _LEAST_FALL = 7, 1e-3
_LEAST_VARIANCE = 0.01
# The penalty is chosen on as many splits as it takes to hold out this many rows.
_VALIDATION_ROWS = 1_500


@dataclass(frozen=True)
class LinearExpert(Expert, kind="linear_expert"):
    weights: Annotated[Floats32, "inputs labels"]

    def predict(self, batch: Batch) -> ExpertScores:
        return scores_from_logits(batch.mapped @ self._precise[:-1] + self._precise[-1])

    def fits(self, width: int, n_sets: int) -> bool:
        return len(self.weights) == width + 1

    @cached_property
    def _precise(self) -> Floats:
        return self.weights.astype(np.float64, "C")


class _Regression(NamedTuple):
    """Some rows, ready for fits at any penalty."""

    design: Design
    targets: Bools
    cases: Floats32 | None
    penalties: Weights
    """Relative to one another."""

    @classmethod
    def on(cls, problem: Problem, rows: Ints | slice, focus: float) -> "_Regression":
        seen = _with_ones(problem.matrix[rows])
        correlations = Correlations(seen)(problem.centred(rows))
        penalties = np.reciprocal(prior_variances(correlations, seen.shape[0], focus))
        penalties[-1] = 0
        cases = None if problem.examples.case_weights is None else problem.weights[rows]
        return cls(Design(seen), problem.labels[rows], cases, penalties)

    def fit(self, penalty: float, start: Weights | None) -> Weights:
        penalties = np.float32(penalty) * self.penalties
        return fit_logistic(
            self.design,
            self.targets,
            penalties,
            start=start,
            tolerance=_TOLERANCE,
            case_weights=self.cases,
        )

    def sharpened(self, weights: Weights) -> "_Regression":
        """Adaptive ridge: the smaller a weight has come out, the harder it is now held down."""
        squares = weights[:-1] ** 2
        typical = squares.mean(axis=0) + np.float32(1e-12)
        penalties = np.zeros_like(weights)
        penalties[:-1] = typical / (squares + _LEAST_VARIANCE * typical)
        return self._replace(penalties=penalties)


class _Attempt(NamedTuple):
    loss: float
    weights: list[Weights]


class LogisticRegressions(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return size.rows > 0

    def memory(self, size: Size, plan: Plan) -> int:
        return 20 * size.columns * size.labels + 16 * size.stored

    def trials(self, problem: Problem) -> list[Trial]:
        focuses = problem.plan.linear_focus if suits_logistic(problem) else ()
        name = f"linear on {problem.scaling}"
        return [Trial(name, partial(train_linear, problem, focus)) for focus in focuses]


def suits_logistic(problem: Problem) -> bool:
    """On terms an SVM is the better, and on other wide sparse rows it is far cheaper."""
    work = (problem.matrix.size + 100 * problem.matrix.shape[1]) * problem.labels.shape[1]
    is_cheap = work <= problem.plan.logistic_work and not problem.examples.blocks
    return not problem.features.is_sparse or is_cheap


def train_linear(problem: Problem, focus: float, share: float = 1) -> Trained:
    splits, logits = problem.splits, problem.untested()
    folds = [_Regression.on(problem, s.train, focus) for s in splits[: n_tuning_splits(problem)]]
    penalty, plain = _walk(problem, folds, _FIRST_PENALTY, None)
    folds = [fold.sharpened(own) for fold, own in zip(folds, plain.weights, strict=True)]
    second_penalty, sharp = _walk(problem, folds, penalty, plain.weights)
    is_sharp = sharp.loss < plain.loss and problem.plan.trust == 1
    del folds

    def fit(rows: Ints | slice, start: Weights | None) -> Weights:
        regression = _Regression.on(problem, rows, focus)
        weights = regression.fit(penalty, start)
        return regression.sharpened(weights).fit(second_penalty, weights) if is_sharp else weights

    fitted = (sharp if is_sharp else plain).weights
    fitted = [*fitted, *(fit(split.train, None) for split in splits[len(fitted) :])]
    for (_, test), weights in zip(splits, fitted, strict=True):
        logits[test] = problem.matrix[test] @ weights[:-1] + weights[-1]
    expert = LinearExpert(fit(slice(None), np.mean(plain.weights, axis=0) if splits else None))
    settings = {"penalty": penalty, "focus": focus} | (
        {"adaptive penalty": second_penalty} if is_sharp else {}
    )
    return Trained(expert, scores_from_logits(problem.without_fold_bias(logits, splits)), settings)


def _walk(
    problem: Problem, folds: list[_Regression], first: float, starts: list[Weights] | None
) -> tuple[float, _Attempt]:
    def attempt(penalty: float, best: _Attempt | None) -> tuple[float, _Attempt]:
        # Never from another split's weights, which have seen this split's test rows.
        near = best.weights if best else starts
        fitted = [fold.fit(penalty, near[n] if near else None) for n, fold in enumerate(folds)]
        loss = 0.0
        for (_, test), weights in zip(problem.splits, fitted, strict=False):
            logits = problem.matrix[test] @ weights[:-1] + weights[-1]
            logs = log_sigmoid(logits * to_signs(problem.labels[test]))
            loss -= float((logs * problem.weights[test]).sum())
        return loss, _Attempt(loss, fitted)

    return walk_penalty(attempt, first, (_PENALTY_STEP, 1 / _PENALTY_STEP), problem.plan.trust)


def n_tuning_splits(problem: Problem) -> int:
    return -(-_VALIDATION_ROWS // len(problem.splits[0].test)) if problem.splits else 0


def walk_penalty(
    attempt: Callable[[float, Fit | None], tuple[float, Fit]],
    first: float,
    factors: tuple[float, ...],
    trust: float,
) -> tuple[float, Fit]:
    """Step the way that the loss falls, for as long as it does. Each fit starts from the best."""
    penalty, (lowest, best) = first, attempt(first, None)
    for factor in factors:
        for _ in range(int(_LONGEST_WALK * trust)):
            loss, fit = attempt(penalty * factor, best)
            if loss >= lowest * (1 - _LEAST_FALL):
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
