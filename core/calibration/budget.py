"""Which held-out rows are asked what. Budgets count work, never time, so results are repeatable."""

from collections.abc import Sequence
from typing import NamedTuple

from core.calibration.unseen import Unseen
from core.examples import Examples
from core.query.conditional import MOST_ENUMERATED, table_size
from core.query.rules import Rules

_WORK = 1 << 26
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
    def of(cls, examples: Examples, rules: Rules | None, scale: int = 1) -> "Budget":
        n_labels = examples.n_labels
        per_set = n_labels * (1 + n_labels / 100)  # Long chains cost by the square.
        searches = _within(_WORK / (100 * per_set), 200, 20_000)
        if n_labels <= MOST_ENUMERATED:
            marginals = 4_000
        else:
            marginals = _within(_WORK / (table_size(n_labels) * per_set), 30, 1_200)
            # Rules and unknown labels are summed over by sampling, as marginals are.
            if examples.known is not None or (rules is not None and not rules.is_simple):
                searches = min(searches, 2 * marginals)
        counts = _WORK // n_labels, max(searches, marginals), marginals, marginals // 5
        return cls(*(scale * count for count in counts))


class Visit(NamedTuple):
    rows: slice
    before: int
    """The rows of all earlier visits."""


def visits(unseen: Sequence[Unseen], n_labels: int, most_rows: int) -> list[list[Visit]]:
    """For each of `unseen`, blocks of its rows until enough have been visited.

    A block takes every k-th row, so that the first few stand for all even if the file is sorted.
    """
    size = min(max(_BLOCK_CELLS // (table_size(n_labels) * n_labels), 1), _MOST_BLOCK_ROWS)
    planned: list[list[Visit]] = [[] for _ in unseen]
    done = 0
    for own, source in zip(planned, unseen, strict=True):
        step = -(-len(source.rows) // size)
        for start in range(step):
            if done >= most_rows:
                break
            own.append(Visit(slice(start, None, step), done))
            done += len(range(start, len(source.rows), step))
    return planned


def _within(count: float, fewest: int, most: int) -> int:
    return min(max(int(count), fewest), most)
