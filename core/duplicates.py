"""Rows that are not independent of each other: copies, near copies, and those of one group."""

import re
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from typing import Annotated

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from core.arrays import Floats, Floats32, Ints, Matrix, blocks, row_blocks, to_dense, to_sparse
from core.examples import Examples
from core.frame import Column, Frame, Objects, Texts, objects

Hashes = NDArray[np.uint64]

_MOST_COARSE_FEATURES = 64
# A word ends at a space or ASCII punctuation. Thai, kana and Han go by single characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\s!-/:-@\[-`{{-~{_UNSPACED}]+|[{_UNSPACED}]")
_WORDS_READ, _MINHASH_ROUNDS = 300, 8
_LONG_TEXT = 8
"""From this many words, a shared text makes rows copies even if their other columns differ."""
_SIMILARITIES = (0.7, 0.85, 0.95)
_LARGEST_SHARE, _LARGEST_ANYWAY = 0.05, 20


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


def folded(frame: Frame) -> Frame:
    """With its texts in lower case, and without their punctuation and spacing."""
    texts = {
        feature: Texts(objects(map(_fold, column.strings)))
        for feature, column in frame.typed.items()
        if isinstance(column, Texts)
    }
    return Frame(frame.values, {**frame.typed, **texts})


def copy_ids(examples: Examples) -> Annotated[Ints, "rows"]:
    """Shared by identical rows, and by rows whose texts are nearly the same."""
    if examples.copies is not None:
        return examples.copies
    if is_coarse(examples):
        return np.arange(len(examples))
    typed = folded(examples.frame).typed
    texts = {feature: column for feature, column in typed.items() if isinstance(column, Texts)}
    others = row_hashes(Frame(examples.values, {f: typed[f] for f in typed.keys() - texts}))
    if not texts:
        return np.unique(others, return_inverse=True)[1]

    joined = objects(map(" ".join, zip(*(texts[f].strings for f in sorted(texts)), strict=True)))
    is_long = np.array([len(text.split(None, _LONG_TEXT)) >= _LONG_TEXT for text in joined])
    keys = _column_hashes(Texts(joined)) + others * ~is_long
    _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
    pairs, similarity = _similar_pairs(_shingles(joined[firsts]))
    one, other = firsts[pairs]
    similarity *= (others[one] == others[other]) | (is_long[one] & is_long[other])
    return _bounded_components(pairs, similarity, len(firsts))[ids]


def clusters(examples: Examples) -> Annotated[Ints, "rows"]:
    """Numbers from 0 by first appearance, shared by rows of one group and by copies."""
    ids = np.unique(copy_ids(examples), return_inverse=True)[1]
    if examples.groups is not None:
        groups = len(ids) + np.unique(examples.groups, return_inverse=True)[1]
        ids = _components(np.stack([ids, groups]), 2 * len(ids))[ids]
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


def _fold(text: str) -> str:
    """A code, such as a SMILES string, is left as it is: its case and punctuation have meaning."""
    text = text.strip()
    if " " not in text and text.isascii() and not text.isalpha():
        return text
    return " ".join(_WORD.findall(text.casefold())) or text


def _shingles(texts: Objects) -> Annotated[csr_array, "texts shingles"]:
    """Words and pairs of words, hashed. Each weighs idf^2, so boilerplate counts for little."""
    number = defaultdict[str, int](count(1).__next__).__getitem__
    numbered = [
        np.fromiter(map(number, text.split()[:_WORDS_READ] or [""]), np.uint64) for text in texts
    ]
    words = np.concatenate(numbered)
    rows = np.arange(len(texts), dtype=np.int32).repeat([*map(len, numbered)])
    is_pair, width = rows[1:] == rows[:-1], min(1_000 + 8 * len(words), 1 << 24)
    keys = _mixed(np.append(words, (_mixed(words[:-1]) + words[1:])[is_pair]))
    cells = np.append(rows, rows[1:][is_pair]), (keys % np.uint64(width)).astype(np.int32)
    shingles = csr_array((np.ones(len(keys), np.float32), cells), (len(texts), width))
    shingles.data[:] = (
        np.log((len(texts) + 1) / np.bincount(shingles.indices)[shingles.indices]) ** 2
    )
    return shingles


def _similar_pairs(shingles: csr_array) -> tuple[Annotated[Ints, "2 pairs"], Floats]:
    """Candidates by weighted MinHash, a few for each text, so that the cost is linear.

    similarity = shared weight / (smaller weight^3/4 * larger weight^1/4)

    That is the cosine for texts of one length, and more lenient where one adds a signature.
    """
    starts, random = shingles.indptr[:-1], np.random.default_rng(0)
    draws = random.standard_exponential(shingles.shape[1] + _MINHASH_ROUNDS, np.float32)
    minima = [
        np.minimum.reduceat(draws[shift:][shingles.indices] / shingles.data, starts)
        for shift in range(_MINHASH_ROUNDS)
    ]
    found = []
    for shift, minimum in enumerate(minima):
        order = np.lexsort((minima[shift - 1], minimum))
        neighbours = np.stack([order[:-1], order[1:]])
        found.append(np.sort(neighbours[:, np.diff(minimum[order]) == 0], axis=0))
    pairs = np.unique(np.hstack(found), axis=1)
    shared = np.zeros(pairs.shape[1])
    for part in blocks(len(shared), _WORDS_READ):
        one, other = pairs[:, part]
        shared[part] = shingles[one].minimum(shingles[other]).sum(axis=1)
    smaller, larger = np.sort(shingles.sum(axis=1)[pairs], axis=0)
    return pairs, shared / (smaller**0.75 * larger**0.25)


def _bounded_components(pairs: Ints, similarity: Floats, size: int) -> Ints:
    """Texts from one template can chain into a huge component, which then needs closer pairs."""
    is_linked = similarity >= _SIMILARITIES[0]
    for stricter in _SIMILARITIES[1:]:
        ids = _components(pairs[:, is_linked], size)
        is_huge = np.bincount(ids)[ids] > max(_LARGEST_SHARE * size, _LARGEST_ANYWAY)
        is_linked &= ~is_huge[pairs[0]] | (similarity >= stricter)
    return _components(pairs[:, is_linked], size)


def _components(pairs: Annotated[Ints, "2 pairs"], size: int) -> Ints:
    links = coo_array((np.ones(pairs.shape[1], bool), (pairs[0], pairs[1])), (size, size))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _levels(examples: Examples) -> Iterator[float]:
    """How many values each feature takes; infinite for one that a new row would not repeat."""
    values = examples.values
    n_plain = examples.blocks[0].start if examples.blocks else examples.n_features
    if examples.typed or n_plain > _MOST_COARSE_FEATURES:
        yield np.inf
    for feature in range(n_plain):
        distinct = np.unique(to_dense(values[:, [feature]]))
        is_measured = len(distinct) ** 2 > len(examples) and (distinct % 1 > 0).any()
        yield np.inf if is_measured else len(distinct)
    for _, start, stop in examples.blocks:  # An encoded category has one value in a row.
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
