"""A table over each row's few likeliest labels, times independent chances for all the others."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated

import numpy as np
from scipy.special import expit

from core.arrays import Bools, Floats, Ints, Signs, log_sigmoid, log_sum_exp
from core.posterior.base import (
    Factorization,
    Narrowable,
    Ranking,
    Sets,
    Table,
    contradicts,
    forcing,
    logistic_noise,
    merge_known,
)

_LIKELIEST_OF_TAIL = 24


@cache
def subsets(size: int) -> Annotated[Bools, "subsets places"]:
    """Subset number c holds the places of c's bits."""
    return (np.arange(1 << size)[:, None] >> np.arange(size)) & 1 > 0


@dataclass
class HeadTailPosterior(Narrowable):
    """score(y) = table[y's subset of the head] + the sum of y's logits. Every query is exact."""

    head: Annotated[Ints, "rows places"]
    table: Annotated[Floats, "rows subsets"]
    logits: Annotated[Floats, "rows labels"]
    """0 for the labels of the head."""
    known: Annotated[Signs, "rows labels"] | None = None

    def __post_init__(self) -> None:
        self.n_rows, self.n_labels = self.logits.shape
        self._rows, self._subsets = np.arange(self.n_rows)[:, None], subsets(self.head.shape[1])

    def score(self, sets: Sets) -> Floats:
        count = sets.shape[1]
        sets = np.broadcast_to(sets, (self.n_rows, count, self.n_labels))
        codes = np.take_along_axis(sets, self.head[:, None], -1) @ (
            1 << np.arange(self.head.shape[1])
        )
        items, labels = np.divmod(np.flatnonzero(sets), self.n_labels)
        of_tail = np.bincount(items, self.logits[items // max(count, 1), labels], codes.size)
        scores: Floats = self.table[self._rows, codes] + of_tail.reshape(codes.shape)
        if self.known is not None:
            scores[contradicts(sets, self.known)] = -np.inf
        return scores

    def best(self, k: int) -> Ranking:
        """From the head's best subsets, flip the least certain labels of the tail in turn."""
        rows, likeliest = self._rows, self._tail > 0
        padded = np.pad(self.table, ((0, 0), (0, k)), constant_values=-np.inf)
        codes = np.argsort(-padded, axis=1, kind="stable")[:, :k]
        scores = padded[rows, codes] + (self.logits * likeliest).sum(axis=1, keepdims=True)

        # The k best sets flip at most the k - 1 cheapest labels.
        costs, count = np.abs(self._tail), min(k, self.n_labels + 1) - 1
        cheapest = np.argpartition(costs, count - 1)[:, :count] if count else codes[:, :0]
        cheapest = cheapest[rows, costs[rows, cheapest].argsort(axis=1, kind="stable")]
        flips = np.zeros((self.n_rows, k, count), bool)
        for place, cost in enumerate(costs[rows, cheapest].T):
            if (scores[:, 0] - cost <= scores[:, -1]).all():
                break
            both = np.hstack([scores, scores - cost[:, None]])
            kept = np.argsort(-both, axis=1, kind="stable")[:, :k]
            scores, codes, flips = both[rows, kept], codes[rows, kept % k], flips[rows, kept % k]
            flips[..., place] = kept >= k

        sets = likeliest[:, None].repeat(k, axis=1)
        sets[rows[..., None], np.arange(k)[:, None], cheapest[:, None]] ^= flips
        return Ranking(
            self._with_head(sets, codes % len(self._subsets)), scores, scores[:, -1].copy()
        )

    def sample(self, count: int, seed: int) -> Table:
        noise = logistic_noise(count, self.n_labels + 1, seed)
        reached = self._head_chances.cumsum(axis=1)[:, None, :-1] < expit(noise[:, -1:])
        sets = self._with_head(self._tail[:, None] > noise[:, :-1], reached.sum(axis=-1))
        return Table(sets, np.repeat(self.log_mass()[:, None] - np.log(count), count, axis=1))

    def given(self, known: Signs) -> "HeadTailPosterior":
        merged = merge_known(self.known, known)
        struck = contradicts(self._subsets[None], known[self._rows, self.head])
        struck |= (merged * known < 0).any(axis=1, keepdims=True)
        return replace(self, table=np.where(struck, -np.inf, self.table), known=merged)

    def take(self, rows: Ints) -> "HeadTailPosterior":
        known = None if self.known is None else self.known[rows]
        return HeadTailPosterior(self.head[rows], self.table[rows], self.logits[rows], known)

    def log_mass(self) -> Floats:
        return self._mass

    def marginals(self) -> Floats:
        marginals = expit(self._tail)
        marginals[self._rows, self.head] = self._head_chances @ self._subsets
        return marginals

    def shortlist(self) -> Bools:
        """The head, the confirmed labels, and the likeliest of the others."""
        count = min(_LIKELIEST_OF_TAIL, self.n_labels)
        listed = self._tail > 0
        listed[self._rows, np.argpartition(-self._tail, count - 1)[:, :count]] = True
        listed[self._rows, self.head] = True
        return listed

    def among(self, row: int, labels: Ints) -> "HeadTailPosterior":
        known = None if self.known is None else self.known[row, labels][None]
        head, logits = labels.searchsorted(self.head[[row]]), self.logits[row, labels][None]
        return HeadTailPosterior(head, self.table[[row]], logits, known)

    def terms(self) -> list[Factorization | Table]:
        """In the order of the labels. One of the head depends on those of the head before it."""
        bits = np.zeros((self.n_labels, self.n_rows), np.int64)
        bits[self.head, self._rows] = 1 << np.arange(self.head.shape[1])
        codes = np.arange(len(self._subsets))

        def pull(label: int, values: Floats, rows: Ints) -> Floats:
            pulls, items = np.zeros(len(rows)), np.flatnonzero(bits[label, rows])
            if len(items):
                own, before = rows[items], bits[:label, rows[items]]
                chosen = (before * values[:label, items]).sum(axis=0)
                agrees = codes & before.sum(axis=0)[:, None] == chosen[:, None]
                is_on = codes & bits[label, own, None] > 0
                on, off = (
                    log_sum_exp(np.where(agrees & side, self.table[own], -np.inf))
                    for side in (is_on, ~is_on)
                )
                with np.errstate(invalid="ignore"):  # after an impossible start, any value will do
                    pulls[items] = np.nan_to_num(on - off, posinf=np.inf, neginf=-np.inf)
            return pulls

        logits = np.where(bits > 0, 0, self._tail.T)
        return [Factorization(np.arange(self.n_labels), logits, pull, self._mass, self.known)]

    @cached_property
    def _tail(self) -> Annotated[Floats, "rows labels"]:
        """The log-odds: infinite for a known label, and as if off for one of the head."""
        tail = self.logits.copy() if self.known is None else self.logits + forcing(self.known)
        tail[self._rows, self.head] = -np.inf
        return tail

    @cached_property
    def _mass(self) -> Floats:
        of_tail = np.where(self._tail == np.inf, self.logits, -log_sigmoid(-self._tail))
        mass: Floats = log_sum_exp(self.table) + of_tail.sum(axis=1)
        return mass

    @cached_property
    def _head_chances(self) -> Annotated[Floats, "rows subsets"]:
        return np.exp(self.table - np.nan_to_num(log_sum_exp(self.table))[:, None])

    def _with_head(self, sets: Sets, codes: Annotated[Ints, "rows sets"]) -> Sets:
        np.put_along_axis(sets, self.head[:, None], self._subsets[codes], axis=-1)
        return sets
