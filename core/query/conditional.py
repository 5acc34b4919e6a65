"""A posterior made into a proper distribution, given known labels and rules."""

from functools import cached_property, lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs, any_along, blocks, log_sum_exp
from core.posterior.bag import BagPosterior, table_marginals
from core.posterior.base import Narrowable, Posterior, Ranking, Sets, SetTable
from core.posterior.sets import completions, join, rank, set_keys, without
from core.query.narrowed import NarrowedPosterior
from core.query.ruled import RuledPosterior, allowed_cases, allowed_samples, allowed_sets
from core.query.rules import Rules

MOST_ENUMERATED = 10
"""With no more open labels than this, a sum without a closed form visits every set."""

_HEAD = 16
_SAMPLES_PER_HEAD_SET = 8
_FEWEST_GUIDED_SAMPLES, _ROUGH_SAMPLES = 512, 192
# A difference of two masses keeps too few digits once they are closer than this.
_RELATIVE_GAP, _ABSOLUTE_GAP = 1e-8, 1e-9


def table_size(n_labels: int) -> int:
    """How many samples stand in for the sets that are too many to visit."""
    return min(max((1 << 16) // n_labels, 128), 1 << MOST_ENUMERATED)


class Normaliser(NamedTuple):
    log_mass: Annotated[Floats, "rows"]
    estimated: Annotated[Bools, "rows"]


class Conditional:
    """Each quantity is computed in closed form if it has one, else by enumeration, else sampled."""

    def __init__(
        self,
        posterior: Posterior,
        known: Signs | None,
        allow_empty: bool,
        seed: int,
        top_k: int = 1,
        rules: Rules | None = None,
    ) -> None:
        self.posterior = self._unruled = posterior if known is None else posterior.given(known)
        self.known, self.rules = known, rules
        self.allow_empty = allow_empty and (rules is None or not rules.min_labels)
        self._seed, self._head = seed, max(_HEAD, top_k)
        self._n_samples = table_size(posterior.n_labels)
        self._frequencies = self.posterior.frequencies()
        self._listed: SetTable | None = None
        self._cases: Bools | None = None
        # The non-empty rule alone leaves the closed forms intact, less one set's share.
        if rules is not None and not rules.is_simple:
            self._obey(rules if allow_empty else rules.without_empty())
        n_open = posterior.n_labels if known is None else (known == 0).sum(axis=1).max()
        is_small = bool(n_open <= MOST_ENUMERATED) or self._listed is not None
        self.enumerable = is_small and self._frequencies is None

    def log_joint(self, chosen: SetTable) -> Annotated[Floats, "rows"]:
        """The model's own score for each row's first set, even for a barred empty set."""
        if self.posterior is self._unruled:
            return chosen.scores[:, 0]
        return self._unruled.score(chosen.sets[:, :1])[:, 0]

    def log_probability(self, sets: Annotated[Bools, "rows labels"]) -> Annotated[Floats, "rows"]:
        scored = SetTable(sets[:, None], self.posterior.score(sets[:, None]))
        return self.normalise(self.permitted(scored).scores)[:, 0]

    def permitted(self, table: SetTable) -> SetTable:
        return table if self.allow_empty else without(table, ~any_along(table.sets))

    def normalise(self, scores: Annotated[Floats, "rows sets"]) -> Floats:
        return np.minimum(scores - self.normaliser.log_mass[:, None], 0)

    def best(self, k: int) -> Ranking:
        ranking = self._search(k)
        if self._frequencies is not None:
            return ranking._replace(bound=np.full(self.posterior.n_rows, np.inf))
        if self.enumerable and not ranking.proven.all():
            rows = np.flatnonzero(~ranking.proven)
            ranking.overwrite(rows, rank(self._enumerate(rows), k))
        return ranking

    @cached_property
    def marginals(self) -> tuple[Annotated[Floats, "rows labels"], Annotated[Bools, "rows"]]:
        """Each label's probability, and the rows for which it is an estimate."""
        marginals, mass = self.posterior.marginals(), self._whole_mass
        if marginals is None or mass is None:
            marginals = table_marginals(self.table)
            estimated = np.full(len(marginals), not self.enumerable)
        else:
            with np.errstate(divide="ignore"):
                marginals = np.exp(np.log(marginals) + (mass - self.normaliser.log_mass)[:, None])
            estimated = self.normaliser.estimated
        if self.known is not None:
            marginals = np.where(self.known == 0, marginals, self.known > 0)
        return np.minimum(marginals, 1), estimated

    @cached_property
    def normaliser(self) -> Normaliser:
        mass, n_rows = self._whole_mass, self.posterior.n_rows
        if mass is None:
            return Normaliser(log_sum_exp(self.table.scores), np.full(n_rows, not self.enumerable))
        estimated = np.zeros(n_rows, bool) if self._frequencies is None else np.ones(n_rows, bool)
        if self.allow_empty:
            return Normaliser(mass, estimated)
        gap = (self.posterior if self._cases is None else self._unruled).empty_score() - mass
        widest = np.abs(mass) * -_RELATIVE_GAP - _ABSOLUTE_GAP
        remainder = mass + np.log(-np.expm1(np.minimum(gap, widest)))
        (rows,) = (gap > widest).nonzero()
        if len(rows):
            summed = self._mass_by_first_label(rows)
            estimated[rows] |= summed is None and not self.enumerable
            remainder[rows] = log_sum_exp(self.table.scores[rows]) if summed is None else summed
        return Normaliser(remainder, estimated)

    @cached_property
    def table(self) -> SetTable:
        """Sets to sum over: all of them, or the best with their scores and samples of the rest."""
        return self._table_of(self._n_samples)

    @cached_property
    def rough_table(self) -> SetTable:
        """For choosing a set: one that is chosen on noisy sums is nearly as good as the best."""
        if self.enumerable or isinstance(self.posterior, RuledPosterior):
            return self.table
        return self._table_of(min(self._n_samples, _ROUGH_SAMPLES))

    def _table_of(self, n_samples: int) -> SetTable:
        if self._frequencies is not None:
            return self.permitted(self._frequencies)
        if self._listed is not None:
            return self._listed
        if self.enumerable:
            return self._enumerate(np.arange(self.posterior.n_rows))
        head = self._search(self._head)
        tail = self.posterior.sample(n_samples, self._seed)
        listed = set_keys(tail.sets)[:, :, None] == set_keys(head.sets)[:, None]
        in_head = (listed & (head.scores > -np.inf)[:, None]).any(axis=-1)
        return join([SetTable(head.sets, head.scores), self.permitted(without(tail, in_head))])

    @cached_property
    def _whole_mass(self) -> Floats | None:
        """With the empty set's, unless the allowed sets are listed."""
        if self.rules is None or self._cases is None:
            return self.posterior.log_mass()
        return self._unruled.log_mass_where(self.rules.touched, self._cases)

    def _obey(self, rules: Rules) -> None:
        if self._frequencies is not None:
            self._frequencies = allowed_samples(self._frequencies, rules, self.known)
            self.posterior = BagPosterior(self._frequencies)
        elif (sets := allowed_sets(rules)) is not None:
            self._listed = SetTable(sets, self.posterior.score(sets))
            self.posterior = BagPosterior(self._listed)
        elif isinstance(self.posterior, Narrowable):
            self._cases = allowed_cases(rules)
            self.posterior = NarrowedPosterior(self.posterior, rules, self.known)
        else:
            self._cases = allowed_cases(rules)
            self.posterior = RuledPosterior(self.posterior, rules, self.known)
            # Guided samples have uneven weights, so more sets are summed exactly, and more drawn.
            self._head = max(self._head, self._n_samples // _SAMPLES_PER_HEAD_SET)
            self._n_samples = max(self._n_samples, _FEWEST_GUIDED_SAMPLES)

    def _search(self, k: int) -> Ranking:
        ranking = self.posterior.best(k)
        if self.allow_empty:
            return ranking
        is_empty = ~any_along(ranking.sets) & (ranking.scores > -np.inf)
        if np.count_nonzero(is_empty):
            rows = np.flatnonzero(is_empty.any(axis=1))
            deeper = self.posterior.take(rows).best(k + 1)
            kept = self.permitted(SetTable(deeper.sets, deeper.scores))
            ranking.overwrite(rows, rank(kept, k, deeper.bound))
        return ranking

    def _enumerate(self, rows: Ints) -> SetTable:
        posterior = self.posterior.take(rows)
        if self.known is None:
            sets, padding = _all_sets(posterior.n_labels)
        else:
            sets, padding = completions(self.known[rows])
        return self.permitted(without(SetTable(sets, posterior.score(sets)), padding))

    def _mass_by_first_label(self, rows: Ints) -> Floats | None:
        """The mass of the non-empty sets without a subtraction: each has one first label."""
        if self._frequencies is not None or isinstance(self.posterior, Narrowable):
            return None
        n_labels = self.posterior.n_labels
        firsts = np.eye(n_labels, dtype=np.int8) - np.tri(n_labels, k=-1, dtype=np.int8)
        sums = []
        for block in blocks(len(rows), n_labels**2):
            repeated = self.posterior.take(rows[block].repeat(n_labels))
            masses = repeated.given(np.tile(firsts, (len(rows[block]), 1))).log_mass()
            if masses is None:
                return None
            sums.append(log_sum_exp(masses.reshape(-1, n_labels)))
        return np.concatenate(sums)


@lru_cache(maxsize=MOST_ENUMERATED)
def _all_sets(n_labels: int) -> tuple[Sets, Bools]:
    return completions(np.zeros((1, n_labels), np.int8))
