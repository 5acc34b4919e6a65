"""The heads that were kept, as one distribution over sets."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.algorithms.auto.heads.chain import ChainHead
from core.algorithms.auto.heads.sets import SetHead
from core.algorithms.auto.pooling import Pooled
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Floats, Matrix
from core.posterior.base import Posterior
from core.posterior.mixture import MixturePosterior, ShortlistedPosterior
from core.predictor import Part, whole
from core.state import Stored, require


@dataclass(frozen=True)
class Heads(Stored, kind="heads"):
    """A mixture. The chain is always in it, as it makes every set possible."""

    chain: ChainHead
    sets: SetHead | None
    network: CutsetNetwork | None
    shares: Annotated[Floats, "heads"]

    def posteriors(self, pooled: Pooled, values: Matrix) -> list[Part]:
        heads: list[Posterior] = [self.chain.posterior(pooled.logits)]
        if self.sets is not None:
            heads.append(self.sets.posterior(pooled))
        log_shares = np.log(self.shares)[:, None].repeat(len(pooled.logits), axis=1)
        if self.network is None:
            return whole(self._mix(heads, log_shares))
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

    def _mix(self, heads: list[Posterior], log_weights: Floats) -> Posterior:
        if self.sets is not None:
            return ShortlistedPosterior(heads, log_weights, shortlist=self.sets.listed)
        return heads[0] if len(heads) == 1 else MixturePosterior(heads, log_weights)
