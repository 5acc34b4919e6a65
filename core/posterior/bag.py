"""A posterior that lists its sets one by one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats, Ints, Signs, any_along, log_sum_exp
from core.posterior.base import Factorization, Posterior, Ranking, Sets, SetTable, contradicts
from core.posterior.sets import pick, rank, set_keys, without


@dataclass
class BagPosterior(Posterior):
    table: SetTable
    """Distinct sets, apart from padding. Any other set is impossible."""

    def __post_init__(self) -> None:
        self.n_rows, self.n_labels = len(self.table.scores), self.table.sets.shape[-1]

    def score(self, sets: Sets) -> Floats:
        if sets is self.table.sets and len(sets) == 1:
            return self.table.scores.copy()
        if len(self.table.sets) < self.n_rows:
            return self._look_up(set_keys(sets))
        matches = set_keys(sets)[:, :, None] == set_keys(self.table.sets)[:, None]
        scores: Floats = np.where(matches, self.table.scores[:, None], -np.inf).max(axis=-1)
        return scores

    def best(self, k: int) -> Ranking:
        return rank(self.table, k)

    def sample(self, count: int, seed: int) -> SetTable:
        return self.table

    def given(self, known: Signs) -> "BagPosterior":
        return BagPosterior(without(self.table, contradicts(self.table.sets, known)))

    def take(self, rows: Ints) -> "BagPosterior":
        sets = self.table.sets if len(self.table.sets) == 1 else self.table.sets[rows]
        return BagPosterior(SetTable(sets, self.table.scores[rows]))

    def log_mass(self) -> Floats:
        return log_sum_exp(self.table.scores)

    def log_mass_where(self, labels: Ints, cases: Bools) -> Floats:
        is_case = np.isin(set_keys(self.table.sets[..., labels]), set_keys(cases))
        return log_sum_exp(without(self.table, ~is_case).scores)

    def terms(self) -> list[Factorization | SetTable]:
        return [self.table]

    def empty_score(self) -> Floats:
        scores: Floats = np.where(any_along(self.table.sets), -np.inf, self.table.scores).max(
            axis=1
        )
        return scores

    def marginals(self) -> Floats:
        return table_marginals(self.table)

    def _look_up(self, keys: NDArray[np.uint64]) -> Floats:
        listed = set_keys(self.table.sets[0])
        order = listed.argsort()
        places = order[listed.searchsorted(keys, sorter=order) % len(order)]
        scores = self.table.scores[np.arange(self.n_rows)[:, None], places]
        return np.where(listed[places] == keys, scores, -np.inf)


def tally(samples: Sets) -> SetTable:
    """Each distinct set once, scored by the log of its count."""
    keys = set_keys(samples)
    order, places = keys.argsort(axis=1), np.arange(keys.shape[1])
    keys = np.take_along_axis(keys, order, axis=1)
    is_last = np.ones(keys.shape, bool)
    is_last[:, :-1] = keys[:, 1:] != keys[:, :-1]
    firsts = np.maximum.accumulate(np.roll(is_last, 1, axis=1) * places, axis=1)
    return SetTable(pick(samples, order), np.where(is_last, np.log(places - firsts + 1), -np.inf))


def shares(table: SetTable) -> Floats:
    """Each entry's part of its row's total weight."""
    return np.exp(table.scores - log_sum_exp(table.scores)[:, None])


def table_marginals(table: SetTable) -> Floats:
    return (shares(table)[:, None] @ table.sets.astype(np.float64))[:, 0]
