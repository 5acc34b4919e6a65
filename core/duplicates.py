"""Rows that are not independent of each other: identical ones, and those of one group."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from core.arrays import Floats32, Ints, Matrix, row_blocks, to_dense, to_sparse
from core.examples import Examples
from core.frame import Column, Frame

Hashes = NDArray[np.uint64]

_MOST_COARSE_FEATURES = 64


def row_hashes(frame: Frame) -> Annotated[Hashes, "rows"]:
    """Equal for rows with equal features, dense or sparse. Stored models depend on them."""
    hashes = _matrix_hashes(frame.values)
    for position in sorted(frame.typed):
        hashes = _mixed(hashes) + _column_hashes(frame.typed[position])
    return _mixed(hashes)


def is_coarse(examples: Examples) -> bool:
    """Whether the features allow so few distinct rows that unrelated rows must coincide.

    New rows then repeat the training rows too, so a repeat is no copy and no leak.
    """
    combinations = 1.0
    for levels in _levels(examples):
        combinations *= levels
        if 2 * combinations >= len(examples):
            return False
    return True


def clusters(examples: Examples) -> Annotated[Ints, "rows"]:
    """Numbers from 0 by first appearance, shared by rows of one group and by identical rows."""
    ids = np.arange(len(examples))
    if not is_coarse(examples):
        ids = np.unique(row_hashes(examples.frame), return_inverse=True)[1]
    if examples.groups is not None:
        groups = len(ids) + np.unique(examples.groups, return_inverse=True)[1]
        links = coo_array((np.ones(len(ids), bool), (ids, groups)), (2 * len(ids),) * 2)
        ids = connected_components(links, directed=False)[1][ids].astype(np.int64)
    _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse]


def independent_rows(frame: Frame, coarse: bool) -> Ints:
    """One of each set of copies, in an order that is as good as random."""
    if coarse:
        return np.random.default_rng(0).permutation(len(frame))
    return np.unique(row_hashes(frame), return_index=True)[1]


def one_of_each(ids: Ints) -> Ints:
    """A random position of each distinct id, in increasing order."""
    shuffle = np.random.default_rng(0).permutation(len(ids))
    return np.sort(shuffle[np.unique(ids[shuffle], return_index=True)[1]])


def _levels(examples: Examples) -> Iterator[float]:
    """How many values each feature takes; infinite for one that a new row would not repeat."""
    values, blocks = examples.values, examples.blocks
    n_plain = blocks[0].start if blocks else examples.n_features
    if examples.typed or n_plain > _MOST_COARSE_FEATURES:
        yield np.inf
    for feature in range(n_plain):
        distinct = np.unique(to_dense(values[:, [feature]]))
        is_measured = len(distinct) ** 2 > len(examples) and (distinct % 1 > 0).any()
        yield np.inf if is_measured else len(distinct)
    for _, start, stop in blocks:  # Once encoded, a category is a block with one value in a row.
        is_category = np.diff(to_sparse(values[:, start:stop]).indptr).max() <= 1
        yield stop - start if is_category else np.inf


def _matrix_hashes(matrix: Matrix) -> Hashes:
    """sum_j key_j * bits(x_j) mod 2^64, to which a zero adds nothing."""
    keys = _mixed(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    if isinstance(matrix, np.ndarray):
        return np.concatenate([_bits(matrix[rows]) @ keys for rows in row_blocks(matrix)])
    sums = np.zeros(matrix.nnz + 1, np.uint64)
    np.cumsum(_bits(matrix.data) * keys[matrix.indices], out=sums[1:])
    return np.diff(sums[matrix.indptr])


def _column_hashes(column: Column) -> Hashes:
    cells, *_ = vars(column).values()
    if cells.ndim == 2:
        return _matrix_hashes(cells)
    if cells.dtype != object:
        return _mixed(np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64))
    texts = (cell if isinstance(cell, str) else "\0".join(sorted(cell)) for cell in cells)
    digests = (blake2b(t.encode(errors="surrogatepass"), digest_size=8).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _bits(values: Floats32) -> Hashes:
    """One pattern for every NaN and for both zeros. Round numbers get their low bits filled."""
    bits = np.where(np.isnan(values), np.float32(np.inf), values + np.float32(0)).view(np.uint32)
    return (bits ^ (bits >> np.uint32(16))).astype(np.uint64)


def _mixed(words: Hashes) -> Hashes:
    """The finaliser of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
