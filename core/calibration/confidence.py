"""From a model's own probability to the chance that its answer is entirely right."""

from dataclasses import astuple, dataclass
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats, log_sigmoid, sigmoid
from core.state import Stored, require

_CLOSEST_TO_ONE = 1e-12
LOWEST_LOG = -200.0
_PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class Calibration(Stored, kind="calibration"):
    """Beta calibration (Kull et al., 2017), which never reorders two answers.

    logit(confidence) = low_slope * ln p - high_slope * ln(1 - p) + intercept
    """

    low_slope: float
    high_slope: float
    intercept: float

    @classmethod
    def fit(
        cls,
        log_probabilities: Annotated[Floats, "rows"],
        correct: Annotated[Bools | Floats, "rows"],
        weights: Annotated[Floats, "rows"] | None = None,
        prior: "Calibration | None" = None,
    ) -> "Calibration":
        """`correct` may hold chances. The slopes are pulled towards the prior's, or else 1."""
        from scipy.optimize import minimize  # slow to import, and serving never needs it

        design = np.column_stack([*_tails(log_probabilities), np.ones(len(correct))])
        counts = np.ones(len(correct)) if weights is None else weights
        # Platt's softened targets, and a pull towards leaving the slopes alone, suit few rows.
        right, wrong = counts @ correct, counts @ (1.0 - correct)
        targets = correct * (right + 1) / (right + 2) + (1.0 - correct) / (wrong + 2)
        start = np.array(astuple(prior or cls(1.0, 1.0, 0.0)))
        pull = np.array([1.0, 1.0, 0.01]) * _PRIOR_STRENGTH

        def loss(slopes: Floats) -> tuple[float, Floats]:
            logits, offset = design @ slopes, slopes - start
            value = counts @ (logits * (1 - targets) - log_sigmoid(logits)) + pull @ offset**2 / 2
            return value, (counts * (sigmoid(logits) - targets)) @ design + pull * offset

        bounds = [(0, None), (0, None), (None, None)]
        return cls(*map(float, minimize(loss, start, jac=True, bounds=bounds).x))

    def __call__(self, log_probabilities: Floats) -> Floats:
        low, high = _tails(log_probabilities)
        return sigmoid(self.low_slope * low + self.high_slope * high + self.intercept)

    def check(self, n_features: int, n_labels: int) -> None:
        require(max(map(abs, vars(self).values())) < 1e6, "moderate calibration weights")


def _tails(log_probabilities: Floats) -> tuple[Floats, Floats]:
    logs = np.minimum(np.maximum(log_probabilities, LOWEST_LOG), -_CLOSEST_TO_ONE)
    return logs, -np.log(-np.expm1(logs))
