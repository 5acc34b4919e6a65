"""Deciding a factorization's variables in turn, while steering clear of sets that break a rule.

Sampling and then rejecting would leave nothing of a deep hierarchy, where some child nearly always
comes without its parent. Here a label is only offered the values that the rules still allow.
"""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints, any_along, blocks, log_sigmoid, log_sum_exp, to_signs
from core.posterior.base import Factorization, Ranking, SetTable, forcing, logistic_noise
from core.posterior.search import Completions, best_assignments
from core.posterior.sets import join
from core.query.rules import Rules

_SEARCH_BUDGET = 256
_WALK_ELEMENTS = 1 << 20
_PILOT_SAMPLES, _PILOT_SEED = 32, 0
_IMPOSSIBLE = -1e9  # finite, so that the difference of two is a number


class _Paths(NamedTuple):
    values: Annotated[Bools, "positions items"]
    odds: Annotated[Floats, "positions items"]
    """Each variable's log-odds under the model, given those before it."""
    guided_odds: Annotated[Floats, "positions items"]
    """The log-odds by which it was decided: infinite where the rules left no choice."""


class GuidedWalk:
    def __init__(self, term: Factorization, rules: Rules) -> None:
        self._term, self._rules = term, rules
        self._n_positions, self._n_rows = term.logits.shape
        known = np.zeros((self._n_rows, rules.n_labels)) if term.known is None else term.known
        known = known[:, : rules.n_labels]
        self._on, self._off = rules.closure(known > 0), rules.excluded_by(known < 0)
        self._offset = np.where(any_along(self._on & self._off), -np.inf, term.offset)
        # The other labels are always free.
        self._is_ruled = np.full(
            rules.n_labels, rules.max_labels is not None or term.known is not None
        )
        self._is_ruled[rules.touched] = True
        self._label_positions = term.order.argsort()[: rules.n_labels]

    def sample(self, count: int, seed: int) -> SetTable:
        """Importance sampling: a set y drawn with probability q(y) weighs p(y) / (count q(y))."""
        noise = logistic_noise(self._n_positions, count, seed)
        parts = blocks(count, self._n_positions * self._n_rows, _WALK_ELEMENTS)
        sets, weights = join([self._draw(noise[:, part]) for part in parts])
        return SetTable(sets, weights - np.log(count))

    def best(self, k: int) -> Ranking:
        """With hidden variables a set may repeat, and its scores are parts of its whole score."""
        found = best_assignments(self._complete, self._n_rows, self._n_positions, k, _SEARCH_BUDGET)
        hidden = self._n_positions - self._rules.n_labels
        sets = found.sets[..., self._label_positions]
        return Ranking(sets, found.scores, found.bound + hidden * np.log(2))

    def _draw(self, noise: Annotated[Floats, "positions sets"]) -> SetTable:
        count = noise.shape[1]
        rows = np.arange(self._n_rows).repeat(count)
        paths = self._walk(rows, np.tile(noise, self._n_rows), self._outlook)
        steered = any_along(paths.odds != paths.guided_odds)
        signs = to_signs(paths.values[steered])
        ratios = log_sigmoid(paths.odds[steered] * signs)
        ratios -= log_sigmoid(paths.guided_odds[steered] * signs)
        weights = self._offset[rows] + ratios.sum(axis=0)
        sets = paths.values[self._label_positions].T
        weights[~self._rules.allows(sets)] = -np.inf
        return SetTable(sets.reshape(self._n_rows, count, -1), weights.reshape(self._n_rows, count))

    def _complete(self, rows: Ints, prefixes: Floats | None) -> Completions:
        noise = np.zeros((self._n_positions, len(rows))) if prefixes is None else -prefixes
        values, odds, guided_odds = self._walk(rows, noise, self._outlook)
        signs = to_signs(values)
        reached = np.vstack([self._offset[rows], log_sigmoid(odds * signs)]).cumsum(axis=0)
        allowed = self._rules.allows(values[self._label_positions].T)
        # No completion is likelier than its prefix.
        bounds = np.where(np.isinf(guided_odds), -np.inf, reached[:-1] + log_sigmoid(-odds * signs))
        promises = log_sigmoid(guided_odds * signs).sum(axis=0) - np.abs(guided_odds)
        return Completions(values, np.where(allowed, reached[-1], -np.inf), bounds, promises)

    def _walk(
        self, rows: Ints, noise: Annotated[Floats, "positions items"], outlook: Floats | None
    ) -> _Paths:
        """A variable is turned on when its guided log-odds exceed its noise."""
        choices = _Choices(self._rules, self._on[rows].T, self._off[rows].T)
        values, odds, guided_odds = np.zeros((3, *noise.shape))
        counts = np.zeros(len(rows), np.intp)
        for position, variable in enumerate(self._term.order.tolist()):
            pull = self._term.pull(position, values, rows)
            guided = odds[position] = self._term.logits[position, rows] + pull
            is_label = variable < self._rules.n_labels
            is_ruled = is_label and self._is_ruled[variable]
            if is_label and outlook is not None:
                ahead, last = outlook[position], outlook.shape[2] - 1
                if_on, if_off = np.minimum(counts + 1, last), np.minimum(counts, last)
                guided = guided + ahead[rows, if_on] - ahead[rows, if_off]
            guided_odds[position] = choices.restrict(variable, guided) if is_ruled else guided
            values[position] = is_on = guided_odds[position] > noise[position]
            if is_ruled:
                choices.decide(variable, is_on)
            if is_label:
                counts += is_on
        return _Paths(values > 0, odds, guided_odds)

    @cached_property
    def _outlook(self) -> Annotated[Floats, "positions rows counts"] | None:
        """The log-chance h[t, c] that a set's size ends in range, if c labels are on after step t.

        Without it the first labels would use up `max_labels`, and the last would have to make up
        `min_labels`. Later labels are taken as independent, at their rates p in a pilot sample:
        h[t - 1, c] = p[t] h[t, c + 1] + (1 - p[t]) h[t, c]. The last count stands for all higher.
        """
        least, most, n_labels = self._rules.min_labels, self._rules.most, self._rules.n_labels
        if not least and most == n_labels:
            return None
        rows = np.arange(self._n_rows).repeat(_PILOT_SAMPLES)
        noise = logistic_noise(self._n_positions, _PILOT_SAMPLES, _PILOT_SEED)
        odds = self._walk(rows, np.tile(noise, self._n_rows), None).odds
        odds = odds.reshape(self._n_positions, self._n_rows, _PILOT_SAMPLES)
        forced = np.full((self._n_positions, self._n_rows), -np.inf)  # hidden ones do not count
        forced[self._label_positions] = forcing(self._on.astype(np.int8) - self._off).T
        odds = np.where(forced[..., None] == 0, odds, forced[..., None])
        log_on, log_off = log_sum_exp(log_sigmoid(np.array([odds, -odds]))) - np.log(_PILOT_SAMPLES)

        counts = np.arange(most + 2 if most < n_labels else least + 1)
        higher = np.minimum(counts + 1, counts[-1])
        outlook = np.empty((self._n_positions, self._n_rows, len(counts)))
        outlook[-1] = np.where((least <= counts) & (counts <= most), 0, _IMPOSSIBLE)
        for t in range(self._n_positions - 1, 0, -1):
            if_on, if_off = log_on[t, :, None] + outlook[t][:, higher], log_off[t, :, None]
            outlook[t - 1] = np.logaddexp(if_on, if_off + outlook[t])
        return outlook


