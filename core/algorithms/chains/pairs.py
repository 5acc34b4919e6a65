"""The part of a link's log-odds that is not linear: what two inputs add only together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints
from core.posterior.paired_chain import Pairing
from core.state import Stored, require, within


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
