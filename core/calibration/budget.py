"""Which held-out rows are asked what. Budgets count work, never time, so results are repeatable."""

from collections.abc import Sequence
from typing import NamedTuple

from core.calibration.unseen import Unseen
from core.examples import Examples
from core.posterior.base import Posterior
from core.query.conditional import MOST_ENUMERATED, table_size
from core.query.rules import Rules
from core.query.types import Objective

_WORK = 1 << 26
_MOST_CHEAP_ROWS = 4_000
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 1 << 22, 256


class Budget(NamedTuple):
    """Numbers of rows. Each step costs a row several times more than the one before."""

    estimates: int
    """For cheap estimates of the marginals."""
    searches: int
    """For the best set."""
    marginals: int
    """For the marginals, and the objectives that need no more."""
    decisions: int
    """For the best sets by F1 and Jaccard."""

    @classmethod
    def of(cls, probe: Posterior, examples: Examples, rules: Rules | None, scale: int) -> "Budget":
        """`probe` is any of the posteriors, which shows whether marginals have a closed form."""
        n_labels = probe.n_labels
        per_set = n_labels * (1 + n_labels / 100)  # Long chains cost by the square.
        searches = _within(_WORK / (100 * per_set), 200, 20_000)
        marginals = sampled = _within(_WORK / (table_size(n_labels) * per_set), 30, 1_200)
        if n_labels <= MOST_ENUMERATED:
            marginals = sampled = _MOST_CHEAP_ROWS
        elif examples.known is not None or (rules is not None and not rules.is_simple):
            searches = min(searches, 2 * sampled)  # Both are summed over by sampling.
        elif probe.marginals() is not None:
            marginals = _within(_WORK / (4 * n_labels), sampled, _MOST_CHEAP_ROWS)
        counts = _WORK // n_labels, max(searches, marginals), marginals, sampled // 5
        return cls(*(scale * count for count in counts))

    def rows_for(self, objective: Objective) -> int:
        if objective == "exact_match":
            return self.searches
        return self.decisions if objective in ("f1", "jaccard") else self.marginals


class Visit(NamedTuple):
    rows: slice
    before: int
    """The rows of all earlier visits."""


def visits(
    unseen: Sequence[Unseen], n_labels: int, most_rows: int
) -> list[tuple[Unseen, list[Visit]]]:
    """Each of `unseen` with blocks of its rows, until enough have been visited.

    A block takes every k-th row, so that the first few stand for all even if the file is sorted.
    """
    size = _within(_BLOCK_CELLS / (table_size(n_labels) * n_labels), 1, _MOST_BLOCK_ROWS)
    planned: list[tuple[Unseen, list[Visit]]] = [(source, []) for source in unseen]
    done = 0
    for source, own in planned:
        step = -(-len(source.rows) // size)
        for start in range(step):
            if done >= most_rows:
                break
            own.append(Visit(slice(start, None, step), done))
            done += len(range(start, len(source.rows), step))
    return planned


def _within(count: float, fewest: int, most: int) -> int:
    return min(max(int(count), fewest), most)
