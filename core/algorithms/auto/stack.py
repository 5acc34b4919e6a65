"""The fitted stack, and the record of how it was chosen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from core.algorithms.auto.experts.base import Batch, Expert
from core.algorithms.auto.heads import Heads
from core.algorithms.auto.pooling import Pooled, Pooling
from core.arrays import Bools, Floats, Matrix
from core.features.base import FeatureMap
from core.frame import Frame
from core.predictor import Part, Predictor, Weighing
from core.state import Stored, require

# The record of one thing that was tried.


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


_SIMILARITIES_PER_ROW = 2048


@dataclass(frozen=True)
class Stack(Predictor, kind="stack"):
    features: FeatureMap
    experts: tuple[Expert, ...]
    n_affinities: int
    pooling: Pooling
    heads: Heads

    def posteriors(self, values: Matrix) -> list[Part]:
        return self.posteriors_with(values, None)

    def posteriors_with(self, values: Matrix, frame: Frame | None) -> list[Part]:
        return self.heads.posteriors(self._pooled(values, frame), values)

    def log_odds(self, values: Matrix) -> Floats:
        return self._pooled(values, None).logits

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

    @property
    def encodes_texts(self) -> bool:
        return any(expert.encodes_texts for expert in self.experts)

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

    def _pooled(self, values: Matrix, frame: Frame | None) -> Pooled:
        batch = Batch(values, self.features.transform(values), frame)
        return self.pooling([expert.predict(batch) for expert in self.experts])


@dataclass(frozen=True)
class Selected(Predictor, kind="selected"):
    winner: Predictor
    candidates: tuple[Candidate, ...]
    rows_used: int

    def posteriors(self, values: Matrix) -> list[Part]:
        return self.winner.posteriors(values)

    def posteriors_with(self, values: Matrix, frame: Frame | None) -> list[Part]:
        return self.winner.posteriors_with(values, frame)

    @property
    def feature_map(self) -> FeatureMap:
        return self.winner.feature_map

    def couplings(self) -> Floats | csr_array:
        return self.winner.couplings()

    def log_odds(self, values: Matrix) -> Floats:
        return self.winner.log_odds(values)

    def weigh(self, row: Matrix, answer: Bools) -> Weighing | None:
        return self.winner.weigh(row, answer)

    @property
    def row_width(self) -> int:
        return self.winner.row_width

    @property
    def encodes_texts(self) -> bool:
        return self.winner.encodes_texts

    def describe(self) -> dict[str, Any]:
        candidates = [dict(vars(candidate)) for candidate in self.candidates]
        return {**self.winner.describe(), "rows_used": self.rows_used, "candidates": candidates}
