"""The fitted model for very many labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from core.algorithms.shortlist.candidates import Candidates, Shortlister
from core.algorithms.shortlist.joint import JointModel
from core.algorithms.shortlist.posterior import HeadTailPosterior
from core.algorithms.shortlist.similarity import RowIndex
from core.arrays import Floats, Matrix
from core.features.base import FeatureMap
from core.predictor import Part, Predictor, whole
from core.state import require

_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class Shortlist(Predictor, kind="shortlist"):
    features: FeatureMap
    index: RowIndex
    shortlister: Shortlister
    joint: JointModel

    def candidates(self, values: Matrix) -> Candidates:
        rows = self.index.unit_rows(self.features.transform(values, np.float32))
        similarities = (self.index.similarities(rows, row) for row in range(values.shape[0]))
        return self.shortlister.candidates(similarities)

    def posterior(self, found: Candidates) -> HeadTailPosterior:
        return self.joint.posterior(found, self.shortlister.log_shares)

    def posteriors(self, values: Matrix) -> list[Part]:
        return whole(self.posterior(self.candidates(values)))

    def log_odds(self, values: Matrix) -> Floats:
        marginals = self.posterior(self.candidates(values)).marginals()
        return logit(marginals.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

    @property
    def feature_map(self) -> FeatureMap:
        return self.features

    @property
    def row_width(self) -> int:
        return max(self.features.row_width, len(self.shortlister.counts), 4096)

    def couplings(self) -> csr_array:
        """Of the pairs that met in training, while both are in a row's head."""
        pairs, n_labels = self.shortlister.met_pairs(), len(self.shortlister.counts)
        strengths = self.shortlister.pair_terms(*pairs) @ self.joint.pair_weights
        return csr_array((strengths, pairs), (n_labels, n_labels))

    def describe(self) -> dict[str, Any]:
        return {"shortlist": self.shortlister.size, "rows_used": len(self.index)}

    def check(self, n_features: int, n_labels: int) -> None:
        expected = self.features.width, self.shortlister.weights.width
        require(self.index.by_column.shape == expected, "an index of every column and row")
