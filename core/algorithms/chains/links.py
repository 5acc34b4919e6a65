"""Fitted links, for one chain or several that share their features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from core.algorithms.chains.pairs import PairTerms
from core.arrays import Bools, Floats, Matrix, Singles, to_dense
from core.features.base import FeatureMap
from core.state import Stored, require


@dataclass(frozen=True)
class Links(Stored, kind="links"):
    features: FeatureMap
    weights: Annotated[Singles, "chains inputs labels"]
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
