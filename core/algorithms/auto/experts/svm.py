"""A linear support vector machine for each label: the linear expert for text.

For each label, with signs s, case weights c and prior variances v, this minimises

    sum_i c_i max(0, 1 - s_i f_i)^2 + penalty * sum_j w_j^2 / v_j,    f_i = x_i . w - 1

where x ends in a constant 1. Few rows are solved in the rows' space, for many labels at once. Many
rows are solved in the columns' space, each label on its own working set of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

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
    prior_variances,
    scores_from_logits,
)
from core.algorithms.auto.experts.linear import n_tuning_splits, suits_logistic, walk_penalty
from core.algorithms.auto.newton import fit_binary
from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, blocks, dots, to_sparse
from core.examples import Size
from core.folds import Split
from core.parallel import in_parallel

_MOST_ROUNDS, _MOST_STEPS = 7, 60
_STEP_TOLERANCE, _ROUND_TOLERANCE = 2e-3, 0.03
_DENSE_SHARE = 0.3
_FEWEST_NEGATIVES = 100


class Rows:
    """The matrix in two parts. The well-filled columns are dense, and end in the constant."""

    def __init__(self, matrix: csr_array) -> None:
        n_rows, width = matrix.shape
        is_filled = np.bincount(matrix.indices, minlength=width) > _DENSE_SHARE * n_rows
        self.filled = np.append(np.flatnonzero(is_filled), width)
        self.dense = np.hstack(
            [matrix[:, self.filled[:-1]].toarray(), np.ones((n_rows, 1), np.float32)]
        )
        others = matrix.data * ~is_filled[matrix.indices]
        self.sparse = csr_array(
            (others, matrix.indices.copy(), matrix.indptr.copy()), (n_rows, width + 1)
        )
        self.sparse.eliminate_zeros()
        # Products that walk the columns in order are twice as quick, as the rows stay in the cache.
        self.by_column = self.sparse.tocsc()

    def scores(
        self, weights: Annotated[Floats32, "labels inputs"]
    ) -> Annotated[Floats32, "labels rows"]:
        of_filled = weights[:, self.filled] @ self.dense.T
        scores: Floats32 = (self.by_column @ weights.T).T + of_filled - 1
        return scores


@dataclass
class Machines:
    """Fits for some labels, as far as they have come."""

    weights: Annotated[Floats32, "labels inputs"]
    scores: Annotated[Floats32, "labels rows"]
    """Of every row, also of those that weigh nothing."""

    def take(self, labels: int) -> "Machines":
        return Machines(self.weights[labels], self.scores[labels])

    def held_out(self, splits: Sequence[Split]) -> Annotated[Floats32, "tested labels"]:
        """Of fits for the first split's labels, then the second's, and so on."""
        of_splits = zip(np.split(self.scores, len(splits)), splits, strict=True)
        return np.vstack([scores[:, split.test].T for scores, split in of_splits])

    def mean(self, n_splits: int) -> "Machines":
        """Each label's, over the splits."""
        parts = self.weights, self.scores
        return Machines(*(own.reshape(n_splits, -1, own.shape[1]).mean(axis=0) for own in parts))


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
    cases, by_input, columns = case_weights.T.copy(), variances.T.copy(), rows.by_column.T

    def weights_of(duals: Floats32) -> Floats32:
        weights: Floats32 = columns @ duals
        weights[rows.filled] = rows.dense.T @ duals
        weights *= by_input
        return weights

    # The image of a vector is K times it.
    duals, direction, image, last_image = np.zeros((4, *signs.shape), np.float32)
    errors, last_size = signs + 1, np.full(len(targets), np.inf, np.float32)  # errors = s - f
    for _ in range(_MOST_STEPS):
        pulls = cases * errors * (signs * errors > 0)
        gradient = penalty * duals - pulls
        weights = weights_of(gradient)
        new_image = rows.by_column @ weights + rows.dense @ weights[rows.filled]
        size = dots(gradient, new_image)
        momentum = np.maximum(size - dots(gradient, last_image), 0) / (last_size + 1e-12)
        direction, image = momentum * direction - gradient, momentum * image - new_image
        last_size, last_image = size, new_image

        slope, bend = penalty * dots(duals, image), penalty * dots(direction, image)
        loss = dots(pulls, errors) + penalty * dots(duals, signs + 1 - errors)
        length = _step_length(signs, cases, errors, image, slope, bend)
        duals += length * direction
        errors -= length * image
        if -length @ dots(gradient, image) <= _STEP_TOLERANCE * loss.sum():
            break
    return Machines(weights_of(duals).T, (signs - errors).T)


