"""The ways to join links into a posterior: in chains, in a tree, or each given all others."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from core.algorithms.chains.links import Links, weigh_links
from core.arrays import Bools, Floats, Ints, Matrix
from core.features.base import FeatureMap
from core.posterior.base import Posterior
from core.posterior.chain import ChainPosterior
from core.posterior.forest import Forest, is_forest
from core.posterior.gibbs import GibbsPosterior
from core.posterior.mixture import MixturePosterior, VotingPosterior
from core.posterior.paired_chain import PairedChainPosterior
from core.posterior.tree import TreePosterior
from core.predictor import Part, Predictor, Weighing, whole
from core.state import require

MOST_SAMPLES = 10_000


@dataclass(frozen=True)
class _OfLinks(Predictor):
    links: Links

    def log_odds(self, values: Matrix) -> Floats:
        mean: Floats = self.links.logits(values).mean(axis=0).T
        return mean

    @property
    def feature_map(self) -> FeatureMap:
        return self.links.features

    def couplings(self) -> Floats:
        mean: Floats = self.links.mean_coupling.mean(axis=0)
        return mean

    def weigh(self, row: Matrix, answer: Bools) -> Weighing | None:
        is_mixture = len(self.links.weights) > 1
        return None if is_mixture else weigh_links(self.links, row, answer, directed=True)


@dataclass(frozen=True)
class Chains(_OfLinks, kind="chains"):
    """P(y|x) = prod_j P(y_j | x, the labels before j), or the even mixture of several such."""

    orders: Annotated[Ints, "chains labels"]
    guess_samples: int | None
    """Answer with the best of the greedy set and this many samples; None to search."""
    seed: int
    search_trace: Annotated[Floats, "proposals"] | None = None
    """The log of the mean P(y|x) under the first order, then the best after each proposal."""

    def posteriors(self, values: Matrix) -> list[Part]:
        chains = list(self._chains(values))
        if len(chains) == 1:
            return whole(chains[0])
        log_weights = np.full((len(chains), values.shape[0]), -np.log(len(chains)))
        mixture = VotingPosterior if self.guess_samples == 0 else MixturePosterior
        return whole(mixture(chains, log_weights))

    @cached_property
    def row_width(self) -> int:
        per_link = max(self.guess_samples or 1, self.orders.shape[1] if self.links.pairs else 1)
        return max(self.links.features.row_width, self.orders.size * per_link)

    def describe(self) -> dict[str, Any]:
        if len(self.orders) > 1:
            return {"chains": [{"order": order} for order in self.orders.tolist()]}
        trace = {} if self.search_trace is None else {"search_trace": self.search_trace.tolist()}
        return {"order": self.orders[0].tolist(), **trace}

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.orders) == len(self.links.weights), "an order for each chain")
        require((np.sort(self.orders) == np.arange(n_labels)).all(), "each label once in an order")
        require(not any(np.triu(c).any() for c in self._couplings), "links that look only back")
        if self.links.pairs is not None:
            for order, reads in zip(self.orders, self.links.pairs.reads, strict=True):
                require(not np.triu(reads[np.ix_(order, order)]).any(), "pairs that look only back")
        require(0 <= (self.guess_samples or 0) <= MOST_SAMPLES, "a bounded number of samples")
        require(self.seed >= 0, "a seed that is not negative")

    def _chains(self, values: Matrix) -> Iterator[Posterior]:
        pairs, logits = self.links.pairs, self.links.logits(values)
        bits = None if pairs is None else self.links.bits(values)
        for number, (order, coupling) in enumerate(zip(self.orders, self._couplings, strict=True)):
            chain = order, logits[number, order], coupling, self.guess_samples, self.seed
            if pairs is None or bits is None:
                yield ChainPosterior(*chain)
            else:
                yield PairedChainPosterior(*chain, pairing=pairs.pairing(number, order, bits))

    @cached_property
    def _couplings(self) -> list[Floats]:
        pairs = zip(self.orders, self.links.coupling, strict=True)
        return [coupling[np.ix_(order, order)] for order, coupling in pairs]


@dataclass(frozen=True)
class LinkTree(_OfLinks, kind="link_tree"):
    """P(y|x) = prod_j P(y_j | x, y_parent(j)). With one parent at most, every query is exact."""

    parent: Annotated[Ints, "labels"]

    def posteriors(self, values: Matrix) -> list[Part]:
        logits = self.links.logits(values)[0, self._forest.variables]
        return whole(TreePosterior.from_conditionals(self._forest, logits))

    @property
    def row_width(self) -> int:
        return self.links.features.row_width

    def check(self, n_features: int, n_labels: int) -> None:
        require(is_forest(self.parent, self.links.coupling[0]), "a forest over the labels")
        require(not self.links.pairs_labels, "no label in a pair")

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.parent, self.links.coupling[0, np.arange(len(self.parent)), self.parent])


@dataclass(frozen=True)
class DependencyNetwork(_OfLinks, kind="dependency_network"):
    """P(y|x) is the limit of Gibbs sampling from each P(y_j | x, all other labels)."""

    sweeps: int
    seed: int

    def posteriors(self, values: Matrix) -> list[Part]:
        logits, coupling = self.links.logits(values)[0], self.links.coupling[0]
        return whole(GibbsPosterior(logits, coupling, self.sweeps, self.seed))

    def couplings(self) -> Floats:
        # Each label of a pair reads the other, so the two weights are averaged.
        return super().couplings() / 2

    def weigh(self, row: Matrix, answer: Bools) -> Weighing:
        return weigh_links(self.links, row, answer, directed=False)

    @property
    def row_width(self) -> int:
        return max(self.links.features.row_width, self.sweeps * self.links.weights.shape[2] // 16)

    def check(self, n_features: int, n_labels: int) -> None:
        require(0 < self.sweeps <= MOST_SAMPLES, "a bounded number of sweeps")
        require(not self.links.pairs_labels, "no label in a pair")
        require(self.seed >= 0, "a seed that is not negative")
