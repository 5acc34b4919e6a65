"""A linear support vector machine for each label: the linear expert for text.

For each label, with signs s, case weights c and prior variances v, this minimises

    sum_i c_i max(0, 1 - s_i f_i)^2 + penalty * sum_j w_j^2 / v_j,    f_i = x_i . w - 1

where x ends in a constant 1. Few rows are solved in the rows' space, for many labels at once. Many
rows take Newton steps on a working set, one label at a time.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import (
    Batch,
    Correlations,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    most_relevant,
    prior_variances,
    scores_from_logits,
)
from core.algorithms.auto.experts.linear import n_tuning_splits, suits_logistic, walk_penalty
from core.algorithms.auto.newton import fit_binary
from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, blocks, dots, to_sparse
from core.examples import Size
from core.parallel import in_parallel

_MOST_ROUNDS, _MOST_STEPS = 7, 12
_STEP_TOLERANCE, _ROUND_TOLERANCE = 0.03, 0.03
_MOST_ROW_STEPS, _ROW_TOLERANCE = 60, 2e-3
_HEAVY_COLUMNS, _DENSE_SHARE = 32, 0.3
_FEWEST_NEGATIVES = 100
# Pure scaling by the Hessian's diagonal suits text badly.
_JACOBI_SHARE = 0.1
_STEP_LENGTHS = (1, 0.6, 0.3, 0.1, 0.03)


class Rows:
    """The matrix in two parts. The heavy and the well-filled columns are dense."""

    def __init__(self, matrix: csr_array) -> None:
        n_rows, width = matrix.shape
        energy = np.bincount(matrix.indices, matrix.data**2, width).astype(np.float32)
        is_heavy = np.bincount(matrix.indices, minlength=width) > _DENSE_SHARE * n_rows
        heaviest = most_relevant(energy, _HEAVY_COLUMNS)
        is_heavy[heaviest] = True
        self.heavy = np.append(np.flatnonzero(is_heavy), width)
        self.heaviest = self.heavy.searchsorted(np.append(heaviest, width))
        """Places among the dense columns."""
        self.dense = np.hstack(
            [matrix[:, self.heavy[:-1]].toarray(), np.ones((n_rows, 1), np.float32)]
        )
        light = matrix.data * ~is_heavy[matrix.indices]
        self.sparse = csr_array(
            (light, matrix.indices.copy(), matrix.indptr.copy()), (n_rows, width + 1)
        )
        self.sparse.eliminate_zeros()

    def scores(
        self, weights: Annotated[Floats32, "labels inputs"]
    ) -> Annotated[Floats32, "labels rows"]:
        scores: Floats32 = (self.sparse @ weights.T).T + weights[:, self.heavy] @ self.dense.T - 1
        return scores


@dataclass
class Machines:
    """Fits for some labels, as far as they have come."""

    weights: Annotated[Floats32, "labels inputs"]
    scores: Annotated[Floats32, "labels rows"]
    """Of every row, also of those that weigh nothing."""

    def take(self, labels: Ints | int) -> "Machines":
        return Machines(self.weights[labels], self.scores[labels])


def fit_in_row_space(
    rows: Rows,
    targets: Annotated[Bools, "labels rows"],
    case_weights: Annotated[Floats32, "labels rows"],
    variances: Annotated[Floats32, "labels inputs"],
    penalty: float,
) -> Machines:
    """Nonlinear conjugate gradients on a, where w = V X' a and f = K a - 1 (Chapelle, 2007).

    K = X V X' is never formed. In the metric of K, the gradient is penalty * a - c s slack.
    """
    signs = np.where(targets.T, np.float32(1), np.float32(-1)).copy()
    cases, by_input, columns = case_weights.T.copy(), variances.T.copy(), rows.sparse.T

    def weights_of(duals: Floats32) -> Floats32:
        weights: Floats32 = columns @ duals
        weights[rows.heavy] = rows.dense.T @ duals
        weights *= by_input
        return weights

    # The image of a vector is K times it.
    duals, direction, image, last_image = np.zeros((4, *signs.shape), np.float32)
    errors, last_size = signs + 1, np.full(len(targets), np.inf, np.float32)  # errors = s - f
    for _ in range(_MOST_ROW_STEPS):
        pulls = cases * errors * (signs * errors > 0)
        gradient = penalty * duals - pulls
        weights = weights_of(gradient)
        new_image = rows.sparse @ weights + rows.dense @ weights[rows.heavy]
        size = dots(gradient, new_image)
        momentum = np.maximum(size - dots(gradient, last_image), 0) / (last_size + 1e-12)
        direction, image = momentum * direction - gradient, momentum * image - new_image
        last_size, last_image = size, new_image

        slope, bend = penalty * dots(duals, image), penalty * dots(direction, image)
        loss, length = dots(pulls, errors) + penalty * dots(duals, signs + 1 - errors), 0 * slope
        for _ in range(3):  # Newton's method along the direction
            left = errors - length * image
            active = cases * image * (signs * left > 0)
            length += (dots(active, left) - slope - length * bend) / (
                dots(active, image) + bend + 1e-12
            )
        duals += length * direction
        errors -= length * image
        if -length @ dots(gradient, image) <= _ROW_TOLERANCE * loss.sum():
            break
    return Machines(weights_of(duals).T, (signs - errors).T)


class _Machine:
    """One label's fit."""

    def __init__(
        self, targets: Bools, cases: Floats32, penalties: Floats32, start: Machines
    ) -> None:
        self._signs = np.where(targets, np.float32(1), np.float32(-1))
        self._cases, self._penalties = cases, penalties
        self.weights, self.scores = start.weights, start.scores
        self._loss = self._loss_at(self.weights, self.scores) if self.weights.any() else np.inf

    def propose(self, rows: Rows) -> Annotated[Floats32, "inputs"]:
        """The optimum, if the rows that are within the margin stay there."""
        is_cold = self._loss == np.inf
        counts = self._first_sample() if is_cold else self._cases * (self._signs * self.scores < 1)
        working = np.flatnonzero(counts)
        errors = self._signs[working] - (np.float32(-1) if is_cold else self.scores[working])
        return _ridge(rows, working, errors, counts[working], self._penalties, self.weights)

    def step_towards(self, weights: Floats32, scores: Floats32) -> bool:
        """As far as lowers the loss. Whether it fell enough to go on."""
        before = self._loss
        for length in _STEP_LENGTHS:
            tried_weights = self.weights + length * (weights - self.weights)
            tried_scores = self.scores + length * (scores - self.scores)
            if (loss := self._loss_at(tried_weights, tried_scores)) < before:
                self.weights, self.scores, self._loss = tried_weights, tried_scores, loss
                break
        return self._loss < before * (1 - _ROUND_TOLERANCE)

    def _loss_at(self, weights: Floats32, scores: Floats32) -> float:
        slack = np.maximum(1 - self._signs * scores, 0)
        return float(slack @ (slack * self._cases) + weights @ (weights * self._penalties))

    def _first_sample(self) -> Annotated[Floats32, "rows"]:
        """Case weights for the positives, the likeliest negatives, and a spread of the others."""
        counts = self._cases * (self._signs > 0)
        negatives = np.flatnonzero(self._cases * (self._signs < 0))
        ranked = negatives[np.argsort(-self.scores[negatives], kind="stable")]
        size = _FEWEST_NEGATIVES + np.count_nonzero(counts)
        step = 1 + len(ranked) // (2 * size)
        counts[ranked[:size]] = self._cases[ranked[:size]]
        counts[ranked[size::step]] = self._cases[ranked[size::step]] * step**0.5
        return counts


