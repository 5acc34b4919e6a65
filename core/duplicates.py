"""Rows that are not independent of each other: identical ones, and those of one group."""

from hashlib import blake2b
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from core.arrays import Ints, Matrix, Singles, row_blocks, to_dense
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


def is_coarse(frame: Frame) -> bool:
    """Whether the features allow so few distinct rows that unrelated rows often coincide.

    New rows then repeat the training rows too, so a repeat is no copy and no leak.
    """
    if frame.typed or frame.n_features > _MOST_COARSE_FEATURES:
        return False
    combinations = 1
    for feature in range(frame.n_features):
        distinct = len(np.unique(to_dense(frame.values[:, [feature]])))
        combinations *= distinct
        if combinations > len(frame) or distinct**2 > len(frame):
            return False
    return True


def clusters(examples: Examples) -> Annotated[Ints, "rows"]:
    """Numbers from 0 by first appearance, shared by rows of one group and by identical rows."""
    ids = np.arange(len(examples))
    if not is_coarse(examples.frame):
        ids = np.unique(row_hashes(examples.frame), return_inverse=True)[1]
    if examples.groups is not None:
        groups = len(ids) + np.unique(examples.groups, return_inverse=True)[1]
        links = coo_array((np.ones(len(ids), bool), (ids, groups)), (2 * len(ids),) * 2)
        ids = connected_components(links, directed=False)[1][ids].astype(np.int64)
    _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse]


def independent_rows(frame: Frame) -> Ints:
    """One of each set of copies, in an order that is as good as random."""
    if is_coarse(frame):
        return np.random.default_rng(0).permutation(len(frame))
    return np.unique(row_hashes(frame), return_index=True)[1]


def one_of_each(ids: Ints) -> Ints:
    """A random position of each distinct id, in increasing order."""
    shuffle = np.random.default_rng(0).permutation(len(ids))
    return np.sort(shuffle[np.unique(ids[shuffle], return_index=True)[1]])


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


def _bits(values: Singles) -> Hashes:
    """One pattern for every NaN and for both zeros. Round numbers get their low bits filled."""
    bits = np.where(np.isnan(values), np.float32(np.inf), values + np.float32(0)).view(np.uint32)
    return (bits ^ (bits >> np.uint32(16))).astype(np.uint64)


def _mixed(words: Hashes) -> Hashes:
    """The finaliser of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
