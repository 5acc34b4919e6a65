"""Fitting a kernel expert, by ridge regression on Nystrom centres.

Least squares is a poor loss for probabilities, which the later layers repair. In return, one
factorisation serves every label and set, and leaving a row out has a closed form.
"""

from typing import Annotated

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, solve_triangular

from core.algorithms.auto.experts.base import Trained, correlations, opinion_from_shares
from core.algorithms.auto.experts.kernel import KernelExpert, KernelRecipe, Metric
from core.arrays import Bools, Floats, Ints, Matrix, Singles, blocks, to_dense, to_sparse

_PENALTIES = 0.03 * 2.0 ** np.arange(11)
_PILOT_ROWS = 1000
_MOST_COLUMNS = 2048
_JITTER = 2e-3
_CROSS_FITTED_ROWS = 5000
_SOLVED_AT_ONCE = 192


def train_kernel(
    matrix: Matrix, labels: Bools, members: Bools, recipe: KernelRecipe, n_centres: int, seed: int
) -> Trained:
    """`members` marks, for each of the commonest sets, the rows that have it."""
    (n_rows, n_labels), targets = labels.shape, np.hstack([labels, members])
    shuffle = np.random.default_rng(seed).permutation(n_rows)
    centres = _distinct(matrix, shuffle[: 2 * n_centres])[:n_centres]

    def metric_from(rows: Ints | slice) -> Metric:
        columns, stretch = _axes(matrix[rows], labels[rows], recipe)
        return Metric(
            recipe.shape, columns, stretch, to_dense(matrix[centres][:, columns]) * stretch
        )

    metric, pilot = metric_from(slice(None)), shuffle[: min(_PILOT_ROWS, 2 * n_centres)]
    penalty = _best_penalty(
        metric.centred_on(matrix[pilot]).similarities(matrix[pilot]), labels[pilot]
    )
    ridge = Ridge(metric.similarities(matrix), centres, targets, penalty)
    weights, bias = ridge.coefficients()
    expert = KernelExpert(
        recipe.shape,
        metric.columns,
        metric.stretch,
        metric.centres,
        weights,
        bias[:n_labels],
        bias[n_labels:],
    )

    if recipe.focus == 0 and matrix.shape[1] <= _MOST_COLUMNS:
        held_out = ridge.left_out(slice(None))
    else:
        # The axes were chosen with the labels in view, so each row needs axes that never saw it.
        del ridge
        held_out = np.empty(targets.shape)
        for rows in np.array_split(shuffle, min(max(_CROSS_FITTED_ROWS // n_rows, 2), 5)):
            blind = metric_from(np.delete(np.arange(n_rows), rows))
            held_out[rows] = Ridge(blind.similarities(matrix), centres, targets, penalty).left_out(
                rows
            )
    settings = {**recipe._asdict(), "centres": len(centres), "penalty": penalty}
    return Trained(
        expert, opinion_from_shares(held_out[:, :n_labels], held_out[:, n_labels:]), settings
    )


class Ridge:
    """Takes over `similarities`, whose rows numbered `centres` are the centres' own."""

    def __init__(
        self,
        similarities: Annotated[Singles, "rows centres"],
        centres: Ints,
        targets: Annotated[Bools, "rows outputs"],
        penalty: float,
    ) -> None:
        self._root = _cholesky(similarities[centres], _JITTER)
        self._means = similarities.mean(axis=0, dtype=np.float64)
        similarities -= self._means.astype(np.float32)
        # Whitened, the features' inner products are the kernel, so a plain penalty suits them.
        self._features = _substitute(self._root, similarities)
        self._factor = _cholesky(self._features.T @ self._features, penalty)
        self._priors = targets.mean(axis=0)
        self._targets = targets - self._priors.astype(np.float32)
        moments = self._features.T @ self._targets
        self._weights = cho_solve((self._factor, True), moments, check_finite=False)

    def coefficients(self) -> tuple[Annotated[Singles, "centres outputs"], Floats]:
        """The weights on the similarities, and the intercepts."""
        weights = solve_triangular(self._root, self._weights, lower=True, trans="T")
        return weights, self._priors - self._means @ weights

    def left_out(self, rows: Ints | slice) -> Annotated[Floats, "rows outputs"]:
        """What each row would be given by a fit to all the others."""
        features = self._features[rows]
        solved = _substitute(self._factor, features.copy())
        leverage = np.einsum("ij,ij->i", solved, solved)[:, None] + 1 / len(self._targets)
        leverage = np.minimum(leverage, 0.999)
        fitted = features @ self._weights
        scores: Floats = (fitted - leverage * self._targets[rows]) / (1 - leverage) + self._priors
        return scores


def _best_penalty(kernel: Annotated[Singles, "rows rows"], labels: Bools) -> float:
    """By leave-one-out error on a sample. Being a ratio of noise to signal, it suits any size."""
    spectrum, basis = eigh(kernel, driver="evd", check_finite=False)
    rotated, squares = basis.T @ (labels - labels.mean(axis=0, dtype=np.float32)), basis**2

    def error(penalty: float) -> float:
        inverse = 1 / (np.maximum(spectrum, 0) + np.float32(penalty))
        residuals = (basis @ (inverse[:, None] * rotated)) / (squares @ inverse)[:, None]
        return float((residuals**2).sum(dtype=np.float64))

    return float(min(_PENALTIES, key=error))


def _axes(matrix: Matrix, labels: Bools, recipe: KernelRecipe) -> tuple[Ints, Singles]:
    """The columns that distances are measured on, and how far each is stretched."""
    variances = labels.var(axis=0) + 1e-9
    relevance = correlations(matrix, labels) ** 2 @ (variances / variances.sum()) + 1e-9
    columns = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS])
    stretch = relevance[columns] ** recipe.focus
    shares = np.full(len(labels), 1 / len(labels), np.float32)
    spread = np.maximum(shares @ (matrix * matrix) - (shares @ matrix) ** 2, 0)[columns]
    typical = np.sqrt(2 * spread @ stretch**2) + 1e-3 * stretch.max()
    sharpness = recipe.sharpness if recipe.shape == "exponential" else recipe.sharpness**0.5
    return columns, (stretch * sharpness / typical).astype(np.float32)


def _distinct(matrix: Matrix, rows: Ints) -> Ints:
    signatures = to_sparse(matrix[rows]) @ np.sin(np.arange(1.0, matrix.shape[1] + 1))
    return rows[np.sort(np.unique(signatures, return_index=True)[1])]


def _substitute(lower: Singles, rows: Singles) -> Singles:
    """Solve `lower @ x = row` for each row, in place.

    By matrix products, as scipy's solver holds the interpreter's lock and stalls the other experts.
    """
    for part in blocks(len(lower), 1, _SOLVED_AT_ONCE):
        rest = rows[:, part] - rows[:, : part.start] @ lower[part, : part.start].T
        rows[:, part] = rest @ np.linalg.inv(lower[part, part]).T
    return rows


def _cholesky(lower: Singles, added: float) -> Singles:
    """Rounding can leave the matrix indefinite, which more on the diagonal mends."""
    while True:
        lower[np.diag_indices_from(lower)] += added
        try:
            return np.asarray(cholesky(lower, lower=True, check_finite=False), np.float32)
        except np.linalg.LinAlgError:
            added *= 4