def fit_machines(
    rows: Rows,
    targets: Annotated[Bools, "labels rows"],
    case_weights: Annotated[Floats32, "labels rows"],
    variances: Annotated[Floats32, "labels inputs"],
    penalty: float,
    start: Machines,
) -> Machines:
    """Keerthi and DeCoste's (2005) method. A row beyond the margin has no loss, so a step reads
    only the rows that are near it: for a rare label, a few in a hundred.

    From zero weights, `start.scores` may be any guess at which rows look positive.
    """
    going = machines = [
        _Machine(targets[n], case_weights[n], penalty / variances[n], start.take(n))
        for n in range(len(targets))
    ]
    for _ in range(_MOST_ROUNDS):
        proposed = np.array([machine.propose(rows) for machine in going])
        steps = zip(going, proposed, rows.scores(proposed), strict=True)
        going = [machine for machine, *step in steps if machine.step_towards(*step)]
        if not going:
            break
    return Machines(np.array([m.weights for m in machines]), np.array([m.scores for m in machines]))


def _ridge(
    rows: Rows,
    working: Ints,
    errors: Floats32,
    counts: Floats32,
    penalties: Floats32,
    start: Floats32,
) -> Annotated[Floats32, "inputs"]:
    """Solves (X' C X + diag(penalties)) step = X' C errors - penalties * start, for start + step.

    By conjugate gradients, preconditioned exactly in the heaviest columns and by scale elsewhere.
    """
    sparse, dense, heavy = rows.sparse[working], rows.dense[working], rows.heavy
    columns = sparse.T
    squares = columns.power(2) @ counts
    squares[heavy] = counts @ dense**2
    scales = 1 / (penalties + _JACOBI_SHARE * squares)
    block, exact = dense[:, rows.heaviest], heavy[rows.heaviest]
    inverse = np.linalg.inv(
        (block.T * counts) @ block + np.diag(penalties[exact]).astype(np.float64)
    ).astype(np.float32)

    def gathered(per_row: Floats32) -> Floats32:
        sums: Floats32 = columns @ per_row
        sums[heavy] = per_row @ dense
        return sums

    def precondition(residual: Floats32) -> Floats32:
        solved: Floats32 = residual * scales
        solved[exact] = inverse @ residual[exact]
        return solved

    weights, residual = start.copy(), gathered(errors * counts) - penalties * start
    direction, gain = precondition(residual), 0.0
    size = residual @ direction
    for _ in range(_MOST_STEPS):
        if size < 1e-9:
            break
        bent = gathered((sparse @ direction + dense @ direction[heavy]) * counts)
        bent += penalties * direction
        length = size / (direction @ bent)
        weights += length * direction
        gain += float(length * size)
        if length * size < _STEP_TOLERANCE * gain:
            break
        residual -= length * bent
        solved = precondition(residual)
        size, previous = residual @ solved, size
        direction = solved + size / previous * direction
    return weights


