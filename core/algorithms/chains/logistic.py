"""Many L2 logistic regressions over one design matrix, by truncated Newton steps taken together.

Each link keeps its own step sizes and leaves the batch once it has converged. Single precision
halves the work and is enough, since only sums over rows are accumulated in double.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Floats32, Ints, Matrix, blocks, dots, row_blocks
from core.parallel import in_parallel

Weights = Annotated[Floats32, "inputs links"]
Margins = Annotated[Floats32, "rows links"]

TOLERANCE = 2e-3
"""A link is done after a step that gains less than this share of its loss."""

_MOST_STEPS = 50
_MOST_INNER_STEPS = 40
_MOST_HALVINGS = 20
_INNER_REDUCTION = 0.01
_NEGLIGIBLE = 0.005
_CACHED_ELEMENTS = 1 << 19
_GROUP_ELEMENTS = 1 << 24
_SHARED_FROM_WORK = 1 << 23


class Design:
    """A matrix whose last column is all ones, cut into blocks of rows that stay in cache."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.n_rows, self.n_inputs = matrix.shape
        self._blocks: list[tuple[slice, Any, Any, Any]]
        if isinstance(matrix, csr_array):
            self._blocks = [(slice(None), matrix, matrix.T, matrix.power(2).T)]
        else:
            parts = [(rows, matrix[rows]) for rows in row_blocks(matrix, _CACHED_ELEMENTS)]
            squares = (matrix**2).T if len(parts) == 1 else None
            self._blocks = [(rows, block, block.T, squares) for rows, block in parts]

    def times(self, weights: Weights) -> Margins:
        margins: Margins = self.matrix @ weights
        return margins

    def sums(self, per_row: Margins) -> Weights:
        total: Weights = reduce(
            iadd, (columns @ per_row[rows] for rows, _, columns, _ in self._blocks)
        )
        return total

    def squared_sums(self, per_row: Margins) -> Weights:
        parts = (
            (columns**2 if squares is None else squares) @ per_row[rows]
            for rows, _, columns, squares in self._blocks
        )
        total: Weights = reduce(iadd, parts)
        return total

    def curved(self, direction: Weights, curvature: Margins) -> Weights:
        """The loss's Hessian times a direction, reading each block from memory once."""
        total = np.zeros_like(direction)
        for rows, block, columns, _ in self._blocks:
            change = block @ direction
            change *= curvature[rows]
            total += columns @ change
        return total


@dataclass
class _Batch:
    """The links that have not yet converged."""

    links: Ints
    weights: Weights
    penalties: Weights
    mask: Weights
    signs: Margins
    margins: Margins
    """Signed so that a positive margin is a mistake, which spares every formula the targets."""
    case_weights: Margins | None

    def take(self, kept: Ints) -> "_Batch":
        arrays: list[Any] = [a if a is None else a.take(kept, -1) for a in vars(self).values()]
        return _Batch(*arrays)

    def weighted(self, terms: Margins, rows: slice = slice(None)) -> Margins:
        """Multiplies by the case weights, in place."""
        if self.case_weights is not None:
            terms *= self.case_weights[rows]
        return terms

    def loss(self) -> Floats:
        total = dots(self.penalties * self.weights, self.weights).astype(np.float64) / 2
        for rows in row_blocks(self.margins, 1 << 16):
            terms = np.abs(self.margins[rows])
            np.log1p(np.exp(np.negative(terms, out=terms), out=terms), out=terms)
            terms += np.maximum(self.margins[rows], 0)
            total += np.ones(len(terms), np.float32) @ self.weighted(terms, rows)
        return total


def fit_logistic(
    design: Design,
    targets: Annotated[Bools, "rows links"],
    penalties: Weights,
    *,
    start: Weights | None = None,
    offsets: Margins | None = None,
    case_weights: NDArray[Any] | None = None,
    tolerance: float = TOLERANCE,
) -> Weights:
    """For each link, the w that minimises sum_i c_i ln(1 + exp(-s_i z_i)) + sum_j p_j w_j^2 / 2.

    Here z_i = x_i . w + offsets_i, s_i is +1 or -1 as the target is on or off, and p holds the
    `penalties`, where infinity bars an input. The `case_weights` c are rows by links or rows by 1;
    a weight of 0 hides a cell.
    """
    if case_weights is not None:
        case_weights = np.broadcast_to(case_weights.astype(np.float32, copy=False), targets.shape)

    def fit_group(links: slice) -> Weights:
        optional = (None if a is None else a[:, links] for a in (start, offsets, case_weights))
        return _fit_together(design, targets[:, links], penalties[:, links], tolerance, *optional)

    return np.hstack(list(in_parallel(fit_group, _groups(design, targets.shape[1]))))


