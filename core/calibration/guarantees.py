"""Finite-sample guarantees from held-out rows: `accept` and `coverage`."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import bdtr

from core.arrays import Bools, Floats, Ints
from core.calibration.confidence import LOWEST_LOG, Calibration
from core.errors import CoreError
from core.query.types import Objective
from core.state import Stored, require

_RISK = 0.1
"""The chance, over the draw of the held-out rows, that the promise is broken."""

_STARTS = (1, 3, 9, 27)
_GROWTH = 1.02
_LEVELS = (0.999, 0.998, 0.995, *(percent / 100 for percent in range(99, 0, -1)))
OUT_OF_REACH = 2.0
"""The score of a row with a label that the model does not have."""


class Cutoff(NamedTuple):
    level: float
    log_probability: float
    """Answers that reach it are accepted. Unlike confidence, it does not round to 1."""
    confidence: float
    share: float
    """Of the held-out rows that it accepts."""


@dataclass(frozen=True)
class Acceptance(Stored, kind="acceptance"):
    """How one objective's answers did on independent, fully labelled rows, surest first.

    Learn then Test (Angelopoulos et al., 2021): each cutoff is a hypothesis, "the answers above it
    are right less often than the level", and only a cutoff whose hypothesis is rejected is used.
    """

    objective: Objective
    calibration: Calibration
    log_probabilities: Annotated[Floats, "rows"]
    correct: Annotated[Bools, "rows"]

    @classmethod
    def of(
        cls,
        objective: Objective,
        calibration: Calibration,
        log_probabilities: Floats,
        correct: Bools,
    ) -> "Acceptance":
        logs = np.maximum(log_probabilities, LOWEST_LOG)
        order = np.argsort(-logs, kind="stable")
        return cls(objective, calibration, logs[order], correct[order])

    @property
    def rows(self) -> int:
        return len(self.correct)

    def cutoff(self, level: float) -> Cutoff | None:
        """The lowest that is guaranteed; None if none is."""
        count = self._most_accepted(level)
        if not count:
            return None
        lowest = self.log_probabilities[count - 1] if count < self.rows else -np.inf
        confidence = self.calibration(np.array([lowest]))[0] if count < self.rows else 0
        return Cutoff(level, float(lowest), float(confidence), count / self.rows)

    @cached_property
    def best_level(self) -> float | None:
        """The highest round level that is guaranteed."""
        return next((level for level in _LEVELS if self._most_accepted(level)), None)

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.diff(self.log_probabilities) <= 0).all(), "held-out answers in order")

    def _most_accepted(self, level: float) -> int:
        """Tests ever larger counts of the surest rows, by the fallback procedure (Wiens, 2003).

        p(count) = P(Binomial(count, 1 - level) <= errors among them)

        A test that passes hands its risk to the next, and one that fails loses it. A plain fixed
        sequence would end at one early error, so the risk is staked in parts, at several starts.
        """
        if not self.rows or not 0 < level < 1:
            return 0
        stake = _RISK / len(_STARTS)
        fewest = ceil(log(stake) / log(level))  # that can pass, without a single error
        starts = np.minimum(fewest * np.array(_STARTS, float), self.rows).astype(np.int64)
        steps = starts[0] * _GROWTH ** np.arange(log(self.rows / starts[0], _GROWTH))
        wanted = np.concatenate([starts, steps.astype(np.int64), [self.rows]])
        counts, places = np.unique(self._tie_ends[wanted - 1], return_inverse=True)
        stakes = stake * np.bincount(places[: len(starts)], minlength=len(counts))
        p_values = bdtr(self._errors[counts - 1], counts, 1 - level)

        most, risk = 0, 0.0
        for count, p_value, added in zip(counts, p_values.tolist(), stakes.tolist(), strict=True):
            risk += added
            if risk and p_value <= risk:
                most = count
            else:
                risk = 0.0
        return int(most)

    @cached_property
    def _errors(self) -> Ints:
        return (~self.correct).cumsum()

    @cached_property
    def _tie_ends(self) -> Ints:
        """How many rows are at least as sure as each, as no cutoff parts equal answers."""
        return (-self.log_probabilities).searchsorted(-self.log_probabilities, "right")


def worst_errors(marginals: Floats, truth: Bools) -> Annotated[Floats, "rows"]:
    errors: Floats = np.abs(truth - marginals).max(axis=1)
    return errors


@dataclass(frozen=True)
class Coverage(Stored, kind="coverage"):
    """Sure and possible labels, by split conformal prediction.

    A row's score is its worst label, max_l |truth_l - marginal_l|. With q a quantile of the
    held-out scores, a new row's true set holds every label above q and none below 1 - q.
    """

    scores: Annotated[Floats, "rows"]
    """Of independent, fully labelled rows, in increasing order."""

    def bounds(
        self, marginals: Annotated[Floats, "rows labels"], level: float
    ) -> tuple[Bools, Bools]:
        """The sure labels, and the others that are possible."""
        quantile = self.quantile(level)
        sure = marginals > quantile
        return sure, ~sure & (1 - marginals <= quantile)

    def quantile(self, level: float) -> float:
        """q = the ceil((rows + 1) * level)-th score.

        With too few rows for that, every label is possible. Below a half, a label could be both
        needed and barred.
        """
        place = ceil((len(self.scores) + 1) * level)
        quantile = float(self.scores[min(place, len(self.scores)) - 1]) if len(self.scores) else 1
        if quantile >= OUT_OF_REACH:
            raise CoreError(
                f"coverage {level:g} is out of reach, as too many calibration rows have labels "
                "that the model lacks. Train it on those labels, or lower coverage."
            )
        return max(quantile, 0.5) if place <= len(self.scores) else 1.0

    def check(self, n_features: int, n_labels: int) -> None:
        require((np.diff(self.scores) >= 0).all(), "conformal scores in order")