_FIRST_PENALTY, _PENALTY_STEP = 6.0, 3.0
_PILOT_LABELS = 12
_LABELS_AT_ONCE = 16
# Roughly the log-odds that a unit of margin is worth. Pooling finds the rest.
_LOG_ODDS = 3.0


@dataclass(frozen=True)
class SvmExpert(Expert, kind="margin_expert"):
    weights: Annotated[Floats32, "inputs labels"]

    def predict(self, batch: Batch) -> ExpertScores:
        # A sparse product sums each row alone, so single precision is the same in any batch.
        rows = to_sparse(batch.mapped).astype(np.float32, copy=False)
        return _from_margins(rows @ self.weights[:-1] + self.weights[-1] - 1)

    def fits(self, width: int, n_sets: int) -> bool:
        return len(self.weights) == width + 1


class _Fitter:
    """Fits any labels on some of the rows. The others weigh nothing, and so are scored unseen."""

    def __init__(self, problem: Problem, rows: Rows, seen: Ints | slice, focus: float) -> None:
        self._problem, self._rows, self._focus = problem, rows, focus
        self._correlations, self._centred = (
            Correlations(problem.matrix[seen]),
            problem.centred(seen),
        )
        self._is_seen = np.zeros(len(problem.labels), bool)
        self._is_seen[seen] = True

    def fit(self, labels: Ints, penalty: float, start: Machines | None = None) -> Machines:
        correlations, problem = self._correlations(self._centred[:, labels]), self._problem
        variances = np.ones((len(labels), problem.matrix.shape[1] + 1), np.float32)
        variances[:, :-1] = prior_variances(correlations, len(self._centred), self._focus).T
        targets, weights = problem.labels.T[labels], problem.weights.T[labels] * self._is_seen
        if problem.plan.solves_in_rows:
            return fit_in_row_space(self._rows, targets, weights, variances, penalty)
        if start is None:
            guess = variances * np.pad(correlations.T, ((0, 0), (0, 1)))
            start = Machines(np.zeros_like(variances), self._rows.scores(guess))
        return fit_machines(self._rows, targets, weights, variances, penalty, start)


