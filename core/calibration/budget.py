"""Which held-out rows are asked what. Budgets count work, never time, so results are repeatable."""

from collections.abc import Sequence
from typing import NamedTuple

from core.calibration.unseen import Unseen
from core.query.conditional import table_size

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
    def of(cls, n_labels: int, scale: int = 1) -> "Budget":
        table = min(table_size(n_labels), 1 << min(n_labels, 30)) * n_labels
        marginals = min(max((1 << 26) // table, 30), 4_000)
        searches = min(max((1 << 21) // n_labels, 200), 20_000)
        counts = (1 << 26) // n_labels, searches, marginals, marginals // 4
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
