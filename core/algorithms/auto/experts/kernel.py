"""An expert that scores labels and sets by a row's similarity to some training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import (
    Batch,
    Bearing,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    scores_from_shares,
)
from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, Matrix, blocks, to_dense, to_sparse
from core.examples import Size
from core.features.base import Mapped
from core.features.cells import Cells, side_by_side
from core.folds import Split
from core.state import require, within

Shape = Literal["exponential", "gaussian"]

_ROWS_IN_CACHE = 128
# Keeps the square root from magnifying rounding errors where a row sits on a centre.
_NUGGET = 1e-4


class KernelRecipe(NamedTuple):
    shape: Shape
    sharpness: float
    """How fast similarity falls over the typical distance between rows."""
    focus: float
    """How strongly a feature's correlation with the labels stretches its axis."""


@dataclass(frozen=True)
class KernelExpert(Expert, kind="kernel_expert"):
    shape: Shape
    columns: Annotated[Ints, "columns"]
    stretch: Annotated[Floats32, "columns"]
    centres: Annotated[Floats32, "centres columns"]
    """Already stretched."""
    weights: Annotated[Floats32, "centres outputs"]
    label_bias: Annotated[Floats, "labels"]
    set_bias: Annotated[Floats, "sets"]

    def predict(self, batch: Batch) -> ExpertScores:
        metric, weights, bias = self._precise
        n_rows = batch.mapped.shape[0]
        if n_rows <= _ROWS_IN_CACHE:
            outputs = metric.similarities(batch.mapped) @ weights
        else:
            parts = blocks(n_rows, 1, _ROWS_IN_CACHE)
            outputs = np.vstack(
                [metric.similarities(batch.mapped[rows]) @ weights for rows in parts]
            )
        outputs += bias
        n_labels = len(self.label_bias)
        return scores_from_shares(outputs[:, :n_labels], outputs[:, n_labels:])

    def fits(self, width: int, n_sets: int) -> bool:
        return within(self.columns, width) and len(self.set_bias) == n_sets

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.weights.shape[1] == n_labels + len(self.set_bias), "a weight for each output")

    @cached_property
    def _precise(self) -> tuple["Metric", Floats, Floats]:
        metric = Metric(
            self.shape, self.columns, self.stretch, self.centres.astype(np.float64, "C")
        )
        return (
            metric,
            self.weights.astype(np.float64, "C"),
            np.append(self.label_bias, self.set_bias),
        )


class Metric:
    def __init__(
        self, shape: Shape, columns: Ints, stretch: Floats32, centres: NDArray[Any]
    ) -> None:
        self.shape, self.columns = shape, columns
        self._squared_stretch = stretch.astype(centres.dtype) ** 2
        self._cross = np.multiply(centres.T, -2 * stretch[:, None], order="C")
        self._lengths = np.einsum("ij,ij->i", centres, centres) + _NUGGET

    def similarities(self, mapped: Mapped) -> Annotated[NDArray[Any], "rows centres"]:
        rows, lengths = self._chosen(mapped)
        squared: NDArray[Any] = rows @ self._cross
        squared += self._lengths
        squared += lengths[:, None]
        # Capped short of the subnormal numbers, on which arithmetic is many times slower.
        np.minimum(
            np.maximum(squared, 0, out=squared),
            20 if self.shape == "gaussian" else 400,
            out=squared,
        )
        if self.shape == "exponential":
            np.sqrt(squared, out=squared)
        np.exp(np.negative(squared, out=squared), out=squared)
        return squared

    def _chosen(self, mapped: Mapped) -> tuple[Mapped, NDArray[Any]]:
        """The rows in the metric's columns, and the squares of their stretched lengths."""
        n_rows, width = mapped.shape
        if isinstance(mapped, np.ndarray):
            rows = mapped if width == len(self.columns) else mapped[:, self.columns]
            return rows, (rows * rows) @ self._squared_stretch
        cells = Cells.of(mapped)
        places = self._places.take(cells.columns, mode="clip")
        cells = Cells(cells.rows, places, cells.values).where(places >= 0)
        squares = cells.values**2 * self._squared_stretch[cells.columns]
        lengths = np.bincount(cells.rows, squares, n_rows).astype(self._cross.dtype)
        return side_by_side([cells], (n_rows, len(self.columns))), lengths

    @cached_property
    def _places(self) -> Ints:
        """Of each column among the metric's, or -1. The last stands for all later columns."""
        places = np.full(self.columns.max(initial=0) + 2, -1)
        places[self.columns] = np.arange(len(self.columns))
        return places


# Fitting a kernel expert, by ridge regression on Nystrom centres.
#
# Least squares is a poor loss for probabilities, which the later layers repair. In return, one
# factorisation serves every label and set, and a split costs only one more small one.

_PENALTIES = 0.03 * 2.0 ** np.arange(11)
_PILOT_ROWS = 700
_MOST_COLUMNS = 2048
_JITTER = 2e-3
_CROSS_FITTED_ROWS, _ROWS_PER_AXIS = 5000, 12
_ROWS_AT_ONCE = 1024
_FILLING_ROUNDS = 12