class _Choices:
    """What the decisions so far have fixed, for many sets at once.

    Turning a label on fixes all that it implies, so implications and exclusive groups never
    lead to a dead end. Only `min_labels` can.
    """

    def __init__(self, rules: Rules, on: Annotated[Bools, "labels items"], off: Bools) -> None:
        self._rules, self._on, self._off = rules, on.copy(order="C"), off.copy(order="C")
        self._sizes = on.sum(axis=0)
        self._taken = np.zeros((len(rules.exclusive), on.shape[1]), bool)
        for number, group in enumerate(rules.exclusive):
            self._taken[number] = on[list(group)].any(axis=0)

    def restrict(self, label: int, odds: Annotated[Floats, "items"]) -> Floats:
        needed = self._rules.consequences[label]
        barred = self._off[needed].any(axis=0)
        if self._rules.max_labels is not None:
            barred |= self._sizes + (~self._on[needed]).sum(axis=0) > self._rules.max_labels
        members, groups = self._groups_of(needed)
        if groups:
            barred |= (self._taken[groups] & ~self._on[members]).any(axis=0)
            barred |= len(set(groups)) < len(groups)
        return np.where(self._on[label], np.inf, np.where(barred, -np.inf, odds))

    def decide(self, label: int, is_on: Annotated[Bools, "items"]) -> None:
        needed = self._rules.consequences[label]
        if self._rules.max_labels is not None:
            self._sizes += is_on * (~self._on[needed]).sum(axis=0)
        self._on[needed] |= is_on
        self._off[label] = ~is_on
        if groups := self._groups_of(needed)[1]:
            self._taken[groups] |= is_on

    def _groups_of(self, labels: list[int]) -> tuple[list[int], list[int]]:
        """Each membership of these labels in an exclusive group: the labels, and the groups."""
        memberships = self._rules.memberships
        members = [label for label in labels for _ in memberships[label]]
        return members, [group for label in labels for group in memberships[label]]
