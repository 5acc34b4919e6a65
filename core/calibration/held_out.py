"""The record of how a model did on rows that it had not seen, and what that adds to answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints
from core.calibration.confidence import LOWEST_LOG, Calibration
from core.calibration.guarantees import Acceptance, Coverage, Precision, rows_needed
from core.calibration.thresholds import Thresholds
from core.errors import CoreError
from core.metrics import LabelCounts, Scores
from core.query.types import OBJECTIVES, Answers, Objective, Query
from core.state import Stored, require

FEWEST_ROWS = rows_needed(0.9)
"""With fewer labelled rows there is no confidence and no guarantee."""
UNTESTED_THRESHOLD = 0.2
"""For micro and macro F1 where no row could be held out: half the F1 that names tend to reach."""
_UNKNOWN_LABELS = (
    "{:.0%} of the held-out rows have unknown labels, which the guarantees must count as wrong. "
    "For more, calibrate on random rows with every label known."
)
_CHECKED_ROWS = (
    " If the training labels have errors, as an LLM's do, check a few hundred random rows, and "
    "train with those as `calibration_dataset`."
)
_OLDER_RECORD = (
    "This model was calibrated by an earlier release, so its guarantees can be too high where "
    "rows are near copies, unfamiliar or partly labelled, or labels are rare. Calibrate it on "
    "fresh labelled rows, or train it again."
)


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
    precision: Precision | None = None
    """Records from before 0.3.0 have none, nor the next three."""
    distinct_rows: int | None = None
    """Copies and near copies count once."""
    partly_known: float = 0.0
    """The share of the rows that have an unknown label."""
    hamming_without_labels: float | None = None

    @cached_property
    def has_too_few_rows(self) -> bool:
        return self.distinct_rows is not None and self.distinct_rows < FEWEST_ROWS

    def acceptance(self, objective: Objective = "exact_match") -> Acceptance | None:
        return next((a for a in self.acceptances if a.objective == objective), None)

    def annotate(self, answers: Answers, query: Query, is_usual: bool) -> None:
        """Adds confidence and guarantees. The record says nothing of a query that is not usual."""
        acceptance = self.acceptance(query.objective)
        calibration = self.calibration if acceptance is None else acceptance.calibration
        answers.confidence = confidence = calibration(answers.log_probability)
        is_recorded = is_usual and (acceptance is not None or query.objective == "exact_match")
        if not is_recorded or self.has_too_few_rows:
            confidence[:] = np.nan
        elif query.known is not None:
            confidence[query.known.any(axis=1)] = np.nan
        if not query.guarantees:
            return

        is_served = np.full(len(answers), not self.has_too_few_rows)
        if answers.unfamiliar is not None:
            is_served &= ~answers.unfamiliar
        if query.accept is not None and acceptance is not None:
            cutoff = acceptance.cutoff(query.accept)
            least = cutoff.log_probability if cutoff else np.inf
            answers.accepted = is_served & (
                np.maximum(answers.log_probability, LOWEST_LOG) >= least
            )
        if query.coverage is not None and self.coverage is not None:
            assert answers.marginals is not None
            coverage = Coverage(np.empty(0)) if self.has_too_few_rows else self.coverage
            answers.sure, answers.possible = coverage.bounds(answers.marginals, query.coverage)
        if query.precision is not None and self.precision is not None:
            assert answers.marginals is not None
            threshold = self.precision.threshold(query.precision)
            least = threshold.marginal if threshold else np.inf
            answers.applied = is_served[:, None] & (answers.marginals >= least)

    def caveats(self) -> list[str]:
        """What limits all of its guarantees."""
        if self.has_too_few_rows:
            return [too_few_rows(self.distinct_rows or 0, Query())]
        if self.precision is None:
            return [_OLDER_RECORD]
        return [_UNKNOWN_LABELS.format(max(self.partly_known, 0.01))] if self.partly_known else []

    def warnings(self, query: Query) -> Iterator[str]:
        """Why a reply promises less than the query asks for."""
        if self.has_too_few_rows:
            yield too_few_rows(self.distinct_rows or 0, query)
            return
        if not query.guarantees:
            return
        remedy = "" if self.fresh else _CHECKED_ROWS
        if (
            (level := query.accept)
            and (own := self.acceptance(query.objective))
            and not own.cutoff(level)
        ):
            why = _unreached("accept", level, own.rows, own.best_level)
            yield f"No row is accepted, {why}{remedy}"
        if (
            (level := query.precision)
            and (labels := self.precision)
            and not labels.threshold(level)
        ):
            why = _unreached("precision", level, labels.rows, labels.best_level)
            yield f"No label is applied, {why}{remedy}"
        if (level := query.coverage) and self.coverage and self.coverage.quantile(level) == 1:
            rows = len(self.coverage.scores)
            yield f"Every label is possible: {_held_out(rows)} say no more at `coverage={level:g}`."
        yield from self.caveats()

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.bin_rows) and self.bin_rows.min() > 0, "rows in every held-out bin")


def annotate_untested(answers: Answers, query: Query) -> None:
    """For a model of which no row could be held out: as with too few rows, nothing is promised."""
    none = np.zeros(answers.sets.shape, bool)
    answers.confidence = np.full(len(answers), np.nan)
    if query.accept is not None:
        answers.accepted = np.zeros(len(answers), bool)
    if query.coverage is not None:
        answers.sure, answers.possible = none, ~none
    if query.precision is not None:
        answers.applied = none


def check_record(query: Query, held_out: HeldOut | None, allow_empty: bool) -> None:
    """That the held-out record covers the query."""
    promises = list(query.guarantees)
    needs_thresholds = query.objective not in OBJECTIVES and query.thresholds is None
    if not promises and not needs_thresholds:
        return
    name = f"`{promises[0]}`" if promises else f"The objective {query.objective}"
    if held_out is None or not (held_out.acceptances and held_out.coverage and held_out.thresholds):
        raise CoreError(
            f"{name} needs a record of held-out rows, which this model does not have. Calibrate "
            f"it on at least {FEWEST_ROWS} fresh labelled rows, or train it again, with auto or "
            "with `params.calibrate=true`."
        )
    if query.precision is not None and held_out.precision is None:
        raise CoreError(
            "`precision` needs a record that this model's release did not make. Calibrate it on "
            "fresh labelled rows, or train it again."
        )
    if promises and query.known is not None and query.known.any():
        raise CoreError(f"{name} holds only for rows with no labels given. Leave out one of them.")
    if promises and query.allow_empty not in (None, allow_empty):
        raise CoreError(f"{name} holds only for the model's own `allow_empty`. Leave that out.")
    if query.accept is not None and query.thresholds is not None:
        raise CoreError(
            "`accept` does not hold for your own `thresholds`. Use an objective instead."
        )
    if query.coverage is not None:
        held_out.coverage.quantile(query.coverage)


def too_few_rows(rows: int, query: Query) -> str:
    levels = {name: level for name, level in query.guarantees.items() if name != "coverage"}
    return (
        f"There is no confidence and no guarantee, as that takes {FEWEST_ROWS} distinct labelled "
        f"rows, and the model has {_held_out(rows)}."
    ) + "".join(
        f" `{name}={level:g}` takes at least {rows_needed(level):,}."
        for name, level in levels.items()
        if rows_needed(level) > FEWEST_ROWS
    )


def _unreached(name: str, level: float, rows: int, best: float | None) -> str:
    needed = rows_needed(level)
    return (
        f"as {_held_out(rows)} cannot guarantee `{name}={level:g}`"
        + (f", which takes at least {needed:,}. " if rows < needed else ". ")
        + (f"The best level that can be is {best:g}." if best else "No level can be.")
    )


def _held_out(rows: int) -> str:
    return f"{rows:,} held-out row{'' if rows == 1 else 's'}"
