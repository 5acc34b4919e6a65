"""A softmax over the commonest sets, for habits of labelling that pairs of labels cannot hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import expit

from core.algorithms.auto.newton import fit_choice
from core.algorithms.auto.pooling import Pooled, evenly_spaced
from core.arrays import Bools, Floats, log_sigmoid, log_sum_exp
from core.examples import Examples
from core.posterior.bag import BagPosterior
from core.posterior.base import Sets, Table
from core.posterior.sets import set_keys
from core.state import Stored, require

_MOST_CELLS = 1 << 18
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
        by_label = self.slopes[0] * pooled.logits + self.slopes[1] * expit(pooled.logits)
        scores = by_label @ self._members + self._bias
        if pooled.affinities is not None:
            scores[:, : pooled.affinities.shape[1]] += self.slopes[2] * pooled.affinities
        return BagPosterior(Table(self.listed, scores - log_sum_exp(scores)[:, None]))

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
    rows = rows[evenly_spaced(members[rows], _MOST_CELLS)]

    summed = pooled.logits @ sets.T
    # How often each set would occur if the labels were independent, to weigh its count against.
    expected = cases @ np.exp(summed + log_sigmoid(-pooled.logits).sum(axis=1, keepdims=True))
    sizes, others = sets.sum(axis=1), np.maximum(counts - members[rows] * cases[rows, None], 0)
    of_sets = np.stack([np.log(expected + 0.3), sizes, sizes == 1])
    affinities = np.zeros(others.shape)
    if pooled.affinities is not None:
        affinities[:, : pooled.affinities.shape[1]] = _AFFINITY_SCALE * pooled.affinities[rows]
    of_rows = summed[rows], expit(pooled.logits[rows]) @ sets.T, affinities, np.log(others + 0.01)
    terms = np.stack(np.broadcast_arrays(*of_rows, *of_sets))
    guess = np.array([1.0, 0, 0, 1, -1, 0, 0])
    offered, chosen = (others > 0) | members[rows], members[rows].argmax(axis=1)
    weights = fit_choice(terms, offered, chosen, guess, cases[rows])

    bias = weights[3] * np.log(counts + 0.01) + weights[4:] @ of_sets
    return SetHead(sets, counts > 0, bias, weights[:3] * [1, 1, _AFFINITY_SCALE])
