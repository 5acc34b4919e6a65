"""Scoring a fitted model, and cross-validating several algorithms on the same folds."""

import time
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from core.arrays import Bools, Ints, Matrix
from core.estimator import Estimator
from core.examples import Examples
from core.metrics import LabelCounts, Scores
from core.model import Model
from core.monitor import SILENT, Monitor
from core.parallel import in_parallel
from core.query.types import Objective, Query


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    labels: LabelCounts
    predict_seconds: float
    fit_seconds: float | None = None


class LabelSummary(NamedTuple):
    cardinality: float
    density: float
    distinct_sets: int

    @classmethod
    def of(cls, labels: Bools) -> "LabelSummary":
        distinct = len(np.unique(np.packbits(labels, axis=1), axis=0))
        return cls(float(labels.sum(axis=1).mean()), float(labels.mean()), distinct)


def evaluate(
    model: Model,
    values: Matrix,
    truth: Bools,
    objective: Objective = "exact_match",
    fit_seconds: float | None = None,
) -> Evaluation:
    """Columns of `truth` beyond the model's labels are ones that it has never met: all missed."""
    start = time.perf_counter()
    predicted = model.answer(values, Query(objective=objective)).sets
    predict_seconds = time.perf_counter() - start
    predicted = np.pad(predicted, ((0, 0), (0, truth.shape[1] - model.n_labels)))
    is_possible = not truth[:, model.n_labels :].any()
    of_truth = model.log_probability(values, truth[:, : model.n_labels]) if is_possible else None
    scores, counts = Scores.of(truth, predicted, of_truth), LabelCounts.of(truth, predicted)
    return Evaluation(scores, counts, predict_seconds, fit_seconds)


def cross_validate(
    estimators: Sequence[Estimator],
    examples: Examples,
    folds: Ints,
    objective: Objective = "exact_match",
    monitor: Monitor = SILENT,
) -> list[list[Evaluation]]:
    """For each estimator, an evaluation for each fold. `folds` holds each row's test fold."""

    def try_fold(task: tuple[Estimator, int]) -> Evaluation:
        estimator, fold = task
        seen, unseen = examples.split(folds == fold)
        start = time.perf_counter()
        fitted = copy(estimator).fit(seen.values, seen.labels, categorical=seen.categorical)
        seconds = time.perf_counter() - start
        return evaluate(fitted.model_, unseen.values, unseen.labels, objective, seconds)

    names = np.unique(folds).tolist()
    tasks = list(product(estimators, names))
    done: list[Evaluation] = []
    monitor.progress(0, len(tasks))
    for evaluation in in_parallel(try_fold, tasks):
        done.append(evaluation)
        monitor.progress(len(done), len(tasks))
    return [done[start : start + len(names)] for start in range(0, len(done), len(names))]
