"""The record of how a model did on rows that it had not seen, and what that adds to answers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.calibration.acceptance import Acceptance
from core.calibration.confidence import Calibration
from core.calibration.coverage import Coverage
from core.calibration.thresholds import Thresholds
from core.metrics import LabelCounts, Scores
from core.query.types import Answers, Objective, Query
from core.state import Stored, require


@dataclass(frozen=True)
class HeldOut(Stored, kind="held_out"):
    """From out-of-fold predictions, or from fresh rows. Scores and bins are of `exact_match`."""

    scores: Scores
    labels: LabelCounts
    calibration: Calibration
    bin_rows: Annotated[Ints, "bins"]
    """The held-out rows in bins of about equal size, from least to most confident."""
    bin_confidence: Annotated[Floats, "bins"]
    bin_lowest_confidence: Annotated[Floats, "bins"]
    bin_correct: Annotated[Ints, "bins"]
    acceptances: tuple[Acceptance, ...] = ()
    """One for each objective. Older models have none, nor the next three."""
    coverage: Coverage | None = None
    thresholds: Thresholds | None = None
    answer_shares: Annotated[Floats, "labels"] | None = None
    """Of the rows whose best set had each label, known or not."""
    fresh: bool = False
    """The rows were given after training."""

    def acceptance(self, objective: Objective = "exact_match") -> Acceptance | None:
        return next((a for a in self.acceptances if a.objective == objective), None)

    def annotate(self, answers: Answers, query: Query, is_usual: bool) -> None:
        """Adds confidence and guarantees. The record says nothing of a query that is not usual."""
        acceptance = self.acceptance(query.objective)
        calibration = self.calibration if acceptance is None else acceptance.calibration
        answers.confidence = confidence = calibration(answers.log_probability)
        if not is_usual or (acceptance is None and query.objective != "exact_match"):
            confidence[:] = np.nan
        elif query.known is not None:
            confidence[query.known.any(axis=1)] = np.nan

        if query.accept is not None and acceptance is not None:
            cutoff = acceptance.cutoff(query.accept)
            least = cutoff.log_probability if cutoff else np.inf
            answers.accepted = answers.log_probability >= least
            if answers.unfamiliar is not None:
                answers.accepted &= ~answers.unfamiliar
        if query.coverage is not None and self.coverage is not None:
            assert answers.marginals is not None
            answers.sure, answers.possible = self.coverage.bounds(answers.marginals, query.coverage)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.bin_rows) and self.bin_rows.min() > 0, "rows in every held-out bin")
