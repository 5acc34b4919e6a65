"""Fitted links, and the ways to join them: in chains, in a tree, or each given all the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Floats32, Ints, Matrix, log_sigmoid, to_dense, to_signs
from core.explanation import mapped_row, sum_by_feature
from core.features.base import FeatureMap
from core.posterior.base import Posterior
from core.posterior.chain import ChainPosterior
from core.posterior.forest import Forest, is_forest
from core.posterior.gibbs import GibbsPosterior
from core.posterior.mixture import MixturePosterior, VotingPosterior
from core.posterior.paired_chain import PairedChainPosterior, Pairing
from core.posterior.tree import TreePosterior
from core.predictor import Part, Predictor, Weighing, whole
from core.state import Stored, require, within

# The part of a link's log-odds that is not linear: what two inputs add only together.


@dataclass(frozen=True)
class PairTerms(Stored, kind="pair_terms"):
    """In each link, each input has one partner. The inputs are the bits, then the labels."""

    partners: Annotated[Ints, "chains labels inputs"]
    weights: Annotated[Floats, "chains labels inputs"]
    shares: Annotated[Floats, "inputs"]
    """Of the training rows, in which each input is on."""

    @property
    def n_bits(self) -> int:
        _, n_labels, n_inputs = self.partners.shape
        return int(n_inputs - n_labels)

    def logits(
        self, bits: Annotated[Bools, "rows bits"], labels: Bools | bool = False
    ) -> Annotated[Floats, "chains labels rows"]:
        inputs = np.empty((len(bits), len(self.shares)), bool, order="F")
        inputs[:, : self.n_bits], inputs[:, self.n_bits :] = bits, labels
        chains = zip(self.partners, self.weights, strict=True)
        return np.stack([pair_logits(partners, weights, inputs) for partners, weights in chains])

    def pairing(self, chain: int, order: Ints, bits: Annotated[Bools, "rows bits"]) -> Pairing:
        """What is left of a chain's pairs once the bits are known, by position."""
        by_position = np.ix_(order, order)
        slopes = self._slopes[chain][:, : self.n_bits] @ bits.T
        partners = self.partners[chain, :, self.n_bits :][by_position] - self.n_bits
        together = self.weights[chain, :, self.n_bits :][by_position] * (partners >= 0)
        return Pairing(
            slopes.reshape(len(order), len(order), -1)[by_position],
            order.argsort()[np.maximum(partners, 0)],
            together,
        )

    @property
    def mean_coupling(self) -> Annotated[Floats, "chains labels parents"]:
        """What each label adds to each link through its pairs, in an average training row."""
        return self._by_link([slopes @ self.shares for slopes in self._slopes])

    @property
    def reads(self) -> Annotated[Bools, "chains labels parents"]:
        return self._by_link([abs(slopes).sum(axis=1) for slopes in self._slopes]) > 0

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.n_bits >= 0, "a partner for each label")
        require(within(self.partners, len(self.shares)), "partners among the inputs")

    def _by_link(self, flat: list[Floats]) -> Floats:
        n_chains, n_labels, _ = self.partners.shape
        return np.stack(flat).reshape(n_chains, n_labels, n_labels)

    @cached_property
    def _slopes(self) -> list[csr_array]:
        """For each chain: by link and label, how much each input adds to that label's weight."""
        _, n_labels, n_inputs = self.partners.shape
        matrices = []
        for partners, weights in zip(self.partners, self.weights, strict=True):
            links, inputs = np.nonzero(weights)
            ends = np.stack([inputs, partners[links, inputs]])
            side, pair = np.nonzero(ends >= self.n_bits)
            rows = links[pair] * n_labels + ends[side, pair] - self.n_bits
            cells = weights[links, inputs][pair], (rows, ends[1 - side, pair])
            matrices.append(csr_array(cells, (n_labels**2, n_inputs)))
        return matrices


def pair_logits(
    partners: Annotated[Ints, "links inputs"],
    weights: Annotated[Floats, "links inputs"],
    inputs: Annotated[Bools, "rows inputs"],
) -> Annotated[Floats, "links rows"]:
    on = np.ascontiguousarray(inputs.T)
    return np.stack([own @ (on & on[other]) for other, own in zip(partners, weights, strict=True)])


