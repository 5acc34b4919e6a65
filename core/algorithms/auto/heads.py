"""The last layer: distributions over sets, from the pooled scores of the labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from core.algorithms.auto.newton import fit_binary, fit_choice
from core.algorithms.auto.pooling import Pooled, evenly_spaced
from core.algorithms.chains.logistic import Design, fit_logistic
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools, Floats, Ints, Matrix, log_sigmoid, log_sum_exp, sigmoid
from core.examples import Examples
from core.posterior.bag import BagPosterior
from core.posterior.base import Posterior, Sets, SetTable
from core.posterior.chain import ChainPosterior
from core.posterior.mixture import MixturePosterior, ShortlistedPosterior
from core.posterior.sets import set_keys
from core.predictor import Part, whole
from core.state import Stored, require

# A chain over the pooled log-odds, which learns how one label's surprise moves the next.

_MOST_LABEL_CELLS = 1 << 17
_TOLERANCE = 0.01
# What is expected of other labels says less than what they turn out to be.
_EXPECTATION_PENALTY = 4


@dataclass(frozen=True)
class ChainHead(Stored, kind="chain_head"):
    """Arrays are laid out by position in the chain."""

    order: Annotated[Ints, "labels"]
    slope: Annotated[Floats, "labels"]
    on_chances: Annotated[Floats, "labels labels"]
    coupling: Annotated[Floats, "labels labels"]
    bias: Annotated[Floats, "labels"]

    @classmethod
    def independent(cls, n_labels: int) -> "ChainHead":
        """Leaves the pooled log-odds as they are."""
        none = np.zeros((n_labels, n_labels))
        return cls(np.arange(n_labels), np.ones(n_labels), none, none, np.zeros(n_labels))

    def posterior(self, pooled: Annotated[Floats, "rows labels"]) -> ChainPosterior:
        logits = pooled.take(self.order, axis=1)
        logits = self.slope * logits + sigmoid(logits) @ self.on_chances.T + self.bias
        return ChainPosterior(self.order, np.ascontiguousarray(logits.T), self.coupling)

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.sort(self.order) == np.arange(n_labels)).all(), "each label once in an order")
        require(not np.triu(self.coupling).any(), "links that look only back")


class ChainHeadLearner:
    """First a few weights that all links share, then each link's own, penalised, on top."""

    def __init__(self, pooled: Floats, examples: Examples) -> None:
        """Unknown labels must have been drawn. They are read, but not learned from."""
        labels, counts = examples.labels, examples.case_weights
        # Not by the labels' counts, which would put last the rare labels that a fold holds out.
        is_free = ~np.isin(range(labels.shape[1]), examples.ruled_labels)
        self._order = np.lexsort((-sigmoid(pooled).sum(axis=0), is_free))
        logits, self._labels = pooled.take(self._order, axis=1), labels.take(self._order, axis=1)
        cases = np.broadcast_to(1.0 if counts is None else counts, labels.shape)[:, self._order]
        self._cases = None if counts is None else cases
        chances = sigmoid(logits)
        surprises = self._labels - chances
        surprise_before = surprises.cumsum(axis=1) - surprises
        expected_after = chances.sum(axis=1, keepdims=True) - chances.cumsum(axis=1)
        terms = np.stack([logits, surprise_before, expected_after, np.ones_like(logits)])

        rows, guess = evenly_spaced(labels, _MOST_LABEL_CELLS), np.array([1.0, 0, 0, 0])
        outcomes = self._labels[rows].ravel()
        self._shared, _ = fit_binary(
            terms[:, rows].reshape(len(terms), -1), outcomes, guess, cases[rows].ravel()
        )
        self._offsets = np.tensordot(self._shared, terms, 1).astype(np.float32)
        self._means = chances.mean(axis=0)
        inputs = [chances - self._means, surprises, np.ones((len(labels), 1))]
        self._design = Design(np.hstack(inputs, dtype=np.float32))

    def fit(self, penalty: float) -> ChainHead:
        n_labels = len(self._order)
        earlier = np.tri(n_labels, k=-1)
        penalties = np.full((2 * n_labels + 1, n_labels), penalty, np.float32)
        penalties[:n_labels] *= _EXPECTATION_PENALTY
        penalties[n_labels:-1][earlier.T == 0] = np.inf
        weights = fit_logistic(
            self._design,
            self._labels,
            penalties,
            offsets=self._offsets,
            case_weights=self._cases,
            tolerance=_TOLERANCE,
        ).T.astype(np.float64, "C")

        slope, on_surprise, on_expected, intercept = self._shared
        coupling = weights[:, n_labels:-1] + on_surprise * earlier
        on_chances = weights[:, :n_labels] + on_expected * earlier.T - coupling
        bias = weights[:, -1] + intercept - weights[:, :n_labels] @ self._means
        return ChainHead(self._order, np.full(n_labels, slope), on_chances, coupling, bias)


# A softmax over the commonest sets, for habits of labelling that pairs of labels cannot hold.

_MOST_SET_CELLS = 1 << 18
_FEWEST_REPEATS = 20
_FEWEST_FOR_AFFINITY = 5
_AFFINITY_SCALE = 3.0


