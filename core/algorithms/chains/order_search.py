"""M2CC's search (Read et al., 2013): swap two labels, and keep the swap if the payoff rises."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from core.algorithms.chains.learners import LinkInputs, LinkLearner, Parents
from core.arrays import Floats, Floats32, Ints, log_sum_exp
from core.monitor import Monitor
from core.state import Stored, flatten, restore

# A smaller rise could be the solver's tolerance, not the order's merit.
_LEAST_RISE = 1e-6
ROUND_CELLS = 1 << 23
_LONGEST_ROUND = 25
BATCH_LINKS = 16


@dataclass(frozen=True)
class OrderSearch(Stored, kind="order_search"):
    """All that is needed to go on: the swaps themselves follow from the seed."""

    order: Annotated[Ints, "labels"]
    weights: Annotated[Floats32, "inputs labels"]
    trace: Annotated[Floats, "steps"]
    restart: int = 0
    best_before: "OrderSearch | None" = None
    """Of the restarts that the same run has finished."""

    @property
    def proposals_done(self) -> int:
        return len(self.trace) - 1


def predecessors(order: Ints) -> Parents:
    positions = order.argsort()
    return positions < positions[:, None]


def best_search(searches: Iterable[OrderSearch]) -> OrderSearch:
    """Ties go to the earliest restart."""
    return max(searches, key=lambda search: (search.trace[-1], -search.restart))


def search_order(
    learner: LinkLearner,
    validation: LinkInputs,
    proposals: int,
    seed: int,
    restarts: range,
    monitor: Monitor,
) -> OrderSearch:
    """The best of independent searches. The payoff is ln(mean P(y|x)) on the validation rows."""
    resumed = best = None
    if (checkpoint := monitor.load()) is not None:
        examples = learner.examples
        resumed = restore(OrderSearch, checkpoint, examples.n_features, examples.n_labels)
        best = resumed.best_before
    for restart in range(resumed.restart if resumed else restarts.start, restarts.stop):
        earlier = restarts.index(restart) * proposals
        for search in _climb(learner, validation, proposals, seed, restart, resumed):
            monitor.save(flatten(replace(search, best_before=best)))
            monitor.progress(earlier + search.proposals_done, len(restarts) * proposals)
        resumed, best = None, best_search([search, best or search])
    assert best is not None
    return replace(best, best_before=None)


def _climb(
    learner: LinkLearner,
    validation: LinkInputs,
    proposals: int,
    seed: int,
    restart: int,
    search: OrderSearch | None,
) -> Iterator[OrderSearch]:
    """One restart's state at its outset, or where it is resumed, and after each round."""
    n_labels = learner.examples.n_labels
    random = np.random.default_rng([seed, restart] if restart else seed)
    first_order = random.permutation(n_labels)
    if search is None:
        weights = learner.fit_all(predecessors(first_order))
        terms = validation.log_likelihoods(np.arange(n_labels), weights)
        payoff = _payoff(terms.sum(axis=0), validation.row_weights)
        search = OrderSearch(first_order, weights, np.array([payoff]), restart)
    yield search
    if n_labels == 1:
        return

    first, offset = random.integers((0, 1), n_labels, (proposals, 2)).T
    swaps = np.sort([first, (first + offset) % n_labels], axis=0).T
    cells = max(validation.design.matrix.shape) * n_labels
    round_size = min(max(ROUND_CELLS // cells, 1), _LONGEST_ROUND)
    while (done := search.proposals_done) < proposals:
        search = _Round(learner, validation, search).run(swaps[done : done + round_size])
        yield search


class _Link(NamedTuple):
    weights: Annotated[Floats32, "inputs"]
    log_likelihoods: Annotated[Floats, "rows"]


_Key = tuple[int, frozenset[int]]
"""A link is identified by its label and the set of labels before it."""


class _Round:
    """The proposals between two checkpoints, which share the links that they fit.

    Nothing else outlives a round, so a resumed search repeats an uninterrupted one exactly.
    """

    def __init__(self, learner: LinkLearner, validation: LinkInputs, search: OrderSearch) -> None:
        self._learner, self._judged, self._start = learner, validation, search
        self._order: list[int] = search.order.tolist()
        self._weights = search.weights.copy()
        self._terms = validation.log_likelihoods(np.arange(len(self._order)), search.weights)
        self._links: dict[_Key, _Link] = {}

    def run(self, swaps: Annotated[Ints, "swaps 2"]) -> OrderSearch:
        best, trace = self._start.trace[-1], []
        total, pending = self._terms.sum(axis=0), swaps.tolist()
        for index, swap in enumerate(pending):
            order, changed = self._swapped(*swap)
            if not self._links.keys() >= set(changed):
                self._fit_ahead(pending[index:])
            links = {key[0]: self._links[key] for key in changed}
            proposed = total.copy()
            for label, link in links.items():
                proposed += link.log_likelihoods - self._terms[label]
            if (payoff := _payoff(proposed, self._judged.row_weights)) > best + _LEAST_RISE:
                self._order, best, total = order, payoff, proposed
                for label, link in links.items():
                    self._weights[:, label], self._terms[label] = link
            trace.append(best)
        whole = np.append(self._start.trace, trace)
        return OrderSearch(np.array(self._order), self._weights, whole, self._start.restart)

    def _swapped(self, low: int, high: int) -> tuple[list[int], list[_Key]]:
        """The new order, and the links that it changes: only those between the two places."""
        order = self._order.copy()
        order[low], order[high] = order[high], order[low]
        return order, [(order[place], frozenset(order[:place])) for place in range(low, high + 1)]

    def _fit_ahead(self, swaps: list[list[int]]) -> None:
        """Most swaps fail, and a wide batch costs less per link, so later ones come along."""
        wanted: dict[_Key, None] = {}
        for swap in swaps:
            wanted |= {key: None for key in self._swapped(*swap)[1] if key not in self._links}
            if len(wanted) >= BATCH_LINKS:
                break
        targets = np.array([label for label, _ in wanted])
        parents = np.zeros((len(wanted), len(self._order)), bool)
        for row, (_, before) in zip(parents, wanted, strict=True):
            row[list(before)] = True
        weights = self._learner.fit(targets, parents, self._weights[:, targets], roughly=True)
        fitted = map(_Link, weights.T, self._judged.log_likelihoods(targets, weights))
        self._links.update(zip(wanted, fitted, strict=True))


def _payoff(log_probabilities: Annotated[Floats, "rows"], weights: Floats | None) -> float:
    if weights is not None:
        log_probabilities = log_probabilities + np.log(weights / weights.mean())
    return float(log_sum_exp(log_probabilities) - np.log(len(log_probabilities)))
