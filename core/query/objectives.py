"""The sets with the best expected F1 and Jaccard accuracy, under a table of weighted sets."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Signs, blocks
from core.posterior.bag import shares
from core.posterior.base import Sets, Table
from core.posterior.sets import pick

_MOST_ADDED = 96


def best_for_f1(table: Table, known: Signs | None) -> Annotated[Bools, "rows labels"]:
    candidates, expected = _best_of_each_size(table, known)
    return pick(candidates, expected.argmax(axis=1)[:, None])[:, 0]


def best_for_jaccard(
    table: Table, known: Signs | None, exhaustive: bool
) -> Annotated[Bools, "rows labels"]:
    """Jaccard does not split by label, so short of trying every set, F1's candidates are tried."""
    candidates = table.sets if exhaustive else _best_of_each_size(table, known)[0]
    expected = _expected(_jaccard, candidates, table)
    if exhaustive:
        expected[table.scores == -np.inf] = -1
    return pick(candidates, expected.argmax(axis=1)[:, None])[:, 0]


def expected_f1(candidates: Sets, table: Table) -> Annotated[Floats, "rows candidates"]:
    return _expected(_f1, candidates, table)


def _expected(measure: Callable[[Sets, Sets], Floats], candidates: Sets, table: Table) -> Floats:
    """For each candidate a, the sum over the table's sets y of P(y) measure(a, y)."""
    weights = shares(table)
    if len(candidates) == 1:
        shared: Floats = weights @ measure(candidates, table.sets)[0].T
        return shared
    truths = np.broadcast_to(table.sets, (len(weights), *table.sets.shape[1:]))
    parts = blocks(len(weights), candidates.shape[1] * truths.shape[1])
    sums = [measure(candidates[rows], truths[rows]) @ weights[rows, :, None] for rows in parts]
    return np.concatenate(sums)[..., 0]


def _best_of_each_size(table: Table, known: Signs | None) -> tuple[Sets, Floats]:
    """The general F-measure maximiser (Dembczynski et al., 2011).

    Once the answer's size is fixed, its expected F1 is a sum over its labels.
    """
    weights, true_sizes = shares(table), table.sets.sum(axis=-1)
    n_rows, n_labels = len(weights), table.sets.shape[-1]
    known = np.zeros((n_rows, n_labels), np.int8) if known is None else known
    sizes = (known > 0).sum(axis=1)[:, None] + np.arange(min(n_labels, _MOST_ADDED) + 1)

    credit = 2 * weights[:, None] / np.maximum(sizes[..., None] + true_sizes[:, None], 1)
    gains = credit @ table.sets.astype(np.float64)
    # Gains are at most 1, so this puts confirmed labels first and rejected ones last.
    places = np.argsort(-gains - 2.0 * known[:, None], axis=-1, kind="stable").argsort(axis=-1)
    candidates = (places < sizes[..., None]) & (known >= 0)[:, None]
    expected = (gains * candidates).sum(axis=-1)
    expected += (sizes == 0) * (weights * (true_sizes == 0)).sum(axis=1, keepdims=True)
    return candidates, expected


def _f1(answers: Sets, truths: Sets) -> Annotated[Floats, "rows answers truths"]:
    """2 |a & y| / (|a| + |y|), which is 2 J / (1 + J) for the Jaccard index J."""
    overlaps = _jaccard(answers, truths)
    return 2 * overlaps / (1 + overlaps)


def _jaccard(answers: Sets, truths: Sets) -> Annotated[Floats, "rows answers truths"]:
    """|a & y| / |a | y|, and 1 for two empty sets."""
    shared = answers.astype(np.float64) @ truths.astype(np.float64).transpose(0, 2, 1)
    either = answers.sum(axis=-1)[..., None] + truths.sum(axis=-1)[:, None] - shared
    return np.where(either > 0, shared / np.maximum(either, 1), 1.0)
