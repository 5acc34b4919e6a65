"""The core's scores, with their labels named and their folds summed up."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from app.services.recipes import Recipe
from core.evaluation.scoring import Evaluation
from core.metrics import LabelCounts, Scores
from core.query.types import Objective


class _Report(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Metrics(_Report):
    exact_match: float
    hamming: float
    """The share of single labels that are right: higher is better."""
    jaccard: float
    f1: float
    """The mean over rows."""
    micro_f1: float
    macro_f1: float
    log_loss: float | None
    """The mean of -ln P(true set); null where that is infinite or known only through samples."""

    @classmethod
    def of(cls, scores: Scores) -> "Metrics":
        return cls(**asdict(scores))

    @classmethod
    def across(cls, folds: Sequence[Scores], combine: Callable[[list[float]], float]) -> "Metrics":
        columns = {name: [getattr(fold, name) for fold in folds] for name in cls.model_fields}
        return cls.model_validate(
            {name: None if None in values else combine(values) for name, values in columns.items()}
        )


class LabelMetrics(_Report):
    precision: float
    recall: float
    f1: float
    support: int


def per_label(counts: LabelCounts, names: Sequence[str]) -> dict[str, LabelMetrics]:
    columns = zip(names, counts.precision, counts.recall, counts.f1, counts.support, strict=True)
    return {
        name: LabelMetrics(precision=precision, recall=recall, f1=f1, support=int(support))
        for name, precision, recall, f1, support in columns
    }


class ScoringResult(_Report):
    objective: Objective
    scores: Metrics
    per_label: dict[str, LabelMetrics]
    predict_seconds: float


class Contender(_Report):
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


class ComparisonResult(_Report):
    objective: Objective
    folds: int
    seed: int
    ranking: list[Contender]
    """Best first by the objective's own metric; ties keep the order of the request."""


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