@dataclass(frozen=True)
class Links(Stored, kind="links"):
    features: FeatureMap
    weights: Annotated[Floats32, "chains inputs labels"]
    pairs: PairTerms | None = None

    def logits(self, values: Matrix) -> Annotated[Floats, "chains labels rows"]:
        """Each label's log-odds while all other labels are off."""
        mapped = self.features.transform(values)
        on_features, intercepts = self._affine
        n_chains, _, n_labels = self.weights.shape
        logits: Floats = (mapped @ on_features + intercepts).T.reshape(n_chains, n_labels, -1)
        return logits if self.pairs is None else logits + self.pairs.logits(to_dense(mapped) > 0)

    def bits(self, values: Matrix) -> Annotated[Bools, "rows bits"]:
        """The features as the pairs read them."""
        return to_dense(self.features.transform(values)) > 0

    @cached_property
    def coupling(self) -> Annotated[Floats, "chains labels parents"]:
        return self.weights[:, self.features.width : -1].swapaxes(1, 2).astype(np.float64, "C")

    @property
    def mean_coupling(self) -> Annotated[Floats, "chains labels parents"]:
        return self.coupling if self.pairs is None else self.coupling + self.pairs.mean_coupling

    @property
    def pairs_labels(self) -> bool:
        return self.pairs is not None and bool(self.pairs.reads.any())

    @cached_property
    def _affine(self) -> tuple[Floats, Floats]:
        flat = (
            self.weights.swapaxes(0, 1).astype(np.float64, "C").reshape(self.weights.shape[1], -1)
        )
        return flat[: self.features.width], flat[-1]

    def check(self, n_features: int, n_labels: int) -> None:
        width = self.features.width
        require(len(self.weights), "at least one chain")
        require(self.weights.shape[1] == width + n_labels + 1, "a weight for each input")
        if self.pairs is not None:
            require(len(self.pairs.partners) == len(self.weights), "pairs for each chain")
            require(self.pairs.n_bits == width, "a pair for each bit")


# The log-odds of links as a sum of terms, for explanations.
#
# In a directed model, a label's log-odds given everything else is that of its own conditional,
# plus,
# for each variable that reads it, how much likelier the label makes that variable's value.


def weigh_links(links: Links, row: Matrix, answer: Bools, *, directed: bool) -> Weighing:
    """Links that are not `directed` read all other labels, and so leave nothing to add."""
    predicted, mapped = np.flatnonzero(answer), mapped_row(links.features, row)
    columns, weights, coupling = np.flatnonzero(mapped), links.weights[0], links.coupling[0]
    of_columns = weights[np.ix_(columns, predicted)].T * mapped[columns]
    of_labels = coupling[predicted] * answer
    if links.pairs is not None:
        shares = _halved(links.pairs, np.append(mapped > 0, answer))[predicted]
        of_columns += shares[:, columns]
        of_labels += shares[:, len(mapped) :]
    if directed:
        without_each = answer & (np.arange(len(answer)) != predicted[:, None])
        logits = _logits_given(links, row, np.vstack([answer, without_each]))
        likelihoods = log_sigmoid(logits * to_signs(answer))
        of_labels += likelihoods[0] - likelihoods[1:]

    baseline = weights[-1, predicted].astype(np.float64)
    log_odds = baseline + of_columns.sum(axis=1) + of_labels.sum(axis=1)
    by_feature = sum_by_feature(links.features, columns, of_columns)
    return Weighing(log_odds, *by_feature, of_labels, baseline)


def _logits_given(links: Links, row: Matrix, sets: Bools) -> Annotated[Floats, "sets labels"]:
    logits: Floats = links.logits(row)[0].T + sets @ links.coupling[0].T
    if links.pairs is not None:
        bits = links.bits(row)
        with_labels = links.pairs.logits(bits.repeat(len(sets), axis=0), sets)
        logits += with_labels[0].T - links.pairs.logits(bits)[0].T
    return logits


def _halved(pairs: PairTerms, inputs: Bools) -> Annotated[Floats, "labels inputs"]:
    """What two inputs add only together is split evenly between them."""
    halves: Floats = pairs.weights[0] * (inputs & inputs[pairs.partners[0]]) / 2
    shares = halves.copy()
    np.add.at(shares, (np.arange(len(halves))[:, None], pairs.partners[0]), halves)
    return shares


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
