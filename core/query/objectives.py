"""The sets with the best expected F1 and Jaccard accuracy, under a table of weighted sets."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np
from scipy.sparse import coo_array

from core.arrays import Bools, Floats, Signs, blocks, to_sparse
from core.posterior.bag import shares
from core.posterior.base import Sets, SetTable
from core.posterior.sets import pick

_MOST_ADDED = 96
_JACCARD_CANDIDATES = 12


def best_for_f1(table: SetTable, known: Signs | None) -> Annotated[Bools, "rows labels"]:
    return _best_sizes(table, known, 1)[:, 0]


def best_for_jaccard(
    table: SetTable, known: Signs | None, exhaustive: bool
) -> Annotated[Bools, "rows labels"]:
    """Jaccard does not split by label, so short of trying every set, F1's best few are tried."""
    candidates = table.sets if exhaustive else _best_sizes(table, known, _JACCARD_CANDIDATES)
    expected = _expected(_jaccard, candidates, table)
    if exhaustive:
        expected[table.scores == -np.inf] = -1
    return pick(candidates, expected.argmax(axis=1)[:, None])[:, 0]


def expected_f1(candidates: Sets, table: SetTable) -> Annotated[Floats, "rows candidates"]:
    return _expected(_f1, candidates, table)


def _expected(measure: Callable[[Sets, Sets], Floats], candidates: Sets, table: SetTable) -> Floats:
    """For each candidate a, the sum over the table's sets y of P(y) measure(a, y)."""
    weights = shares(table)
    if len(candidates) == 1:
        shared: Floats = weights @ measure(candidates, table.sets)[0].T
        return shared
    truths = np.broadcast_to(table.sets, (len(weights), *table.sets.shape[1:]))
    parts = blocks(len(weights), candidates.shape[1] * truths.shape[1])
    sums = [measure(candidates[rows], truths[rows]) @ weights[rows, :, None] for rows in parts]
    return np.concatenate(sums)[..., 0]


def _best_sizes(table: SetTable, known: Signs | None, count: int) -> Sets:
    """The best set of each of the `count` best sizes, by Dembczynski et al.'s (2011) maximiser.

    Once the answer's size k is fixed, its expected F1 is a sum over its labels j of

        gain[k, j] = sum over true sizes s of 2 P(j is on, size s) / (k + s)
    """
    by_size, of_empty = _marginals_by_size(table)
    n_rows, n_true_sizes, n_labels = by_size.shape
    known = np.zeros((n_rows, n_labels), np.int8) if known is None else known
    sizes = (known > 0).sum(axis=1)[:, None] + np.arange(min(n_labels, _MOST_ADDED) + 1)
    sizes = np.minimum(sizes, (known >= 0).sum(axis=1, keepdims=True))

    # Gains are at most 1, so this puts confirmed labels first and rejected ones last.
    costs = -2 / (sizes[..., None] + np.arange(1, n_true_sizes + 1)) @ by_size
    costs -= 2.0 * known[:, None]
    is_taken = np.arange(n_labels) < sizes[..., None]
    losses = np.einsum("rkl,rkl->rk", np.sort(costs), is_taken) - (sizes == 0) * of_empty[:, None]
    best = np.arange(n_rows)[:, None], losses.argsort(kind="stable")[:, :count]
    candidates: Sets = costs[best].argsort(kind="stable").argsort() < sizes[best][..., None]
    return candidates


def _marginals_by_size(table: SetTable) -> tuple[Annotated[Floats, "rows sizes labels"], Floats]:
    """P(a label is on, and the set has size 1, 2, ...), and P(the set is empty)."""
    weights, n_labels = shares(table), table.sets.shape[-1]
    members = to_sparse(table.sets.reshape(math.prod(table.sets.shape[:2]), n_labels))
    sizes = np.diff(members.indptr).reshape(table.sets.shape[:2])
    largest, (rows, sets) = int(sizes.max()), weights.nonzero()
    of_empty = (weights * (sizes == 0)).sum(axis=1)
    sizes = np.broadcast_to(sizes, weights.shape)[rows, sets]
    cells = (
        rows * (largest + 1) + sizes,
        sets if len(table.sets) == 1 else rows * weights.shape[1] + sets,
    )
    picks = coo_array(
        (weights[rows, sets], cells), (len(weights) * (largest + 1), members.shape[0])
    )
    by_size = (picks @ members).toarray().reshape(len(weights), largest + 1, n_labels)
    return by_size[:, 1:], of_empty


def _f1(answers: Sets, truths: Sets) -> Annotated[Floats, "rows answers truths"]:
    """2 |a & y| / (|a| + |y|), which is 2 J / (1 + J) for the Jaccard index J."""
    overlaps = _jaccard(answers, truths)
    return 2 * overlaps / (1 + overlaps)


def _jaccard(answers: Sets, truths: Sets) -> Annotated[Floats, "rows answers truths"]:
    """|a & y| / |a | y|, and 1 for two empty sets."""
    shared = answers.astype(np.float64) @ truths.astype(np.float64).transpose(0, 2, 1)
    either = answers.sum(axis=-1)[..., None] + truths.sum(axis=-1)[:, None] - shared
    return np.where(either > 0, shared / np.maximum(either, 1), 1.0)
