"""Array types and the few numerical primitives that everything shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]

Signs = NDArray[np.int8]
"""Partial knowledge of binary variables: 1 is on, -1 is off, 0 is unknown."""

Matrix = Floats32 | csr_array
"""Rows by features. NaN is a missing value; a category is its integer code."""

# Below this size the cost of a call outweighs the cost of its elements.
_FEW_ELEMENTS = 512
_BLOCK_ELEMENTS = 1 << 20
_LOWEST = np.finfo(np.float64).min


@np.errstate(over="ignore")
def sigmoid(logits: Any) -> NDArray[Any]:
    """Not scipy's, as importing scipy.special would take a tenth of a first prediction's time."""
    chances: NDArray[Any] = 1 / (1 + np.exp(-logits))
    return chances


def log_sigmoid(logits: Floats) -> Floats:
    if logits.size < _FEW_ELEMENTS:
        return -np.logaddexp(0, -logits)
    result = np.copysign(logits, -1)
    np.log1p(np.exp(result, out=result), out=result)
    np.subtract(np.minimum(logits, 0), result, out=result)
    return result


def log_sum_exp(values: Floats, axis: int = -1) -> Floats:
    """Like scipy's, at a tenth of the overhead. Nothing but -inf sums to -inf."""
    if values.size < _FEW_ELEMENTS:
        pairwise: Floats = np.logaddexp.reduce(values, axis=axis)
        return pairwise
    peak = np.maximum(values.max(axis=axis, keepdims=True), _LOWEST)
    with np.errstate(divide="ignore"):
        result: Floats = np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)
    return result


def log_difference(larger: Floats, smaller: Floats) -> Floats:
    """log(exp(larger) - exp(smaller)), and -inf where rounding has made them equal."""
    with np.errstate(divide="ignore", invalid="ignore"):
        result: Floats = larger + np.log(-np.expm1(np.fmin(smaller - larger, 0)))
    return result


def dots(left: Floats32, right: Floats32) -> Floats32:
    """The dot product of each column with its counterpart."""
    products: Floats32 = np.einsum("i...,i...->...", left, right)
    return products


def any_along(values: Bools) -> Bools:
    """Whether any value along the last axis is true."""
    result: Bools = np.logical_or.reduce(values, axis=-1)
    return result


def to_signs(values: Bools) -> Signs:
    return values.view(np.int8) * np.int8(2) - np.int8(1)


def to_dense(matrix: NDArray[Any] | csr_array) -> NDArray[Any]:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def to_sparse(matrix: Matrix | Bools) -> csr_array:
    """Several times quicker than scipy's conversion, which goes through coordinates."""
    if not isinstance(matrix, np.ndarray):
        return matrix
    places = np.flatnonzero(matrix if matrix.dtype == bool else matrix != 0)
    n_rows, width = matrix.shape
    starts = places.searchsorted(np.arange(n_rows + 1) * width)
    values = matrix.reshape(-1)[places].astype(np.float32)
    return csr_array((values, places % width, starts), matrix.shape)


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Sparse if any part is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate([to_dense(part) for part in parts])
    return csr_array(vstack([to_sparse(part) for part in parts], format="csr"))


def blocks(count: int, width: int, elements: int = _BLOCK_ELEMENTS) -> Iterator[slice]:
    """Slices of `count` items, each `width` wide, that keep temporaries near `elements`."""
    step = max(1, elements // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_blocks(matrix: NDArray[Any] | csr_array, elements: int = _BLOCK_ELEMENTS) -> list[slice]:
    return list(blocks(matrix.shape[0], matrix.shape[1], elements))