@dataclass(frozen=True)
class SetHead(Stored, kind="set_head"):
    sets: Annotated[Bools, "sets labels"]
    seen: Annotated[Bools, "sets"]
    bias: Annotated[Floats, "sets"]
    slopes: Annotated[Floats, "slopes"]
    """On the sum of a set's log-odds, on the sum of its probabilities, and on its affinity."""

    def posterior(self, pooled: Pooled) -> BagPosterior:
        by_label = self.slopes[0] * pooled.logits + self.slopes[1] * sigmoid(pooled.logits)
        scores = by_label @ self._members + self._bias
        if pooled.affinities is not None:
            scores[:, : pooled.affinities.shape[1]] += self.slopes[2] * pooled.affinities
        return BagPosterior(SetTable(self.listed, scores - log_sum_exp(scores)[:, None]))

    @cached_property
    def listed(self) -> Sets:
        return self.sets[None]

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.slopes) == 3, "three slopes")
        require(self.seen.any(), "a set that was seen")
        require(len(np.unique(set_keys(self.sets))) == len(self.sets), "distinct sets")

    @cached_property
    def _members(self) -> Annotated[Floats, "labels sets"]:
        return self.sets.T.astype(np.float64, "C")

    @cached_property
    def _bias(self) -> Floats:
        return np.where(self.seen, self.bias, -np.inf)


def commonest_sets(labels: Bools, count: int) -> Annotated[Bools, "sets labels"]:
    _, firsts, sizes = np.unique(set_keys(labels), return_index=True, return_counts=True)
    return labels[firsts[np.argsort(-sizes, kind="stable")[:count]]]


def membership(labels: Bools, sets: Bools) -> Annotated[Bools, "rows sets"]:
    members: Bools = set_keys(labels)[:, None] == set_keys(sets)
    return members


def frequent_members(labels: Bools, sets: Bools) -> Annotated[Bools, "rows frequent"]:
    """Membership of the first sets: those with enough rows to learn an affinity from."""
    members = membership(labels, sets)
    return members[:, members.sum(axis=0) >= _FEWEST_FOR_AFFINITY]


def fit_set_head(pooled: Pooled, examples: Examples, sets: Bools) -> SetHead | None:
    """None where too few rows repeat a set. Each row is judged as if it had not been counted."""
    members = membership(examples.labels, sets)
    cases = np.ones(len(examples)) if examples.weights is None else examples.weights
    counts = cases @ members
    rows = np.flatnonzero(members @ (members.sum(axis=0) > 1))
    if len(rows) < _FEWEST_REPEATS:
        return None
    rows = rows[evenly_spaced(members[rows], _MOST_SET_CELLS)]

    summed = pooled.logits @ sets.T
    # How often each set would occur if the labels were independent, to weigh its count against.
    expected = cases @ np.exp(summed + log_sigmoid(-pooled.logits).sum(axis=1, keepdims=True))
    sizes, others = sets.sum(axis=1), np.maximum(counts - members[rows] * cases[rows, None], 0)
    of_sets = np.stack([np.log(expected + 0.3), sizes, sizes == 1])
    affinities = np.zeros(others.shape)
    if pooled.affinities is not None:
        affinities[:, : pooled.affinities.shape[1]] = _AFFINITY_SCALE * pooled.affinities[rows]
    of_rows = summed[rows], sigmoid(pooled.logits[rows]) @ sets.T, affinities, np.log(others + 0.01)
    terms = np.stack(np.broadcast_arrays(*of_rows, *of_sets))
    guess = np.array([1.0, 0, 0, 1, -1, 0, 0])
    offered, chosen = (others > 0) | members[rows], members[rows].argmax(axis=1)
    weights = fit_choice(terms, offered, chosen, guess, cases[rows])
    if weights[3] < 0:  # It has learned that a set is rarer once its own row is left out.
        terms[3], guess[3] = 0, 0
        weights = fit_choice(terms, offered, chosen, guess, cases[rows])

    bias = weights[3] * np.log(counts + 0.01) + weights[4:] @ of_sets
    return SetHead(sets, counts > 0, bias, weights[:3] * [1, 1, _AFFINITY_SCALE])


# The heads that were kept, as one distribution over sets.


@dataclass(frozen=True)
class Heads(Stored, kind="heads"):
    """A mixture. The chain is always in it, as it makes every set possible."""

    chain: ChainHead
    sets: SetHead | None
    network: CutsetNetwork | None
    """No longer trained, but stored models may hold one."""
    shares: Annotated[Floats, "heads"]

    def posterior(self, pooled: Pooled) -> Posterior:
        """Without a network."""
        return self._mix(*self._over_scores(pooled))

    def posteriors(self, pooled: Pooled, values: Matrix) -> list[Part]:
        if self.network is None:
            return whole(self.posterior(pooled))
        heads, log_shares = self._over_scores(pooled)
        parts = []
        for rows, joint in self.network.posteriors(values):
            weights, mass = log_shares[:, rows], joint.log_mass()
            assert mass is not None
            weights[-1] -= mass
            parts.append(Part(rows, self._mix([*(h.take(rows) for h in heads), joint], weights)))
        return parts

    def check(self, n_features: int, n_labels: int) -> None:
        count = 1 + (self.sets is not None) + (self.network is not None)
        require(len(self.shares) == count and (self.shares > 0).all(), "a share for each head")

    def _over_scores(self, pooled: Pooled) -> tuple[list[Posterior], Floats]:
        heads: list[Posterior] = [self.chain.posterior(pooled.logits)]
        if self.sets is not None:
            heads.append(self.sets.posterior(pooled))
        return heads, np.log(self.shares)[:, None].repeat(len(pooled.logits), axis=1)

    def _mix(self, heads: list[Posterior], log_weights: Floats) -> Posterior:
        if self.sets is not None:
            return ShortlistedPosterior(heads, log_weights, shortlist=self.sets.listed)
        return heads[0] if len(heads) == 1 else MixturePosterior(heads, log_weights)