class _Machine:
    """One label's fit. A row beyond the margin has no loss, so a round reads only the rows that
    were within it: for a rare label, a few in a hundred."""

    def __init__(
        self, targets: Bools, cases: Floats32, penalties: Floats32, start: Machines
    ) -> None:
        self._signs = np.where(targets, np.float32(1), np.float32(-1))
        self._cases, self._penalties = cases, penalties
        self.weights, self.scores = start.weights, start.scores
        self._is_cold, self._loss = not self.weights.any(), 0.0
        self._counts = self._first_sample() if self._is_cold else self._within_margin()

    def descend(self, rows: Rows) -> Annotated[Floats32, "inputs"]:
        """To the least loss on this round's rows. An input that they lack gets no weight."""
        chosen = np.flatnonzero(self._counts)
        working = _WorkingSet(rows, chosen, self._counts[chosen], self._penalties)
        tolerance = _ROUND_TOLERANCE if self._is_cold else _STEP_TOLERANCE
        weights = self.weights[working.inputs]
        self._loss = working.minimise(weights, self._signs[chosen], tolerance)
        self.weights = np.zeros_like(self.weights)
        self.weights[working.inputs] = weights
        return self.weights

    def goes_on(self, scores: Floats32) -> bool:
        """Given every row's score: whether the round missed rows that matter."""
        missed = _hinge(1 - self._signs * scores, self._cases * (self._counts == 0))
        goes_on = self._is_cold or missed > _ROUND_TOLERANCE * self._loss
        self.scores, self._is_cold = scores, False
        self._counts = self._within_margin()
        return goes_on

    def _within_margin(self) -> Annotated[Floats32, "rows"]:
        counts: Floats32 = self._cases * (self._signs * self.scores < 1)
        return counts

    def _first_sample(self) -> Annotated[Floats32, "rows"]:
        """Case weights for the positives, the likeliest negatives, and a spread of the others."""
        counts = self._cases * (self._signs > 0)
        negatives = np.flatnonzero(self._cases * (self._signs < 0))
        ranked = negatives[np.argsort(-self.scores[negatives])]
        size = _FEWEST_NEGATIVES + np.count_nonzero(counts)
        step = 1 + len(ranked) // (2 * size)
        counts[ranked[:size]] = self._cases[ranked[:size]]
        counts[ranked[size::step]] = self._cases[ranked[size::step]] * step**0.5
        return counts


class _WorkingSet:
    """Some rows, with their case weights, in only the `inputs` that they have."""

    def __init__(self, rows: Rows, chosen: Ints, counts: Floats32, penalties: Floats32) -> None:
        sparse, self._dense = rows.sparse[chosen], rows.dense[chosen]
        squares = sparse.T.power(2) @ counts
        squares[rows.filled] = counts @ self._dense**2 + 1e-30
        self.inputs = np.flatnonzero(squares > 0)
        places = np.zeros(len(squares), np.int32)
        places[self.inputs] = np.arange(len(self.inputs), dtype=np.int32)
        cells = sparse.data, places.take(sparse.indices), sparse.indptr
        self._sparse = csr_array(cells, (len(chosen), len(self.inputs)))
        self._columns, self._filled = self._sparse.T, places[rows.filled]
        self._counts, self._penalties = counts, penalties[self.inputs]

        sums = self._gathered(counts)
        self._means = sums / (sums[-1] + penalties[-1])
        self._means[-1] = 0
        scatter = np.maximum(squares[self.inputs] - sums * self._means, 0)
        self._scales = 1 / (self._penalties + scatter)

    def minimise(self, weights: Floats32, signs: Floats32, tolerance: float) -> float:
        """Nonlinear conjugate gradients, which move `weights` in place. Returns the loss."""
        counts, held = self._counts, self._penalties * weights
        errors = signs + 1 - self._image(weights)
        direction, last_solved, last_size = np.zeros_like(held), np.zeros_like(held), np.inf
        for _ in range(_MOST_STEPS):
            downhill = self._gathered(counts * errors * (signs * errors > 0))
            downhill -= held
            solved = self._preconditioned(downhill)
            size = float(downhill @ solved)
            direction *= max(size - float(downhill @ last_solved), 0) / (last_size + 1e-12)
            direction += solved
            last_solved, last_size = solved, size

            image, of_held = self._image(direction), self._penalties * direction
            slope, bend = of_held @ weights, of_held @ direction
            length = _step_length(signs, counts, errors, image, slope, bend)
            weights += length * direction
            held += length * of_held
            errors -= length * image
            loss = _hinge(signs * errors, counts) + float(weights @ held)
            if length * size <= tolerance * loss:
                break
        return loss

    def _image(self, weights: Floats32) -> Annotated[Floats32, "rows"]:
        image: Floats32 = self._sparse @ weights + self._dense @ weights[self._filled]
        return image

    def _gathered(self, per_row: Floats32) -> Annotated[Floats32, "inputs"]:
        sums: Floats32 = self._columns @ per_row
        sums[self._filled] = per_row @ self._dense
        return sums

    def _preconditioned(self, gradient: Floats32) -> Floats32:
        """Newton's step, if the columns were uncorrelated once centred.

        Terms are never negative, so without the centring all of them resemble the constant.
        """
        solved: Floats32 = self._means * -gradient[-1]
        solved += gradient
        solved *= self._scales
        solved[-1] -= self._means @ solved
        return solved


