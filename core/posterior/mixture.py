"""A weighted sum of posteriors: an ensemble, a mixture of trees, or the branches of an OR node."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs, log_sum_exp
from core.posterior.base import Factorization, Posterior, Ranking, Sets, SetTable
from core.posterior.sets import first_occurrences, join, mass_left, rank, rank_candidates, without

_EXTRA_CANDIDATES = 3
_FEWEST_SAMPLES = 16


@dataclass
class MixturePosterior(Posterior):
    components: Sequence[Posterior]
    log_weights: Annotated[Floats, "components rows"]
    disjoint: bool = False
    """No set is possible in two components, so their rankings merge exactly."""

    def __post_init__(self) -> None:
        self.n_rows, self.n_labels = self.components[0].n_rows, self.components[0].n_labels

    def score(self, sets: Sets) -> Floats:
        scores = np.array([component.score(sets) for component in self.components])
        return log_sum_exp(scores + self.log_weights[..., None], axis=0)

    def best(self, k: int) -> Ranking:
        depth = k if self.disjoint else k + _EXTRA_CANDIDATES
        rankings = [component.best(depth) for component in self.components]
        bounds = np.stack([ranking.bound for ranking in rankings]) + self.log_weights
        found = self._weighted([SetTable(ranking.sets, ranking.scores) for ranking in rankings])
        if self.disjoint:
            return rank(found, k, bounds.max(axis=0))
        # A set that no component lists scores at most the sum of their bounds.
        return rank_candidates(self, found.sets, k, log_sum_exp(bounds, axis=0))

    def sample(self, count: int, seed: int) -> SetTable:
        each = max(_FEWEST_SAMPLES, count // len(self.components))
        return self._weighted([c.sample(each, seed + i) for i, c in enumerate(self.components)])

    def given(self, known: Signs) -> "MixturePosterior":
        return replace(self, components=[component.given(known) for component in self.components])

    def take(self, rows: Ints) -> "MixturePosterior":
        components = [component.take(rows) for component in self.components]
        return replace(self, components=components, log_weights=self.log_weights[:, rows])

    def log_mass(self) -> Floats | None:
        return None if self._masses is None else log_sum_exp(self._masses, axis=0)

    def log_mass_where(self, labels: Ints, cases: Bools) -> Floats | None:
        masses = _stack([own.log_mass_where(labels, cases) for own in self.components])
        return None if masses is None else log_sum_exp(masses + self.log_weights, axis=0)

    def terms(self) -> list[Factorization | SetTable]:
        return [
            SetTable(term.sets, term.scores + weight[:, None])
            if isinstance(term, SetTable)
            else term._replace(offset=term.offset + weight)
            for component, weight in zip(self.components, self.log_weights, strict=True)
            for term in component.terms()
        ]

    def empty_score(self) -> Floats:
        scores = np.array([component.empty_score() for component in self.components])
        return log_sum_exp(scores + self.log_weights, axis=0)

    def marginals(self) -> Floats | None:
        masses, marginals = self._masses, _stack([c.marginals() for c in self.components])
        if masses is None or marginals is None:
            return None
        shares = np.exp(masses - log_sum_exp(masses, axis=0))
        mixed: Floats = (shares[..., None] * marginals).sum(axis=0)
        return mixed

    @cached_property
    def _masses(self) -> Annotated[Floats, "components rows"] | None:
        masses = _stack([component.log_mass() for component in self.components])
        return None if masses is None else masses + self.log_weights

    def _weighted(self, tables: list[SetTable]) -> SetTable:
        pairs = zip(tables, self.log_weights, strict=True)
        return join(
            [SetTable(table.sets, table.scores + weight[:, None]) for table, weight in pairs]
        )


class VotingPosterior(MixturePosterior):
    """A mixture that answers with the labels that at least half of its components guess."""

    def guesses(self) -> SetTable | None:
        tables = [table for c in self.components if (table := c.guesses()) is not None]
        if not tables:
            return None
        voted = np.mean([rank(table, 1).sets for table in tables], axis=0) >= 0.5
        return SetTable(voted, self.score(voted))


@dataclass
class ShortlistedPosterior(MixturePosterior):
    """A mixture whose best sets are usually on a list, and proven so by how little is left."""

    shortlist: Sets = field(kw_only=True)

    def best(self, k: int) -> Ranking:
        mass = self.log_mass()
        if mass is None:
            return super().best(k)
        listed = SetTable(self.shortlist, self.score(self.shortlist))
        ranking = rank(listed, k, mass_left(mass, listed))
        (rows,) = (~ranking.proven).nonzero()
        if len(rows):
            found = MixturePosterior.best(self.take(rows), k)
            both = join(
                [
                    SetTable(found.sets, found.scores),
                    SetTable(ranking.sets[rows], ranking.scores[rows]),
                ]
            )
            ranking.overwrite(rows, rank(without(both, ~first_occurrences(both)), k, found.bound))
        return ranking


def _stack(arrays: list[Floats | None]) -> Floats | None:
    present = [array for array in arrays if array is not None]
    return np.array(present) if len(present) == len(arrays) else None
