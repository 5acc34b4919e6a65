"""Branch and bound for the k best assignments of binary variables that are decided in order.

Completing a prefix greedily gives one assignment. Every other assignment with that prefix first
departs from it at some later position, so the positions split what remains into disjoint branches,
each a longer prefix. A branch is explored only while its bound beats the k-th best score so far.
All rows share each round of work, and each has a budget of its own.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.posterior.base import Ranking

ROUND_WIDTH = 32
_WORK = 1 << 23
_LARGEST_BUDGET = 2048


class Completions(NamedTuple):
    values: Annotated[Bools, "positions items"]
    scores: Annotated[Floats, "items"]
    bounds: Annotated[Floats, "positions items"]
    """The highest score of an assignment that first departs from `values` at each position."""
    promises: Annotated[Floats, "positions items"]
    """A guess at that score, which decides what is explored first."""


Complete = Callable[
    [Annotated[Ints, "items"], Annotated[Floats, "positions items"] | None], Completions
]
"""Completes prefixes for the given rows. A prefix holds +inf (on), -inf (off), then zeros."""


class _Branches(NamedTuple):
    rows: Ints
    sources: Ints
    positions: Ints
    bounds: Floats
    promises: Floats

    def select(self, which: Ints | Bools) -> "_Branches":
        return _Branches._make(column[which] for column in self)


def best_assignments(
    complete: Complete, n_rows: int, n_positions: int, k: int, most: int = _LARGEST_BUDGET
) -> Ranking:
    """Ties go to the assignment found first, whichever rows share the batch.

    A row completes at most 4 k + `most` prefixes, and fewer where they are long.
    """
    width = max(ROUND_WIDTH, k)
    budget = np.full(n_rows, 4 * k + min(ROUND_WIDTH + _WORK // n_positions**2, most))
    positions = np.arange(n_positions)[:, None]

    rows = np.arange(n_rows)
    found = complete(rows, None)
    assignments = found.values
    best, best_scores = np.zeros((n_rows, k), np.int64), np.full((n_rows, k), -np.inf)
    best[:, 0], best_scores[:, 0] = rows, found.scores
    unexplored = np.full(n_rows, -np.inf)
    waiting: _Branches | None = None
    open_positions = found.bounds > best_scores[:, -1]

    while waiting is not None or open_positions.any():
        position, item = np.nonzero(open_positions)
        first_new = assignments.shape[1] - len(rows)
        bounds, promises = found.bounds[position, item], found.promises[position, item]
        branches = _Branches(rows[item], item + first_new, position, bounds, promises)
        if waiting is not None:
            waiting = waiting.select(waiting.bounds > best_scores[waiting.rows, -1])
            branches = _Branches._make(map(np.concatenate, zip(waiting, branches, strict=True)))
        branches, waiting = _schedule(branches, width, budget, unexplored)
        if not len(branches.rows):
            break

        rows = branches.rows
        in_prefix = positions <= branches.positions
        prefixes = assignments[:, branches.sources] ^ (positions == branches.positions)
        found = complete(rows, np.where(in_prefix, np.where(prefixes, np.inf, -np.inf), 0.0))
        _keep_best(best, best_scores, rows, found.scores, first_index=assignments.shape[1])
        assignments = np.concatenate([assignments, found.values], axis=1)
        open_positions = (found.bounds > best_scores[rows, -1]) & ~in_prefix

    return Ranking(assignments.T[best], best_scores, np.maximum(best_scores[:, -1], unexplored))


def _schedule(
    branches: _Branches, width: int, budget: Ints, unexplored: Floats
) -> tuple[_Branches, _Branches | None]:
    """Split branches into this round's and later ones; note the bounds of those past the budget."""
    counts = np.bincount(branches.rows, minlength=len(budget))
    allowance = np.minimum(budget, width)
    if (counts <= allowance).all():
        budget -= counts
        return branches, None
    branches = branches.select(np.lexsort((-branches.promises, branches.rows)))
    places = _places_within_rows(branches.rows, counts)
    now, never = places < allowance[branches.rows], places >= budget[branches.rows]
    np.maximum.at(unexplored, branches.rows[never], branches.bounds[never])
    budget -= np.minimum(counts, allowance)
    return branches.select(now), branches.select(~now & ~never)


def _keep_best(
    best: Ints, best_scores: Floats, rows: Ints, scores: Floats, first_index: int
) -> None:
    better = np.flatnonzero(scores > best_scores[rows, -1])
    if not len(better):
        return
    k = best.shape[1]
    changed = np.flatnonzero(np.bincount(rows[better]))
    all_rows = np.concatenate([changed.repeat(k), rows[better]])
    all_scores = np.concatenate([best_scores[changed].ravel(), scores[better]])
    indices = np.concatenate([best[changed].ravel(), better + first_index])
    order = np.lexsort((-all_scores, all_rows))
    kept = order[np.searchsorted(all_rows[order], changed)[:, None] + np.arange(k)]
    best[changed], best_scores[changed] = indices[kept], all_scores[kept]


def _places_within_rows(sorted_rows: Ints, counts: Ints) -> Ints:
    places: Ints = np.arange(len(sorted_rows)) - (counts.cumsum() - counts)[sorted_rows]
    return places
