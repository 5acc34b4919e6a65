"""The joint model over a shortlist, and its posterior."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import scipy
from scipy.sparse import csr_array

from core.algorithms.shortlist.candidates import HEAD, Candidates, head_pairs
from core.arrays import Bools, Floats, Ints, Signs, log_sigmoid, log_sum_exp, sigmoid, to_signs
from core.examples import Examples
from core.posterior.base import (
    Factorization,
    Narrowable,
    Ranking,
    Sets,
    SetTable,
    contradicts,
    forcing,
    logistic_noise,
    merge_known,
)
from core.state import Stored, require

# A table over each row's few likeliest labels, times independent chances for all the others.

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

    def sample(self, count: int, seed: int) -> SetTable:
        noise = logistic_noise(count, self.n_labels + 1, seed)
        reached = self._head_chances.cumsum(axis=1)[:, None, :-1] < sigmoid(noise[:, -1:])
        sets = self._with_head(self._tail[:, None] > noise[:, :-1], reached.sum(axis=-1))
        return SetTable(sets, np.repeat(self.log_mass()[:, None] - np.log(count), count, axis=1))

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

    def log_mass_where(self, labels: Ints, cases: Bools) -> Floats:
        """The tail is independent of the head, so a case's chance is a product."""
        tail, bits = self._tail[:, None, labels], self._bits[labels].T
        logs = np.where(cases, log_sigmoid(tail), log_sigmoid(-tail))
        of_tail = np.where(bits[:, None] > 0, 0, logs).sum(axis=-1)
        patterns = np.arange(len(self._subsets)) & bits.sum(axis=1, keepdims=True)
        of_patterns = np.zeros(self.table.shape)
        np.add.at(of_patterns, (self._rows, patterns), self._head_chances)
        with np.errstate(divide="ignore"):
            return self._mass + log_sum_exp(
                np.log(of_patterns[self._rows, bits @ cases.T]) + of_tail
            )

    def marginals(self) -> Floats:
        marginals = sigmoid(self._tail)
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

    def terms(self) -> list[Factorization | SetTable]:
        """In the order of the labels. One of the head depends on those of the head before it."""
        bits, codes = self._bits, np.arange(len(self._subsets))

        def pull(label: int, values: Floats, rows: Ints) -> Floats:
            pulls, items = np.zeros(len(rows)), np.flatnonzero(bits[label, rows])
            if len(items):
                chosen = (bits[:label, rows[items]] * values[:label, items]).sum(axis=0)
                # Most items share their row and their start with others.
                keys = rows[items] * len(codes) + chosen.astype(np.int64)
                distinct, places = np.unique(keys, return_inverse=True)
                own, starts = np.divmod(distinct, len(codes))
                agrees = codes & bits[:label, own].sum(axis=0)[:, None] == starts[:, None]
                is_on = codes & bits[label, own, None] > 0
                on, off = (
                    log_sum_exp(np.where(agrees & side, self.table[own], -np.inf))
                    for side in (is_on, ~is_on)
                )
                with np.errstate(invalid="ignore"):  # after an impossible start, any value will do
                    pulls[items] = np.nan_to_num(on - off, posinf=np.inf, neginf=-np.inf)[places]
            return pulls

        logits = np.where(bits > 0, 0, self._tail.T)
        return [Factorization(np.arange(self.n_labels), logits, pull, self._mass, self.known)]

    @cached_property
    def _bits(self) -> Annotated[Ints, "labels rows"]:
        """Each label's bit in the number of a subset; 0 outside the head."""
        bits = np.zeros((self.n_labels, self.n_rows), np.int64)
        bits[self.head, self._rows] = 1 << np.arange(self.head.shape[1])
        return bits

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


# A log-linear model of a row's label set, whose few weights all labels share.
#
# score(y) = sum of singles . single_weights over y's labels on the shortlist
#          + sum of pairs . pair_weights over y's pairs in the head
#          + size_terms(the number of y's labels in the head) . size_weights
#          + sum of (rest + ln share_j) over y's other labels j

# Where the fit starts, and what it falls back on with few rows: singles, pairs, sizes, the rest.
_PRIOR = np.array([8, 0, 1, 0, 0, 0, 0, -2, 0.5, 1, 0, 0, 0, 0, -1])
_GROUP_STARTS = (8, 11, 14)
_PRIOR_STRENGTH = 0.3
_MOST_STEPS = 100


@cache
def _subset_terms(size: int) -> tuple[Floats, Floats, Floats]:
    """For each subset of the head: its labels, its pairs, and the terms of its size."""
    members = subsets(size).astype(np.float64)
    first, second = head_pairs(size)
    sizes = members.sum(axis=1)
    of_size = np.column_stack([sizes >= 1, sizes >= 2, sizes * (sizes - 1) / 2])
    return members, members[:, first] * members[:, second], of_size


@dataclass(frozen=True)
class JointModel(Stored, kind="shortlist_joint"):
    weights: Annotated[Floats, "terms"]

    @property
    def pair_weights(self) -> Floats:
        return np.split(self.weights, _GROUP_STARTS)[1]

    def scores(
        self, found: Candidates
    ) -> tuple[Annotated[Floats, "rows places"], Annotated[Floats, "rows subsets"]]:
        """Of each shortlisted label alone, and of each subset of the head."""
        on_singles, on_pairs, on_sizes, _ = np.split(self.weights, _GROUP_STARTS)
        logits = found.singles @ on_singles
        members, pairs, sizes = _subset_terms(min(HEAD, logits.shape[1]))
        table = logits[:, :HEAD] @ members.T + (found.pairs @ on_pairs) @ pairs.T + sizes @ on_sizes
        return logits, table

    def posterior(self, found: Candidates, log_shares: Floats) -> HeadTailPosterior:
        listed, table = self.scores(found)
        listed[:, :HEAD] = 0
        logits = np.tile(self.weights[-1] + log_shares, (len(listed), 1))
        np.put_along_axis(logits, found.labels, listed, axis=1)
        return HeadTailPosterior(found.labels[:, :HEAD], table, logits)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.weights) == len(_PRIOR), "a weight for each term")
        require(np.abs(self.weights).max() < 1e6, "moderate weights")


