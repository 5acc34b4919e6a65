"""Linear support vector machines over wide sparse rows, by Newton steps on a working set.

For each label, with signs s, case weights c and prior variances v, this minimises

    sum_i c_i max(0, 1 - s_i f_i)^2 + penalty * sum_j w_j^2 / v_j,    f_i = x_i . w - 1

where x ends in a constant 1 (Keerthi and DeCoste, 2005). A row beyond the margin has no loss, so a
step reads only the rows that are near it: for a rare label, a few in a hundred.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.auto.experts.relevance import most_relevant
from core.arrays import Bools, Ints, Singles

_MOST_ROUNDS, _MOST_STEPS = 7, 12
_STEP_TOLERANCE, _ROUND_TOLERANCE = 0.05, 0.015
_HEAVY_COLUMNS, _DENSE_SHARE = 32, 0.3
_FEWEST_ADDED = 100
_STEP_LENGTHS = (1, 0.6, 0.3, 0.1, 0.03)


class Rows:
    """The matrix in two parts. The few heavy columns are dense, and precondition the solver."""

    def __init__(self, matrix: csr_array) -> None:
        n_rows, width = matrix.shape
        self.energy = np.bincount(matrix.indices, matrix.data**2, width).astype(np.float32) / n_rows
        is_heavy = np.bincount(matrix.indices, minlength=width) > _DENSE_SHARE * n_rows
        is_heavy[most_relevant(self.energy, _HEAVY_COLUMNS)] = True
        self.heavy = np.append(np.flatnonzero(is_heavy), width)
        self.dense = np.hstack(
            [matrix[:, self.heavy[:-1]].toarray(), np.ones((n_rows, 1), np.float32)]
        )
        light = matrix.data * ~is_heavy[matrix.indices]
        self.sparse = csr_array(
            (light, matrix.indices.copy(), matrix.indptr.copy()), (n_rows, width + 1)
        )
        self.sparse.eliminate_zeros()
        self.energy = np.append(self.energy * ~is_heavy, np.float32(0))

    def scores(
        self, weights: Annotated[Singles, "labels inputs"]
    ) -> Annotated[Singles, "labels rows"]:
        scores: Singles = (self.sparse @ weights.T).T + weights[:, self.heavy] @ self.dense.T - 1
        return scores


@dataclass
class Machines:
    """Fits for some labels, as far as they have come."""

    weights: Annotated[Singles, "labels inputs"]
    scores: Annotated[Singles, "labels rows"]
    """Of every row, also of those that weigh nothing."""


def fit_machines(
    rows: Rows,
    targets: Annotated[Bools, "labels rows"],
    case_weights: Annotated[Singles, "labels rows"],
    variances: Annotated[Singles, "labels inputs"],
    penalty: float,
    start: Machines,
) -> Machines:
    """From zero weights, `start.scores` may be any guess at which rows look positive."""
    weights, scores = start.weights.copy(), start.scores.copy()
    signs = np.where(targets, np.float32(1), np.float32(-1))
    losses, going = np.full(len(signs), np.inf), np.arange(len(signs))

    def loss(label: int, own_weights: Singles, own_scores: Singles) -> float:
        slack = np.maximum(1 - signs[label] * own_scores, 0)
        size = own_weights @ (own_weights / variances[label])
        return float(slack @ (slack * case_weights[label]) + penalty * size)

    # The guesses of a fit that has not begun are no scores to search between.
    is_cold = not weights.any()
    sizes = (
        2 * (targets & (case_weights > 0)).sum(axis=1)
        if is_cold
        else np.full(len(signs), scores.size)
    )
    for _ in range(_MOST_ROUNDS):
        proposed = np.empty((len(going), weights.shape[1]), np.float32)
        for own, label in zip(proposed, going, strict=True):
            slack = 1 - signs[label] * scores[label]
            working = _working_set(
                slack, targets[label], case_weights[label], sizes[label], is_cold
            )
            ridges = np.float32(penalty) / case_weights[label, working]
            goals = signs[label, working]
            guess = np.zeros_like(goals) if is_cold else goals * slack[working] / ridges
            own[:] = _ridge(rows, working, goals + 1, ridges, variances[label], guess)
            sizes[label] = 2 * len(working)

        is_going = np.ones(len(going), bool)
        for place, (label, own, own_scores) in enumerate(
            zip(going, proposed, rows.scores(proposed), strict=True)
        ):
            before = losses[label]
            for length in _STEP_LENGTHS:
                tried = weights[label] + length * (own - weights[label])
                tried_scores = scores[label] + length * (own_scores - scores[label])
                if (lower := loss(label, tried, tried_scores)) < before:
                    weights[label], scores[label], losses[label] = tried, tried_scores, lower
                    break
            is_going[place] = losses[label] < before * (1 - _ROUND_TOLERANCE)
        going, is_cold = going[is_going], False
        if not len(going):
            break
    return Machines(weights, scores)


def _working_set(
    slack: Singles, targets: Bools, weights: Singles, size: int, is_cold: bool
) -> Ints:
    """The positives within the margin, and the negatives that are furthest within it."""
    is_inside = (weights > 0) & (is_cold | (slack > 0))
    negatives, most = np.flatnonzero(is_inside & ~targets), size + _FEWEST_ADDED
    if len(negatives) > most:
        is_inside[negatives[np.argpartition(-slack[negatives], most)[most:]]] = False
    return np.flatnonzero(is_inside)


def _ridge(
    rows: Rows, working: Ints, goals: Singles, ridges: Singles, variances: Singles, duals: Singles
) -> Annotated[Singles, "inputs"]:
    """w = V X' a, where (X V X' + diag(ridges)) a = goals, by conjugate gradients from `duals`.

    The preconditioner is exact in the heavy columns, by Woodbury's identity, and takes the rest of
    X V X' for a multiple of the identity.
    """
    roots = np.sqrt(variances[rows.heavy])
    sparse, dense = rows.sparse[working], rows.dense[working] * roots
    columns, diagonal = sparse.T, ridges + rows.energy @ variances
    scaled = dense / diagonal[:, None]
    inverse = np.linalg.inv(dense.T @ scaled + np.eye(len(roots))).astype(np.float32)

    def times(vector: Singles) -> Singles:
        product: Singles = sparse @ (columns @ vector * variances) + dense @ (vector @ dense)
        return product + ridges * vector

    def precondition(vector: Singles) -> Singles:
        solved: Singles = vector / diagonal - scaled @ (inverse @ (vector @ scaled))
        return solved

    residual = goals - times(duals)
    direction = precondition(residual)
    size, enough = residual @ direction, _STEP_TOLERANCE**2 * (goals @ precondition(goals)) + 1e-9
    for _ in range(_MOST_STEPS):
        if size < enough:
            break
        bent = times(direction)
        length = size / (direction @ bent)
        duals, residual = duals + length * direction, residual - length * bent
        solved = precondition(residual)
        size, previous = residual @ solved, size
        direction = solved + size / previous * direction
    weights: Singles = columns @ duals * variances
    # The heavy weights take up what is left of the residual, which they would otherwise magnify.
    weights[rows.heavy] = roots * (duals @ dense + inverse @ (residual @ scaled))
    return weights
