"""The fitted stack, and the record of how it was chosen."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from core.algorithms.auto.experts.base import Expert
from core.algorithms.auto.heads.chain import ChainHead
from core.algorithms.auto.heads.sets import SetHead
from core.algorithms.auto.pooling import Pooled, Pooling
from core.algorithms.cutset.network import CutsetNetwork
from core.arrays import Bools, Floats, Matrix
from core.features.base import FeatureMap
from core.posterior.base import Posterior
from core.posterior.mixture import MixturePosterior, ShortlistedPosterior
from core.predictor import Part, Predictor, Weighing, whole
from core.state import Stored, require

_SIMILARITIES_PER_ROW = 2048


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


@dataclass(frozen=True)
class Stack(Predictor, kind="stack"):
    features: FeatureMap
    experts: tuple[Expert, ...]
    n_affinities: int
    pooling: Pooling
    heads: Heads

    def posteriors(self, values: Matrix) -> list[Part]:
        return self.heads.posteriors(self._pooled(values), values)

    def log_odds(self, values: Matrix) -> Floats:
        return self._pooled(values).logits

    @property
    def feature_map(self) -> FeatureMap:
        return self.features

    def couplings(self) -> Floats:
        positions = self.heads.chain.order.argsort()
        return self.heads.chain.coupling[np.ix_(positions, positions)]

    @property
    def row_width(self) -> int:
        listed = 0 if self.heads.sets is None else self.heads.sets.sets.size
        network = 0 if self.heads.network is None else self.heads.network.row_width
        return max(self.features.row_width, _SIMILARITIES_PER_ROW, listed, network)

    def describe(self) -> dict[str, Any]:
        return {"order": self.heads.chain.order.tolist()}

    def check(self, n_features: int, n_labels: int) -> None:
        require(0 < len(self.experts) == len(self.pooling.weights), "weights for each expert")
        width, sets = self.features.width, self.heads.sets
        require(
            all(e.fits(width, self.n_affinities) for e in self.experts),
            "experts that fit the stack",
        )
        require(sets is None or len(sets.sets) >= self.n_affinities, "a set for each affinity")

    def _pooled(self, values: Matrix) -> Pooled:
        mapped = self.features.transform(values)
        return self.pooling([expert.opinion(values, mapped) for expert in self.experts])


@dataclass(frozen=True)
class Candidate(Stored, kind="candidate"):
    name: str
    layer: str
    """Losses compare within a layer: experts score labels one by one, heads score whole sets."""
    settings: str
    log_loss: float | None
    """Per held-out row; None if some row's set was impossible."""
    chosen: bool
    share: float | None = None


@dataclass(frozen=True)
class Selected(Predictor, kind="selected"):
    winner: Predictor
    candidates: tuple[Candidate, ...]
    rows_used: int

    def posteriors(self, values: Matrix) -> list[Part]:
        return self.winner.posteriors(values)

    @property
    def feature_map(self) -> FeatureMap:
        return self.winner.feature_map

    def couplings(self) -> Floats:
        return self.winner.couplings()

    def log_odds(self, values: Matrix) -> Floats:
        return self.winner.log_odds(values)

    def weigh(self, row: Matrix, answer: Bools) -> Weighing | None:
        return self.winner.weigh(row, answer)

    @property
    def row_width(self) -> int:
        return self.winner.row_width

    def describe(self) -> dict[str, Any]:
        candidates = [dict(vars(candidate)) for candidate in self.candidates]
        return {**self.winner.describe(), "rows_used": self.rows_used, "candidates": candidates}