_RECIPES = (
    KernelRecipe("exponential", sharpness=1, focus=0.4),
    KernelRecipe("gaussian", sharpness=2.5, focus=0),
    KernelRecipe("exponential", sharpness=1, focus=0),
    KernelRecipe("gaussian", sharpness=1, focus=0.6),
    KernelRecipe("gaussian", sharpness=6, focus=0.25),
)


class Kernels(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return plan.kernels > 0

    def memory(self, size: Size, plan: Plan) -> int:
        return size.rows * (16 * plan.centres + 40 * plan.sets)

    def trials(self, problem: Problem) -> list[Trial]:
        plan = problem.plan

        def train(recipe: KernelRecipe, share: float) -> Trained:
            return train_kernel(problem, recipe, int(share * plan.centres))

        # A fifth of the centres understates a kernel more than a short run does other experts.
        within = 0.08 if plan.kernels_race else None
        name = f"kernel on {problem.scaling}"
        return [Trial(name, partial(train, own), within) for own in _RECIPES[: plan.kernels]]


def train_kernel(problem: Problem, recipe: KernelRecipe, n_centres: int) -> Trained:
    matrix, examples, splits = problem.matrix, problem.examples, problem.many_splits
    (n_rows, n_labels), targets = problem.labels.shape, np.hstack([problem.labels, problem.members])
    shuffle = np.random.default_rng(problem.seed).permutation(n_rows)
    centres = _distinct(matrix, shuffle[: 2 * n_centres])[:n_centres]
    axes, pilot = _axes(problem.bearing(np.arange(n_rows)), recipe), centres[:_PILOT_ROWS]
    of_pilot = _similarities(matrix[pilot], np.arange(len(pilot)), axes)
    penalty = _best_penalty(of_pilot, problem.centred(pilot))
    shares = problem.untested()
    affinities = np.full(problem.members.shape, np.nan, np.float32)

    def fit(own_axes: _Axes, tested: Sequence[Split]) -> Ridge:
        similarities = _similarities(matrix, centres, own_axes)
        ridge = Ridge(similarities, centres, targets, penalty, examples.weights, examples.known)
        for train, test in tested:
            shares[test], affinities[test] = np.hsplit(ridge.predict(train, test), [n_labels])
        return ridge

    # Where the axes were chosen with the labels in view, a row needs axes that never saw it.
    # With many rows to each axis, one row's say in them is too small to matter.
    is_blind = matrix.shape[1] <= _MOST_COLUMNS and (
        recipe.focus == 0 or n_rows >= _ROWS_PER_AXIS * matrix.shape[1]
    )
    n_bunches = min(max(_CROSS_FITTED_ROWS // n_rows, 2), 5, len(splits))
    for numbers in () if is_blind else np.array_split(range(len(splits)), n_bunches):
        bunch = [splits[number] for number in numbers]
        seen = reduce(np.intersect1d, [split.train for split in bunch])
        fit(_axes(problem.bearing(seen), recipe), bunch)
    weights, bias = fit(axes, splits if is_blind else ()).coefficients()

    expert = KernelExpert(*axes, axes.of(matrix[centres]), weights, *np.split(bias, [n_labels]))
    settings = {**recipe._asdict(), "centres": len(centres), "penalty": penalty}
    scores = scores_from_shares(problem.without_fold_bias(shares, splits), affinities)
    return Trained(expert, scores, settings)


class _Axes(NamedTuple):
    shape: Shape
    columns: Ints
    stretch: Floats32

    def of(self, rows: Matrix) -> Annotated[Floats32, "rows columns"]:
        points: Floats32 = to_dense(rows[:, self.columns])
        points *= self.stretch
        return points


def _similarities(
    matrix: Matrix, centres: Ints, axes: _Axes
) -> Annotated[Floats32, "rows centres"]:
    """A few rows at a time, as choosing a sparse matrix's columns takes several copies of it."""
    metric = Metric(*axes, axes.of(matrix[centres]))
    similarities = np.empty((matrix.shape[0], len(centres)), np.float32)
    for rows in blocks(matrix.shape[0], 1, _ROWS_AT_ONCE):
        similarities[rows] = metric.similarities(matrix[rows])
    return similarities


class Ridge:
    """Minimises sum_i weight_i |y_i - b - W f_i|^2 + penalty |W|^2 over the known cells of y.

    It takes over `similarities`, whose rows numbered `centres` are the centres' own.
    """

    def __init__(
        self,
        similarities: Annotated[Floats32, "rows centres"],
        centres: Ints,
        targets: Annotated[Bools, "rows outputs"],
        penalty: float,
        weights: Annotated[Floats, "rows"] | None = None,
        known: Annotated[Bools, "rows outputs"] | None = None,
    ) -> None:
        self._root = _cholesky(similarities[centres].T, _JITTER)
        self._means = similarities.mean(axis=0, dtype=np.float64)
        similarities -= self._means.astype(np.float32)
        # Whitened, the features' inner products are the kernel, so a plain penalty suits them.
        self._features = _substitute(self._root, similarities)
        self._scales = np.ones((len(targets), 1), np.float32)
        if weights is not None:
            self._scales[:, 0] = np.sqrt(np.maximum(weights, 1e-12))
            self._features *= self._scales
        self._gram = self._features.T @ self._features
        self._targets, self._known, self._penalty = targets, known, penalty
        self._scaled = csr_array(to_sparse(targets).multiply(self._scales))
        self._moments = self._scaled.T @ self._features

    def coefficients(self) -> tuple[Annotated[Floats32, "centres outputs"], Floats]:
        """The weights on the similarities, and the intercepts."""
        whitened, bias = self._solve(np.arange(len(self._targets)))
        weights = scipy.linalg.solve_triangular(self._root, whitened, lower=True, trans="T")
        return weights.astype(np.float32, copy=False), bias - self._means @ weights

    def predict(self, train: Ints, test: Ints) -> Annotated[Floats, "test outputs"]:
        """From a fit to the `train` rows alone."""
        weights, bias = self._solve(train)
        scores: Floats = self._features[test] @ weights / self._scales[test] + bias
        return scores

    def _solve(self, rows: Ints) -> tuple[Annotated[Floats32, "centres outputs"], Floats]:
        """From the sums over all rows, less those over the others.

        An unknown cell is given its fitted value, again and again, until it pulls no more.
        """
        features, others = self._features, np.delete(np.arange(len(self._targets)), rows)
        scales, left_out = self._scales.copy(), features[others]
        scales[others] = 0
        total = (scales**2).sum()
        mean = scales[:, 0] @ features / total
        gram = scipy.linalg.blas.ssyrk(-1, left_out.T, 1, self._gram.T, lower=True)
        gram = scipy.linalg.blas.ssyr(-total, mean, a=gram, lower=True, overwrite_a=True)
        factor = _cholesky(gram, self._penalty)

        def solved(moments: Floats32, sums: Floats32) -> tuple[Floats32, Floats]:
            centred = moments - np.outer(mean, sums)
            weights = scipy.linalg.cho_solve((factor, True), centred, check_finite=False)
            return weights, (sums / total - mean @ weights).astype(np.float64)

        if self._known is None:
            moments = self._moments - self._scaled[others].T @ left_out
            return solved(moments.T, scales[:, 0] @ self._scaled)
        counts = scales**2 * self._known
        guesses = (counts * self._targets).sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-9)
        for _ in range(_FILLING_ROUNDS):
            targets = np.where(self._known, self._targets, guesses).astype(np.float32) * scales
            weights, bias = solved(features.T @ targets, scales[:, 0] @ targets)
            guesses = features @ weights / self._scales + bias
        return weights, bias


def _best_penalty(kernel: Annotated[Floats32, "rows rows"], centred: Floats32) -> float:
    """By leave-one-out error on a sample. Being a ratio of noise to signal, it suits any size."""
    spectrum, basis = scipy.linalg.eigh(kernel, driver="evd", check_finite=False)
    rotated, squares = basis.T @ centred, basis**2

    def error(penalty: float) -> float:
        inverse = 1 / (np.maximum(spectrum, 0) + np.float32(penalty))
        residuals = (basis @ (inverse[:, None] * rotated)) / (squares @ inverse)[:, None]
        return float((residuals**2).sum(dtype=np.float64))

    return float(min(_PENALTIES, key=error))


def _axes(bearing: Bearing, recipe: KernelRecipe) -> _Axes:
    """The columns that distances are measured on, and how far each is stretched."""
    columns = bearing.most_relevant(_MOST_COLUMNS)
    stretch, spread = bearing.relevance[columns] ** recipe.focus, bearing.variances[columns]
    typical = np.sqrt(2 * spread @ stretch**2) + 1e-3 * stretch.max()
    sharpness = recipe.sharpness if recipe.shape == "exponential" else recipe.sharpness**0.5
    return _Axes(recipe.shape, columns, (stretch * sharpness / typical).astype(np.float32))


def _distinct(matrix: Matrix, rows: Ints) -> Ints:
    signatures = to_sparse(matrix[rows]) @ np.sin(np.arange(1.0, matrix.shape[1] + 1))
    return rows[np.sort(np.unique(signatures, return_index=True)[1])]


def _substitute(lower: Floats32, rows: Floats32) -> Floats32:
    """Solve `lower @ x = row` for each row, in place.

    A few at a time, as the solver copies them, and holds the interpreter's lock meanwhile.
    """
    for part in blocks(len(rows), 1, _ROWS_AT_ONCE):
        rows[part] = scipy.linalg.blas.strsm(1, lower, rows[part].T, lower=True).T
    return rows


def _cholesky(symmetric: Floats32, added: float) -> Floats32:
    """Only the lower triangles count, of the matrix and of its factor.

    Rounding can leave the matrix indefinite, which more on the diagonal mends.
    """
    while True:
        symmetric[np.diag_indices_from(symmetric)] += added
        factor, failure = scipy.linalg.lapack.spotrf(symmetric, lower=True, clean=False)
        if not failure:
            return np.asarray(factor)
        added *= 4
