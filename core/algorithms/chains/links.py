"""Fitted links, for one chain or several that share their features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Floats32, Ints, Matrix, log_sigmoid, to_dense, to_signs
from core.explanation import mapped_row, sum_by_feature
from core.features.base import FeatureMap
from core.posterior.paired_chain import Pairing
from core.predictor import Weighing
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