PRIOR = JointModel(_PRIOR)


class Observed(NamedTuple):
    """What is known of some rows' labels, on their shortlists and beyond."""

    listed: Annotated[Signs, "rows places"]
    n_beyond: Annotated[Floats, "rows"]
    share_beyond: Annotated[Floats, "rows"]
    """The sum of the shares of the labels that are not shortlisted."""
    share_unknown: Annotated[Floats, "rows"]
    """The same, of the unknown ones among them."""
    weights: Annotated[Floats, "rows"]

    @classmethod
    def of(cls, examples: Examples, labels: Ints, log_shares: Floats) -> "Observed":
        rows, shares = np.arange(len(labels))[:, None], np.exp(log_shares)
        is_on = csr_array(examples.sparse_labels[rows, labels]).toarray() > 0
        listed, unknown = to_signs(is_on), np.zeros(len(labels))
        if examples.known is not None:
            listed *= examples.known[rows, labels]
            unknown = np.einsum("rl,l", ~examples.known, shares) - (
                shares[labels] * (listed == 0)
            ).sum(axis=1)
        weights = np.ones(len(labels)) if examples.weights is None else examples.weights
        n_beyond = examples.sparse_labels.sum(axis=1) - is_on.sum(axis=1)
        return cls(
            listed, n_beyond, 1 - shares[labels].sum(axis=1), unknown, weights / weights.mean()
        )

    def take(self, rows: slice) -> "Observed":
        return Observed(self.listed[rows], *(column[rows] for column in self[1:]))


def fit_joint(
    found: Candidates, seen: Observed, allow_empty: bool, start: JointModel
) -> JointModel:
    """Minimises the sum of ln Z(all sets) - ln Z(sets that agree with the row), plus a ridge.

    Labels beyond the shortlist are rare, so their part of ln Z is taken as exp(rest) sum(share).
    """
    from scipy.optimize import minimize  # slow to import, and serving never needs it

    head = subsets(min(HEAD, found.labels.shape[1]))
    struck = np.where(contradicts(head[None], seen.listed[:, :HEAD]), -np.inf, 0)
    forced = forcing(seen.listed[:, HEAD:])
    # The singles are strongly correlated; the search is several times quicker once they are not.
    flat = found.singles[:, :HEAD].reshape(-1, found.singles.shape[-1])
    whitening = np.linalg.inv(
        np.linalg.cholesky(flat.T @ flat / len(flat) + 1e-4 * np.eye(flat.shape[1]))
    ).T
    basis = scipy.linalg.block_diag(whitening, np.eye(len(_PRIOR) - len(whitening)))

    def loss(step: Floats) -> tuple[float, Floats]:
        weights = start.weights + basis @ step
        (logits, table), rate = JointModel(weights).scores(found), np.exp(min(weights[-1], 30))
        tail, rates = logits[:, HEAD:], (rate * seen.share_beyond, rate * seen.share_unknown)
        total, expected = _moments(found, table, tail, tail, rates[0])
        agreeing, given = _moments(found, table + struck, tail, tail + forced, rates[1])
        agreeing += seen.n_beyond * weights[-1]
        given[:, -1] += seen.n_beyond
        if not allow_empty:
            # The empty set scores 0, so it is 1 of Z.
            left = -np.expm1(-np.maximum(total, 1e-12))
            total, expected = total + np.log(left), expected / left[:, None]
        offset = weights - _PRIOR
        value = seen.weights @ (total - agreeing) + _PRIOR_STRENGTH * offset @ offset / 2
        gradient = seen.weights @ (expected - given) + _PRIOR_STRENGTH * offset
        return value / len(total), gradient @ basis / len(total)

    options: Any = {"maxiter": _MOST_STEPS, "ftol": 1e-6, "maxcor": len(_PRIOR)}
    found_step = minimize(
        loss, np.zeros(len(_PRIOR)), jac=True, method="L-BFGS-B", options=options
    ).x
    return JointModel(start.weights + basis @ found_step)


def _moments(
    found: Candidates, table: Floats, tail: Floats, forced_tail: Floats, rates: Floats
) -> tuple[Annotated[Floats, "rows"], Annotated[Floats, "rows terms"]]:
    """ln Z, and its gradient: the expected value of each term."""
    of_head = log_sum_exp(table)
    chances = np.exp(table - of_head[:, None])
    members, pairs, sizes = (chances @ t for t in _subset_terms(min(HEAD, found.labels.shape[1])))
    marginals = np.hstack([members, sigmoid(forced_tail)])
    singles = (marginals[:, None] @ found.singles)[:, 0]
    expected = np.column_stack([singles, (pairs[:, None] @ found.pairs)[:, 0], sizes, rates])
    of_tail = np.where(forced_tail == np.inf, tail, -log_sigmoid(-forced_tail)).sum(axis=1)
    return of_head + of_tail + rates, expected
