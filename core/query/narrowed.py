"""Rules over very many labels: each row is searched and sampled among its likeliest ones alone."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints, any_along
from core.errors import ImpossibleQueryError
from core.posterior.base import Narrowable, Ranking, Sets, SetTable
from core.posterior.sets import join, rank_candidates, without
from core.query.ruled import RuledPosterior


class _Row(NamedTuple):
    labels: Ints
    posterior: RuledPosterior
    """Over those labels, with all others off."""


@dataclass
class NarrowedPosterior(RuledPosterior):
    posterior: Narrowable

    def sample(self, count: int, seed: int) -> SetTable:
        """Guided samples of the sets within the shortlist, and plain ones of those beyond it."""
        sets, scores = zip(*(row.posterior.sample(count, seed) for row in self._rows), strict=True)
        plain = self._allowed(self.posterior.sample(count, seed))
        beyond = without(plain, ~any_along(plain.sets & ~self._inside[:, None]))
        return join([SetTable(self._widened(sets), np.vstack(scores)), beyond])

    def _search(self, k: int, found: Sets, bound: Annotated[Floats, "rows"]) -> Ranking:
        sets, _, within = zip(*(row.posterior.best(k) for row in self._rows), strict=True)
        marginals, mass = self.posterior.marginals(), self.posterior.log_mass()
        # No set is likelier than any of its labels.
        with np.errstate(divide="ignore"):
            beyond = mass + np.log((marginals * ~self._inside).max(axis=1))
        bound = np.minimum(bound, np.maximum(np.concatenate(within), beyond))
        return rank_candidates(self, np.hstack([found, self._widened(sets)]), k, bound)

    @cached_property
    def _inside(self) -> Annotated[Bools, "rows labels"]:
        """The shortlist, an allowed set if there is one, and all that their labels imply."""
        shortlist = self.posterior.shortlist()
        known = np.zeros(shortlist.shape, np.int8) if self.known is None else self.known
        witnesses = known > 0
        for row in range(self.n_rows):
            with suppress(ImpossibleQueryError):
                witnesses[row] = self.rules.witnesses(known[row, None])[0]
        inside: Bools = self.rules.closure(shortlist | witnesses)
        return inside

    @cached_property
    def _rows(self) -> list[_Row]:
        rows = []
        for row, labels in enumerate(map(np.flatnonzero, self._inside)):
            known = None if self.known is None else self.known[row, labels][None]
            narrow = self.posterior.among(row, labels)
            rows.append(_Row(labels, RuledPosterior(narrow, self.rules.among(labels), known)))
        return rows

    def _widened(self, narrow: tuple[Sets, ...]) -> Sets:
        sets = np.zeros((self.n_rows, narrow[0].shape[1], self.n_labels), bool)
        for wide, own, row in zip(sets, narrow, self._rows, strict=True):
            wide[:, row.labels] = own[0]
        return sets
