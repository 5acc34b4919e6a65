"""The record of how a model did on rows that it had not seen, and what that adds to answers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.calibration.confidence import Calibration
from core.calibration.guarantees import Acceptance, Coverage
from core.calibration.thresholds import Thresholds
from core.errors import CoreError
from core.metrics import LabelCounts, Scores
from core.query.types import OBJECTIVES, Answers, Objective, Query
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


def check_record(query: Query, held_out: HeldOut | None, allow_empty: bool) -> None:
    """That the held-out record covers the query."""
    promises = [name for name in ("accept", "coverage") if getattr(query, name) is not None]
    needs_thresholds = query.objective not in OBJECTIVES and query.thresholds is None
    if not promises and not needs_thresholds:
        return
    name = promises[0] if promises else f"The objective {query.objective}"
    if held_out is None or not (held_out.acceptances and held_out.coverage and held_out.thresholds):
        raise CoreError(
            f"{name} needs a record of held-out rows, which this model does not have. Calibrate "
            "it on fresh labelled rows, or train it again, with auto or with calibrate set to true."
        )
    if promises and query.known is not None and query.known.any():
        raise CoreError(f"{name} holds only for rows with no labels given. Leave out one of them.")
    if promises and query.allow_empty not in (None, allow_empty):
        raise CoreError(f"{name} holds only for the model's own allow_empty. Leave that out.")
    if query.accept is not None and query.thresholds is not None:
        raise CoreError("accept does not hold for your own thresholds. Use an objective instead.")
    if query.coverage is not None:
        held_out.coverage.quantile(query.coverage)
