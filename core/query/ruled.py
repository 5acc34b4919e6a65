"""A posterior with the sets that break a rule struck out."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import Annotated

import numpy as np
import scipy

from core.arrays import Bools, Floats, Ints, Signs, log_sum_exp
from core.errors import ImpossibleQueryError
from core.posterior.bag import table_marginals
from core.posterior.base import Factorization, Posterior, Ranking, Sets, SetTable, merge_known
from core.posterior.chain import ChainPosterior
from core.posterior.sets import join, rank, rank_candidates, without
from core.query.guided import GuidedWalk
from core.query.rules import Rules

_MOST_LISTED, _MOST_LISTED_CELLS = 1 << 10, 1 << 19
_EXTRA_CANDIDATES = 8
_FEWEST_SAMPLES = 16
_STAND_IN_SETS = 64


@dataclass
class RuledPosterior(Posterior):
    """Allowed sets keep their scores. Sums over them are sampled."""

    posterior: Posterior
    rules: Rules
    known: Annotated[Signs, "rows labels"] | None
    """What `posterior` was given."""

    def __post_init__(self) -> None:
        self.n_rows, self.n_labels = self.posterior.n_rows, self.posterior.n_labels

    def score(self, sets: Sets) -> Floats:
        return self._allowed(SetTable(sets, self.posterior.score(sets))).scores

    def best(self, k: int) -> Ranking:
        """The posterior's own search is quicker and has tighter bounds, so it is tried first."""
        sets, scores, bound = self.posterior.best(2 * k - 1)
        ranking = rank(self._allowed(SetTable(sets, scores)), k, bound)
        is_short = (ranking.scores[:, -1] == -np.inf) & (bound > -np.inf)
        if len(rows := np.flatnonzero(is_short)):
            ruled = self if len(rows) == self.n_rows else self.take(rows)
            ranking.overwrite(rows, ruled._search(k, sets[rows], bound[rows]))
        return ranking

    def sample(self, count: int, seed: int) -> SetTable:
        each = max(_FEWEST_SAMPLES, count // max(len(self._walks), 1))
        drawn = [walk.sample(each, seed + i) for i, walk in enumerate(self._walks)]
        return join([*drawn, *self._tables])

    def guesses(self) -> SetTable | None:
        guesses = self.posterior.guesses()
        return None if guesses is None else self._allowed(guesses)

    def given(self, known: Signs) -> "RuledPosterior":
        merged = merge_known(self.known, known)
        return replace(self, posterior=self.posterior.given(known), known=merged)

    def take(self, rows: Ints) -> "RuledPosterior":
        known = None if self.known is None else self.known[rows]
        return replace(self, posterior=self.posterior.take(rows), known=known)

    def log_mass(self) -> None:
        return None

    def terms(self) -> list[Factorization | SetTable]:
        raise NotImplementedError("Rules are applied once, to a model's own posterior.")

    @cached_property
    def _terms(self) -> list[Factorization | SetTable]:
        return self.posterior.terms()

    @cached_property
    def _walks(self) -> list[GuidedWalk]:
        return [GuidedWalk(t, self.rules) for t in self._terms if isinstance(t, Factorization)]

    @cached_property
    def _tables(self) -> list[SetTable]:
        return [self._allowed(term) for term in self._terms if isinstance(term, SetTable)]

    def _allowed(self, table: SetTable) -> SetTable:
        return without(table, ~self.rules.allows(table.sets))

    def _search(self, k: int, found: Sets, bound: Annotated[Floats, "rows"]) -> Ranking:
        """Add each term's best allowed sets to those found. No set but those beats `bound`."""
        depth = k + _EXTRA_CANDIDATES
        rankings = [walk.best(depth) for walk in self._walks]
        rankings += [rank(table, depth) for table in self._tables]
        # A set that no term lists scores at most the sum of their bounds.
        bound = np.minimum(bound, log_sum_exp(np.array([r.bound for r in rankings]), axis=0))
        candidates = np.concatenate([found, *(ranking.sets for ranking in rankings)], axis=1)
        ranking = rank_candidates(self, candidates, k, bound)
        known = np.zeros(found.shape[::2], np.int8) if self.known is None else self.known
        # Where every walk met a dead end, any allowed set will do, if there is one.
        for row in np.flatnonzero(ranking.scores[:, 0] == -np.inf)[:, None]:
            with suppress(ImpossibleQueryError):
                sets = self.rules.witnesses(known[row])[:, None]
                ranking.overwrite(row, rank_candidates(self.take(row), sets, k, bound[row]))
        return ranking


@lru_cache(maxsize=16)
def allowed_sets(rules: Rules) -> Annotated[Bools, "1 sets labels"] | None:
    """Every allowed set, if they are few enough to sum over. While listed, sets are bit masks."""
    most_sets = min(_MOST_LISTED, _MOST_LISTED_CELLS // rules.n_labels)
    if rules.n_labels >= most_sets:
        return None
    groups = [sum(1 << label for label in group) for group in rules.exclusive]
    found = {0}
    for implied in rules.consequences:
        needed = sum(1 << label for label in implied)
        others = (groups[g] ^ (1 << label) for label in implied for g in rules.memberships[label])
        rivals = reduce(or_, others, 0)
        grown = {mask | needed for mask in found if not (mask | needed) & rivals}
        found |= {mask for mask in grown if mask.bit_count() <= rules.most}
        if len(found) > most_sets:
            return None
    masks = sorted(mask for mask in found if mask.bit_count() >= rules.min_labels)
    return np.array([[[mask >> n & 1 for n in range(rules.n_labels)] for mask in masks]], bool)


@lru_cache(maxsize=16)
def allowed_cases(rules: Rules) -> Annotated[Bools, "cases touched"] | None:
    """Every allowed assignment of the labels that the rules touch, if they are few enough."""
    if rules.bounds_size or rules.is_simple:
        return None
    sets = allowed_sets(replace(rules.among(rules.touched), min_labels=0, max_labels=None))
    return None if sets is None else sets[0]


def allowed_samples(samples: SetTable, rules: Rules, known: Signs | None) -> SetTable:
    """The samples that obey the rules, of a posterior that is known only through samples.

    A row with none gets the best allowed sets of independent labels at the samples' rates.
    """
    kept = without(samples, ~rules.allows(samples.sets))
    is_empty = kept.scores.max(axis=1) == -np.inf
    if not is_empty.any():
        return kept
    count, n_labels = np.exp(log_sum_exp(samples.scores))[:, None], rules.n_labels
    logits = scipy.special.logit((table_marginals(samples) * count + 0.5) / (count + 1)).T
    independent = ChainPosterior(
        np.arange(n_labels), logits, np.zeros((n_labels, n_labels)), known=known
    )
    sets, scores, _ = RuledPosterior(independent, rules, known).best(_STAND_IN_SETS)
    return join([kept, without(SetTable(sets, scores), ~is_empty[:, None])])