def _groups(design: Design, n_links: int) -> Iterator[slice]:
    """Batches of links: small enough to bound memory, and two where that repays a thread.

    They depend on the data alone, so that the result is the same at any parallelism.
    """
    for_memory = -(-n_links * max(design.n_rows, design.n_inputs) // _GROUP_ELEMENTS)
    work = (design.matrix.size + 40 * design.n_rows) * n_links
    return blocks(n_links, 1, -(-n_links // max(for_memory, 1 + (work > _SHARED_FROM_WORK))))


def _fit_together(
    design: Design,
    targets: Bools,
    penalties: Weights,
    tolerance: float,
    start: Weights | None,
    offsets: Margins | None,
    case_weights: Margins | None,
) -> Weights:
    allowed = np.isfinite(penalties)
    ones = np.ones(len(targets), np.float32)
    positives, negatives = (
        ones @ (side if case_weights is None else side * case_weights)
        for side in (targets, ~targets)
    )
    result = np.zeros(penalties.shape, np.float32)
    if offsets is None:
        result[-1] = np.log((positives + 0.5) / (negatives + 0.5))
    # A constant label has no optimum with a free intercept, so it keeps this smoothed one.
    has_optimum = ((positives > 0) & (negatives > 0)) | (penalties[-1] > 0)
    if start is not None:
        np.copyto(result, start, where=allowed & has_optimum)

    signs = 1 - 2 * targets.astype(np.float32)
    margins = design.times(result) if offsets is None else design.times(result) + offsets
    margins *= signs
    links, finite = np.arange(len(positives)), np.where(allowed, penalties, np.float32(1))
    mask = allowed.astype(np.float32)
    batch = _Batch(links, result.copy(), finite, mask, signs, margins, case_weights)
    del signs, margins
    loss, going = batch.loss(), has_optimum
    for _ in range(_MOST_STEPS):
        if not going.any():
            break
        if not going.all():
            batch, loss = batch.take(np.flatnonzero(going)), loss[going]
        step, gain = _newton_step(design, batch, loss * tolerance * _NEGLIGIBLE)
        previous, loss = loss, _descend(design, batch, step, loss)
        result[:, batch.links] = batch.weights
        going = (gain > tolerance * loss) & (loss < previous)
    return result


def _newton_step(
    design: Design, batch: _Batch, negligible: Floats
) -> tuple[Weights, Annotated[Floats32, "links"]]:
    """The step d that solves H d = -g, and its expected gain -g . d / 2.

    With e the chance of a mistake, g = X'(c e sign) + p w and H = X' diag(c e (1 - e)) X + diag(p).
    """
    errors = _sigmoid(batch.margins)
    gradient = design.sums(batch.weighted(errors * batch.signs)) + batch.penalties * batch.weights
    gradient *= batch.mask
    errors *= 1 - errors
    step = _solve(design, gradient, batch.weighted(errors), batch.penalties, batch.mask, negligible)
    return step, -dots(gradient, step) / np.float32(2)


def _solve(
    design: Design,
    gradient: Weights,
    curvature: Margins,
    penalties: Weights,
    mask: Weights,
    negligible: Floats,
) -> Weights:
    """Conjugate gradients, preconditioned by centring and scaling each input for each link."""
    sums = design.sums(curvature)
    total = sums[-1] + penalties[-1] + np.float32(1e-6)
    means = sums * mask / total
    variances = np.maximum(design.squared_sums(curvature) - sums * means, 0) + penalties
    means[-1], variances[-1] = 0, total
    scales = mask / variances

    def precondition(residual: Weights) -> Weights:
        scaled: Weights = (residual - means * residual[-1]) * scales
        scaled[-1] -= dots(means, scaled)
        return scaled

    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = dots(residual, direction)
    enough = np.maximum(size * _INNER_REDUCTION, negligible)
    for _ in range(_MOST_INNER_STEPS):
        going = size > enough
        if not going.any():
            break
        bent = design.curved(direction, curvature)
        bent += penalties * direction
        length = going * size / np.maximum(dots(direction, bent), 1e-20)
        step += length * direction
        residual -= length * bent
        scaled = precondition(residual)
        size, previous = dots(residual, scaled), size
        direction *= going * size / np.maximum(previous, 1e-20)
        direction += scaled
    return step


def _descend(design: Design, batch: _Batch, step: Weights, loss: Floats) -> Floats:
    """Take each link's step, halved until it does no harm, and return the new losses."""
    change = design.times(step)
    change *= batch.signs
    batch.weights += step
    batch.margins += change
    lower = batch.loss()
    for halvings in range(1, _MOST_HALVINGS):
        worse = np.flatnonzero(lower > loss * (1 + 1e-6))
        if not len(worse):
            break
        batch.weights[:, worse] -= step[:, worse] / 2**halvings
        batch.margins[:, worse] -= change[:, worse] / 2**halvings
        lower[worse] = batch.take(worse).loss()
    return lower


def _sigmoid(margins: Margins) -> Margins:
    # Clipped short of the subnormal numbers, on which arithmetic is many times slower.
    result: Margins = np.clip(margins, -30, 30)
    np.exp(np.negative(result, out=result), out=result)
    result += 1
    np.reciprocal(result, out=result)
    return result
