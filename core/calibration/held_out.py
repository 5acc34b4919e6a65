"""From a model's own probability to the chance that its answer is entirely right."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit

from core.arrays import Bools, Floats, Ints, log_sigmoid
from core.metrics import LabelCounts, Scores
from core.state import Stored, require

_CLOSEST_TO_ONE = 1e-12
_LOWEST_LOG = -200.0
_PRIOR_STRENGTH = 2.0
_BINS = 100


@dataclass(frozen=True)
class Calibration(Stored, kind="calibration"):
    """Beta calibration (Kull et al., 2017), which never reorders two answers."""

    low_slope: float
    high_slope: float
    intercept: float

    @classmethod
    def fit(cls, log_probabilities: Floats, correct: Bools) -> "Calibration":
        from scipy.optimize import minimize  # slow to import, and serving never needs it

        design = np.column_stack([*_tails(log_probabilities), np.ones(len(correct))])
        # Platt's softened targets, and a pull towards leaving the slopes alone, suit few rows.
        right, wrong = correct.sum(), (~correct).sum()
        targets = np.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))
        identity, pull = np.array([1.0, 1.0, 0.0]), np.array([1.0, 1.0, 0.01]) * _PRIOR_STRENGTH

        def loss(weights: Floats) -> tuple[float, Floats]:
            logits, offset = design @ weights, weights - identity
            value = (logits * (1 - targets) - log_sigmoid(logits)).sum() + pull @ offset**2 / 2
            return value, (expit(logits) - targets) @ design + pull * offset

        bounds = [(0, None), (0, None), (None, None)]
        return cls(*map(float, minimize(loss, identity, jac=True, bounds=bounds).x))

    def __call__(self, log_probabilities: Floats) -> Floats:
        low, high = _tails(log_probabilities)
        return expit(self.low_slope * low + self.high_slope * high + self.intercept)

    def check(self, n_features: int, n_labels: int) -> None:
        require(max(map(abs, vars(self).values())) < 1e6, "moderate calibration weights")


class Outcome(NamedTuple):
    """What happened on some held-out rows."""

    truth: Bools
    predicted: Bools
    log_probability: Floats
    log_probability_of_truth: Floats | None


@dataclass(frozen=True)
class HeldOut(Stored, kind="held_out"):
    """How the model's recipe did on training rows that were kept from it."""

    scores: Scores
    labels: LabelCounts
    calibration: Calibration
    bin_rows: Annotated[Ints, "bins"]
    """The held-out rows in bins of about equal size, from least to most confident."""
    bin_confidence: Annotated[Floats, "bins"]
    bin_lowest_confidence: Annotated[Floats, "bins"]
    bin_correct: Annotated[Ints, "bins"]

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> "HeldOut":
        *columns, of_truths = zip(*outcomes, strict=True)
        truth, predicted, claimed = map(np.concatenate, columns)
        of_truth = None if of_truths[0] is None else np.concatenate(of_truths)
        correct = (truth == predicted).all(axis=1)
        calibration = Calibration.fit(claimed, correct)
        confidence = calibration(claimed)
        bins = np.array_split(confidence.argsort(kind="stable"), min(_BINS, len(correct)))
        return cls(
            Scores.of(truth, predicted, of_truth),
            LabelCounts.of(truth, predicted),
            calibration,
            np.array([len(rows) for rows in bins]),
            np.array([confidence[rows].mean() for rows in bins]),
            np.array([confidence[rows[0]] for rows in bins]),
            np.array([correct[rows].sum() for rows in bins]),
        )

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.bin_rows) and self.bin_rows.min() > 0, "rows in every held-out bin")


def _tails(log_probabilities: Floats) -> tuple[Floats, Floats]:
    logs = np.minimum(np.maximum(log_probabilities, _LOWEST_LOG), -_CLOSEST_TO_ONE)
    return logs, -np.log(-np.expm1(logs))
