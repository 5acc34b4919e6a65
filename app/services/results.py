"""What cross-validation and audits find. It is stored with jobs, so a new field needs a default."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Annotated, Any

import numpy as np

from core.evaluation import Evaluation
from core.metrics import LabelCounts, Scores
from core.query.types import Objective
from labelset.documented import OMIT_NONE, Documented
from labelset.evaluation import DriftResult, LabelMetrics, Metrics, ScoringResult, per_label
from labelset.options import Recipe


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
        scores=_across(scores, fmean),
        spread=_across(scores, stdev),
        fold_scores=[Metrics.of(fold) for fold in scores],
        per_label=per_label(LabelCounts(*np.sum(counts, axis=0)), labels),
        fit_seconds=fmean(fold.fit_seconds or 0 for fold in folds),
        predict_seconds=fmean(fold.predict_seconds for fold in folds),
    )


def _across(folds: Sequence[Scores], combine: Callable[[list[float]], float]) -> Metrics:
    columns = {name: [getattr(fold, name) for fold in folds] for name in Metrics.model_fields}
    return Metrics.model_validate(
        {name: None if None in values else combine(values) for name, values in columns.items()}
    )
