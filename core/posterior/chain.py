"""A chain: each label's log-odds is a term from the row plus weights on the labels before it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Self

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs, blocks, log_sigmoid, log_sum_exp, to_signs
from core.posterior.base import (
    Factorization,
    Posterior,
    Ranking,
    Sets,
    SetTable,
    contradicts,
    forcing,
    logistic_noise,
    merge_known,
)
from core.posterior.depth_first import best_of_one
from core.posterior.search import Completions, best_assignments

_CACHED_ELEMENTS = 1 << 15
_SHORT_CHAIN, _STRETCH = 32, 16
_SMALL_WALK = 1 << 15
_WALK_ELEMENTS = 1 << 19

Rows = Ints | slice
"""The rows that some items belong to. Each has equally many, one after another."""


@dataclass
class ChainPosterior(Posterior):
    """Arrays are laid out by position in the chain; sets come and go in label order."""

    order: Annotated[Ints, "positions"]
    logits: Annotated[Floats, "positions rows"]
    coupling: Annotated[Floats, "positions positions"]
    """Strictly lower triangular."""
    guess_samples: int | None = None
    """Answer with the best of the greedy set and this many samples; None to search."""
    seed: int = 0
    known: Annotated[Signs, "rows labels"] | None = None

    def __post_init__(self) -> None:
        self.n_labels, self.n_rows = self.logits.shape

    def score(self, sets: Sets) -> Floats:
        values = np.ascontiguousarray(sets[..., self.order].transpose(2, 0, 1))
        scores = self._log_product(values)
        if self.known is not None:
            scores[contradicts(sets, self.known)] = -np.inf
        return scores

    def best(self, k: int) -> Ranking:
        is_small = k == self.n_rows == 1 and self.n_labels <= _SHORT_CHAIN and self.known is None
        if is_small and (found := self._best_of_one()):
            return found
        ranking = best_assignments(self._complete, self.n_rows, self.n_labels, k)
        return Ranking(ranking.sets[..., self._positions], ranking.scores, ranking.bound)

    def sample(self, count: int, seed: int) -> SetTable:
        values = self._draw(logistic_noise(self.n_labels, count, seed))
        log_weights = np.full((self.n_rows, count), -np.log(count))
        if self.known is not None:
            # Forced labels were not drawn, so their likelihood is the sample's weight.
            log_weights += self._log_product(values, self._forcing != 0)
        return SetTable(self._in_label_order(values), log_weights)

    def guesses(self) -> SetTable | None:
        if self.guess_samples is None:
            return None
        values = self._draw(_greedy_then_noisy(self.n_labels, self.guess_samples, self.seed))
        return SetTable(self._in_label_order(values), self._log_product(values))

    def given(self, known: Signs) -> Self:
        return replace(self, known=merge_known(self.known, known))

    def take(self, rows: Ints) -> Self:
        known = None if self.known is None else self.known[rows]
        return replace(self, logits=self.logits[:, rows], known=known)

    def log_mass(self) -> Floats | None:
        return np.zeros(self.n_rows) if self.known is None else None

    def log_mass_where(self, labels: Ints, cases: Bools) -> Floats | None:
        """In closed form only where the chain starts with those labels."""
        first = slice(len(labels))
        if self.known is not None or (np.sort(self.order[first]) != labels).any():
            return None
        order = labels.searchsorted(self.order[first])
        start = ChainPosterior(order, self.logits[first], self.coupling[first, first])
        return log_sum_exp(start.score(cases[None]))

    def terms(self) -> list[Factorization | SetTable]:
        offset = np.zeros(self.n_rows)
        return [Factorization(self.order, self.logits, self._pull, offset, self.known)]

    def empty_score(self) -> Floats:
        if self.known is not None:
            return super().empty_score()
        scores: Floats = log_sigmoid(-self.logits).sum(axis=0)
        return scores

    @cached_property
    def _positions(self) -> Ints:
        return self.order.argsort()

    @cached_property
    def _forcing(self) -> Annotated[Floats, "positions rows"]:
        assert self.known is not None
        return forcing(self.known.T[self.order])

    def _best_of_one(self) -> Ranking | None:
        if (found := best_of_one(self.logits[:, 0].tolist(), self.coupling.T.tolist())) is None:
            return None
        sets = np.empty((1, 1, self.n_labels), bool)
        sets[0, 0, self.order] = found[0]
        return Ranking(sets, np.array([[found[1]]]), np.array([found[1]]))

    def _in_label_order(self, values: Annotated[Bools, "positions rows sets"]) -> Sets:
        return np.ascontiguousarray(values[self._positions].transpose(1, 2, 0))

    def _log_product(
        self, values: Annotated[Bools, "positions rows sets"], links: Bools | None = None
    ) -> Annotated[Floats, "rows sets"]:
        """The log-probability of the values under all links, or under each row's marked ones."""
        if values.shape[1] == 1 and links is None:
            quick = self._log_product_of_shared(values[:, 0].astype(np.float64))
            if quick is not None:
                return quick
        total = np.empty((self.n_rows, values.shape[2]))
        values = np.broadcast_to(values, (self.n_labels, *total.shape))
        for rows in blocks(self.n_rows, values[:, 0].size, _CACHED_ELEMENTS):
            on = values[:, rows].astype(np.float64)
            pulls = self._pulls(on.reshape(self.n_labels, -1), rows).reshape(on.shape)
            terms = log_sigmoid((self.logits[:, rows, None] + pulls) * (2 * on - 1))
            total[rows] = (terms if links is None else terms * links[:, rows, None]).sum(axis=0)
        return total

    def _log_product_of_shared(self, on: Annotated[Floats, "positions sets"]) -> Floats | None:
        """Odds are a row's factor times a set's, which spares nearly every exp and log.

        None where the products would overflow.
        """
        pulls = self.coupling @ on
        total: Floats = self.logits.T @ on + np.add.reduce(pulls * on)
        with np.errstate(over="ignore", invalid="ignore"):
            of_rows, of_sets = np.exp(self.logits)[..., None], np.exp(pulls)[:, None]
            for rows in blocks(self.n_rows, on.size, _CACHED_ELEMENTS):
                odds = of_rows[:, rows] * of_sets
                odds += 1
                total[rows] -= np.log(np.multiply.reduce(odds))
        return total if np.isfinite(total).all() else None

    def _draw(self, noise: Annotated[Floats, "positions sets"]) -> Bools:
        logits = self.logits if self.known is None else self.logits + self._forcing
        hurdles = noise[:, None] - logits[..., None]
        return self._walk(hurdles.reshape(self.n_labels, -1), slice(None)).reshape(hurdles.shape)

    def _pulls(self, values: Floats | Bools, rows: Rows) -> Annotated[Floats, "positions items"]:
        """What the labels before each position add to its log-odds."""
        return self.coupling @ values

    def _pull(self, position: int, values: Floats | Bools, rows: Rows) -> Floats:
        """The same for one position."""
        pull: Floats = self.coupling[position, :position].dot(values[:position])
        return pull

    def _walk(self, hurdles: Annotated[Floats, "positions items"], rows: Rows) -> Bools:
        """Turn each label on in turn if the pull of those before it clears its hurdle."""
        if hurdles.size * self.n_labels <= _SMALL_WALK:
            return self._settle(hurdles)
        values = np.empty(hurdles.shape, bool)
        for block in blocks(hurdles.shape[1], self.n_labels, _WALK_ELEMENTS):
            decided = np.empty_like(hurdles[:, block], order="C")
            # The pulls from before a stretch are one matrix product, which is far quicker.
            for start in range(0, self.n_labels, _STRETCH):
                stretch = slice(start, start + _STRETCH)
                left = hurdles[stretch, block] - self.coupling[stretch, :start] @ decided[:start]
                for position, hurdle in enumerate(left, start):
                    pull = self.coupling[position, start:position].dot(decided[start:position])
                    np.greater(pull, hurdle, out=decided[position])
            values[:, block] = decided
        return values

    def _settle(self, hurdles: Annotated[Floats, "positions items"]) -> Bools:
        """The same walk in fewer calls: redecide all labels at once until nothing changes.

        Each pass fixes at least one more position, and a few passes are usually enough.
        """
        values = hurdles < 0
        for _ in range(self.n_labels):
            previous, values = values, self.coupling.dot(values) > hurdles
            if values.tobytes() == previous.tobytes():
                break
        return values

    def _complete(self, rows: Ints, prefixes: Floats | None) -> Completions:
        logits = self.logits.take(rows, axis=1)
        hurdles = -logits if prefixes is None else -(logits + prefixes)
        if self.known is not None:
            hurdles -= self._forcing[:, rows]
        values = self._walk(hurdles, rows)
        margins = (logits + self._pulls(values, rows)) * to_signs(values)
        prefix_scores = log_sigmoid(margins).cumsum(axis=0)
        if self.known is not None:
            margins[self._forcing[:, rows] != 0] = np.inf
        # Flipping a label costs its margin, and no completion is likelier than its prefix.
        scores = prefix_scores[-1]
        return Completions(values, scores, prefix_scores - margins, scores - margins)


@lru_cache(maxsize=64)
def _greedy_then_noisy(n_labels: int, count: int, seed: int) -> Floats:
    return np.hstack([np.zeros((n_labels, 1)), logistic_noise(n_labels, count, seed)])
