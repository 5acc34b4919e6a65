"""Labels that are sure and labels that are possible, by split conformal prediction.

A row's score is its worst label, max_l |truth_l - marginal_l|. With q a quantile of the held-out
scores, a new row's true set holds every label above q and none below 1 - q.
"""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np

from core.arrays import Bools, Floats
from core.errors import CoreError
from core.state import Stored, require

OUT_OF_REACH = 2.0
"""The score of a row with a label that the model does not have."""


def worst_errors(marginals: Floats, truth: Bools) -> Annotated[Floats, "rows"]:
    errors: Floats = np.abs(truth - marginals).max(axis=1)
    return errors


@dataclass(frozen=True)
class Coverage(Stored, kind="coverage"):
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