class LinearSvms(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return size.rows > 0

    def memory(self, size: Size, plan: Plan) -> int:
        return 20 * size.columns * size.labels + 16 * size.stored

    def trials(self, problem: Problem) -> list[Trial]:
        focuses = () if suits_logistic(problem) else problem.plan.linear_focus
        name = f"linear SVM on {problem.scaling}"
        return [Trial(name, partial(train_svm, problem, focus)) for focus in focuses]


def train_svm(problem: Problem, focus: float, share: float = 1) -> Trained:
    """The penalty is chosen on a few labels. The last fit starts from those of the splits."""
    rows, splits, n_labels = (
        Rows(to_sparse(problem.matrix)),
        problem.splits,
        problem.labels.shape[1],
    )
    penalty, scores = _best_penalty(problem, rows, focus), problem.untested()
    groups = [np.arange(n_labels)[part] for part in blocks(n_labels, 1, _LABELS_AT_ONCE)]
    mean = Machines(
        np.zeros((n_labels, rows.sparse.shape[1]), np.float32),
        np.zeros((n_labels, len(scores)), np.float32),
    )
    for train, test in splits:
        fitter = _Fitter(problem, rows, train, focus)
        fits = in_parallel(partial(fitter.fit, penalty=penalty), groups)
        for labels, fit in zip(groups, fits, strict=True):
            scores[np.ix_(test, labels)] = fit.scores[:, test].T
            mean.weights[labels] += fit.weights / len(splits)
            mean.scores[labels] += fit.scores / len(splits)

    whole = _Fitter(problem, rows, slice(None), focus)

    def finish(labels: Ints) -> Floats32:
        return whole.fit(labels, penalty, mean.take(labels)).weights

    expert = SvmExpert(np.ascontiguousarray(np.vstack(list(in_parallel(finish, groups))).T))
    scores = problem.without_fold_bias(scores, splits)
    return Trained(expert, _from_margins(scores), {"penalty": penalty, "focus": focus})


def _best_penalty(problem: Problem, rows: Rows, focus: float) -> float:
    """By the held-out log-loss of the scores once they are calibrated."""
    if not problem.splits:
        return _FIRST_PENALTY
    rates, splits = problem.rates(), problem.splits[: n_tuning_splits(problem)]
    # Drawn evenly from the labels' occurrences, as the common ones decide most answers.
    order, spread = np.argsort(-rates, kind="stable"), np.sqrt(np.sort(rates)[::-1]).cumsum()
    labels = order[np.unique(spread.searchsorted(np.linspace(0, spread[-1], _PILOT_LABELS, False)))]
    fitters = [_Fitter(problem, rows, split.train, focus) for split in splits]
    cells = np.ix_(np.concatenate([split.test for split in splits]), labels)
    priors = np.broadcast_to(np.log(rates / (1 - rates))[labels], problem.labels[cells].shape)

    def attempt(penalty: float, starts: list[Machines] | None) -> tuple[float, list[Machines]]:
        fits = [
            f.fit(labels, penalty, starts[n] if starts else None) for n, f in enumerate(fitters)
        ]
        scores = np.vstack([fit.scores[:, s.test].T for fit, s in zip(fits, splits, strict=True)])
        terms = np.stack([_LOG_ODDS * scores, priors, np.ones(priors.shape)]).reshape(3, -1)
        outcomes, weights = problem.labels[cells].ravel(), problem.weights[cells].ravel()
        return fit_binary(terms, outcomes, np.array([1.0, 0, 0]), weights)[1], fits

    return walk_penalty(
        attempt, _FIRST_PENALTY, (1 / _PENALTY_STEP, _PENALTY_STEP), problem.plan.trust
    )[0]


def _from_margins(scores: Floats | Floats32) -> ExpertScores:
    return scores_from_logits(_LOG_ODDS * scores.astype(np.float64))