def fit_machines(
    rows: Rows,
    targets: Annotated[Bools, "labels rows"],
    case_weights: Annotated[Floats32, "labels rows"],
    variances: Annotated[Floats32, "labels inputs"],
    penalty: float,
    start: Machines,
) -> Machines:
    """The labels keep step, as one product scores every row for all of them sooner than several.

    From zero weights, `start.scores` may be any guess at which rows look positive.
    """
    going = machines = [
        _Machine(targets[n], case_weights[n], penalty / variances[n], start.take(n))
        for n in range(len(targets))
    ]
    for _ in range(_MOST_ROUNDS):
        scores = rows.scores(np.array([machine.descend(rows) for machine in going]))
        going = [
            machine for machine, own in zip(going, scores, strict=True) if machine.goes_on(own)
        ]
        if not going:
            break
    return Machines(np.array([m.weights for m in machines]), np.array([m.scores for m in machines]))


def _hinge(slack: Floats32, counts: Floats32) -> float:
    return float(np.maximum(slack, 0) ** 2 @ counts)


def _step_length(
    signs: Floats32, cases: Floats32, errors: Floats32, image: Floats32, slope: Any, bend: Any
) -> Floats32:
    """Newton's method along a direction, which moves the scores by `image`. Rows come first.

    `slope` and `bend` are the first two derivatives of half the penalty.
    """
    length: Floats32 = 0 * slope
    for _ in range(3):
        left = errors - length * image
        active = cases * image * (signs * left > 0)
        length += (dots(active, left) - slope - length * bend) / (
            dots(active, image) + bend + 1e-12
        )
    return length


_FIRST_PENALTY, _PENALTY_STEP = 6.0, 3.0
_PILOT_LABELS = 12
_MOST_FITS, _MOST_CELLS = 96, 3 << 20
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


class _Fold:
    """The rows that a fit sees. The others weigh nothing, and so are scored unseen."""

    def __init__(self, problem: Problem, seen: Ints | slice) -> None:
        self.is_seen = np.zeros(len(problem.labels), bool)
        self.is_seen[seen] = True
        self.rates = problem.rates(seen)
        self.correlations = Correlations(problem.matrix, self.is_seen)


