"""Warnings about features that are valid, yet probably not what was meant."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from core.arrays import Floats32, Matrix
from labelset.messages import MOST_NAMED, and_more, listing, show
from labelset.tables.dataset import Schema

BLOCK_CELLS = 1 << 16
TELLING_ROWS = 1_000
"""Columns that vary and differ in the first rows need no further look."""


def feature_warnings(schema: Schema, values: Matrix) -> Iterator[str]:
    fingerprints, constant = _fingerprints(values)
    in_matrix = np.isin(np.arange(len(constant)), list(schema.typed), invert=True)
    if names := list(compress(schema.names, constant & in_matrix)):
        yield f"Constant features: {listing(names)}."
    if twins := _duplicates(schema.names, fingerprints, ~constant):
        yield f"Duplicate features: {twins}."


def _fingerprints(matrix: Matrix) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """A 64-bit hash of each column, from one pass in row order, and whether it is constant.

    The hash is a randomly weighted sum, so a constant column's follows from its first cell.
    """
    rows, columns = matrix.shape
    if rows > TELLING_ROWS:
        sums, constant = _fingerprints(matrix[:TELLING_ROWS])
        if not constant.any() and len(np.unique(sums)) == columns:
            return sums, constant
    random = np.random.default_rng(0)
    weights: NDArray[np.uint64] = random.integers(1 << 64, size=(rows,), dtype=np.uint64)
    sums = np.zeros(columns, dtype=np.uint64)
    if isinstance(matrix, np.ndarray):
        first_row = _bits(matrix[0])
        step = max(1, BLOCK_CELLS // columns)
        for start in range(0, rows, step):
            block = slice(start, start + step)
            sums += np.einsum("r,rc->c", weights[block], _bits(matrix[block]))
    else:
        first_row = _bits(matrix[:1].toarray()[0])
        terms = np.repeat(weights, np.diff(matrix.indptr)) * _bits(matrix.data)
        np.add.at(sums, matrix.indices, terms)
    return sums, sums == first_row * weights.sum()


def _bits(values: Floats32) -> NDArray[np.uint64]:
    bits = np.add(values, 0, dtype=np.float32).view(np.uint32)  # the sum turns -0 into 0
    # Round numbers end in many zero bits, which would weaken the hash.
    return (bits ^ (bits >> 23)).astype(np.uint64)


def _duplicates(
    names: list[str], fingerprints: NDArray[np.uint64], eligible: NDArray[np.bool_]
) -> str:
    first: dict[int, str] = {}
    pairs = [
        (name, first[fingerprint])
        for name, fingerprint in compress(zip(names, fingerprints.tolist(), strict=True), eligible)
        if first.setdefault(fingerprint, name) != name
    ]
    named = (f"{show(copy)} repeats {show(original)}" for copy, original in pairs[:MOST_NAMED])
    return ", ".join(named) + and_more(len(pairs))
