"""What jobs find. Results are stored with their jobs, so a new field needs a default."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Annotated, Any

import numpy as np

from app.services.recipes import Recipe
from app.services.scores import LabelMetrics, Metrics, per_label
from core.evaluation import Evaluation
from core.metrics import LabelCounts
from core.query.types import Objective
from labelset.validation import OMIT_NONE, Documented


class ModelId(Documented):
    name: str
    version: int


class Interval(Documented):
    """A difference with its paired 95% interval."""

    difference: float
    low: float
    high: float


class ScoringResult(Documented):
    objective: Objective
    scores: Metrics
    per_label: dict[str, LabelMetrics]
    predict_seconds: float
    trained_rows: Annotated[int | None, OMIT_NONE] = None
    """Rows with the features of a training row. Absent if the model cannot tell."""
    baseline: Annotated[ModelId | None, OMIT_NONE] = None
    comparison: Annotated[dict[str, Interval] | None, OMIT_NONE] = None
    """With a baseline: for each score, the model's less the baseline's."""


class Contender(Documented):
    rank: int
    algorithm: str
    params: dict[str, Any]
    scores: Metrics
    """The mean over folds."""
    spread: Metrics
    """The sample standard deviation over folds."""
    fold_scores: list[Metrics]
    per_label: dict[str, LabelMetrics]
    """From the folds' predictions pooled."""
    fit_seconds: float
    """The mean for one fold."""
    predict_seconds: float


class ComparisonResult(Documented):
    objective: Objective
    folds: int
    seed: int
    ranking: list[Contender]
    """Best first by the objective's own metric; ties keep the order of the request."""


class Suspect(Documented):
    row: int
    """Its place in the input, from 1."""
    id: Annotated[str | None, OMIT_NONE] = None
    given: list[str]
    suggested: list[str]
    score: float
    """From 0 to 1: the higher, the more doubtful the given set."""


class AuditResult(Documented):
    suspects: list[Suspect]
    """Most doubtful first."""


class ColumnDrift(Documented):
    name: str
    score: float
    """From 0, for values spread as in training, to 1."""
    drifted: bool


class LabelDrift(Documented):
    name: str
    expected: float
    """The share of rows that the model gives it, or is expected to, on rows like training's."""
    observed: float
    """The same on these rows."""
    drifted: bool


class DriftResult(Documented):
    columns: list[ColumnDrift]
    """Worst first, and at most 1,000; so are the labels."""
    labels: list[LabelDrift]
    unfamiliar: float
    """The share of rows that are unfamiliar."""


Result = ScoringResult | ComparisonResult | AuditResult | DriftResult


def rank(
    trials: Sequence[tuple[Recipe, list[Evaluation]]], objective: Objective, labels: Sequence[str]
) -> list[Contender]:
    ordered = sorted(trials, key=lambda t: -fmean(getattr(f.scores, objective) for f in t[1]))
    return [_contender(place, *trial, labels) for place, trial in enumerate(ordered, start=1)]


def _contender(
    place: int, recipe: Recipe, folds: list[Evaluation], labels: Sequence[str]
) -> Contender:
    scores = [fold.scores for fold in folds]
    counts = [(fold.labels.hits, fold.labels.support, fold.labels.predicted) for fold in folds]
    return Contender(
        rank=place,
        algorithm=recipe.algorithm,
        params=recipe.params,
        scores=Metrics.across(scores, fmean),
        spread=Metrics.across(scores, stdev),
        fold_scores=[Metrics.of(fold) for fold in scores],
        per_label=per_label(LabelCounts(*np.sum(counts, axis=0)), labels),
        fit_seconds=fmean(fold.fit_seconds or 0 for fold in folds),
        predict_seconds=fmean(fold.predict_seconds for fold in folds),
    )