class _Fitter:
    """Fits some labels on several folds at once, as a product with more columns costs little more.

    Its `Machines` hold the first fold's labels, then the second's, and so on.
    """

    def __init__(self, problem: Problem, focus: float) -> None:
        self._problem, self._rows, self._focus = problem, Rows(to_sparse(problem.matrix)), focus
        self.folds = [_Fold(problem, split.train) for split in problem.splits]
        self.whole = _Fold(problem, slice(None))

    def groups(self, labels: Ints, n_folds: int) -> list[Ints]:
        """Smaller in a large table, as a fit holds several numbers for each row and column."""
        n_fits = min(_MOST_CELLS // sum(self._problem.matrix.shape), _MOST_FITS)
        return [labels[part] for part in blocks(len(labels), n_folds, n_fits)]

    def fit(
        self, folds: list[_Fold], labels: Ints, penalty: float, start: Machines | None
    ) -> Machines:
        of_folds = (self._inputs(fold, labels) for fold in folds)
        weights, correlations, variances = map(np.vstack, zip(*of_folds, strict=True))
        targets = np.tile(self._problem.labels.T[labels], (len(folds), 1))
        if self._problem.plan.solves_in_rows:
            return fit_in_row_space(self._rows, targets, weights, variances, penalty)
        if start is None:
            guess = self._rows.scores(variances * correlations)
            start = Machines(np.zeros(variances.shape, np.float32), guess)
        return fit_machines(self._rows, targets, weights, variances, penalty, start)

    def _inputs(self, fold: _Fold, labels: Ints) -> tuple[Floats32, Floats32, Floats32]:
        """Each label's case weights, and its correlation with and prior variance of each input."""
        weights = self._problem.weights[:, labels] * fold.is_seen[:, None]
        centred = (self._problem.labels[:, labels] - fold.rates[labels]) * (weights > 0)
        correlations = fold.correlations(centred)
        variances = prior_variances(correlations, int(fold.is_seen.sum()), self._focus)
        constant = (0, 0), (0, 1)
        variances = np.pad(variances.T, constant, constant_values=1)
        return weights.T, np.pad(correlations.T, constant), variances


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
    fitter, splits, n_labels = _Fitter(problem, focus), problem.splits, problem.labels.shape[1]
    penalty, scores = _best_penalty(problem, fitter), problem.untested()
    weights = np.empty((problem.matrix.shape[1] + 1, n_labels), np.float32)

    def fit(labels: Ints) -> None:
        mean = None
        if splits:
            fits = fitter.fit(fitter.folds, labels, penalty, None)
            tested = np.concatenate([split.test for split in splits])
            scores[np.ix_(tested, labels)], mean = fits.held_out(splits), fits.mean(len(splits))
        weights[:, labels] = fitter.fit([fitter.whole], labels, penalty, mean).weights.T

    list(in_parallel(fit, fitter.groups(np.arange(n_labels), len(splits))))
    held_out = _from_margins(problem.without_fold_bias(scores, splits))
    return Trained(SvmExpert(weights), held_out, {"penalty": penalty, "focus": focus})


def _best_penalty(problem: Problem, fitter: _Fitter) -> float:
    """By the held-out log-loss of the scores once they are calibrated."""
    if not problem.splits:
        return _FIRST_PENALTY
    rates, splits = problem.rates(), problem.splits[: n_tuning_splits(problem)]
    # Drawn evenly from the labels' occurrences, as the common ones decide most answers.
    order, spread = np.argsort(-rates, kind="stable"), np.sqrt(np.sort(rates)[::-1]).cumsum()
    labels = order[np.unique(spread.searchsorted(np.linspace(0, spread[-1], _PILOT_LABELS, False)))]
    folds, groups = fitter.folds[: len(splits)], fitter.groups(labels, len(splits))
    cells = np.ix_(np.concatenate([split.test for split in splits]), labels)
    priors = np.broadcast_to(np.log(rates / (1 - rates))[labels], problem.labels[cells].shape)
    losses: dict[float, float] = {}

    def attempt(penalty: float, starts: list[Machines] | None) -> tuple[float, list[Machines]]:
        fits = [
            fitter.fit(folds, own, penalty, starts[n] if starts else None)
            for n, own in enumerate(groups)
        ]
        scores = np.hstack([fit.held_out(splits) for fit in fits])
        terms = np.stack([_LOG_ODDS * scores, priors, np.ones(priors.shape)]).reshape(3, -1)
        outcomes, weights = problem.labels[cells].ravel(), problem.weights[cells].ravel()
        losses[penalty] = fit_binary(terms, outcomes, np.array([1.0, 0, 0]), weights)[1]
        return losses[penalty], fits

    steps = 1 / _PENALTY_STEP, _PENALTY_STEP
    return _refined(walk_penalty(attempt, _FIRST_PENALTY, steps, problem.plan.trust)[0], losses)


def _refined(penalty: float, losses: dict[float, float]) -> float:
    """To the foot of the parabola through it and its neighbours, so that a near tie is split."""
    tried = sorted(losses)
    if penalty in (tried[0], tried[-1]):
        return penalty
    below, own, above = (losses[tried[tried.index(penalty) + n]] for n in (-1, 0, 1))
    shift = (below - above) / (2 * max(below - 2 * own + above, 1e-12))
    return float(penalty * _PENALTY_STEP ** np.clip(shift, -0.5, 0.5))


def _from_margins(scores: Floats | Floats32) -> ExpertScores:
    return scores_from_logits(_LOG_ODDS * scores.astype(np.float64))
