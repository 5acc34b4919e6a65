"""Scoring a model on labelled rows, alone or against a baseline, or an algorithm on one split."""

import time
from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import scipy

from core.arrays import Bools, Floats, Ints, to_dense
from core.duplicates import clusters
from core.errors import CoreError
from core.estimator import Estimator
from core.examples import Examples
from core.folds import Split
from core.frame import Frame
from core.metrics import LabelCounts, Scores, Tally
from core.model import Model
from core.monitor import SILENT, Monitor
from core.query.answering import answer
from core.query.rules import Rules
from core.query.types import OBJECTIVES, Objective, Query

_BUCKETS = 60
_LEVEL = 0.95


class Difference(NamedTuple):
    """The model's score less the baseline's."""

    score: str
    difference: float
    low: float
    high: float


def compare(
    model: Tally, baseline: Tally, clusters: Annotated[Ints, "rows"], weights: Floats | None
) -> tuple[Difference, ...]:
    """The delete-a-group jackknife, for each score that both models have.

    Clusters of rows are dealt into B buckets, and d_b is the difference without bucket b:
    half width = t(B - 1) * sqrt((B - 1) * variance(d_b))
    """
    n_clusters = int(clusters.max()) + 1
    if n_clusters < 2:
        raise CoreError("A comparison needs at least two different rows, of different groups.")
    count = min(_BUCKETS, n_clusters)
    buckets = np.random.default_rng(0).permutation(n_clusters)[clusters] % count
    weights = np.ones(len(clusters)) if weights is None else weights

    def differences(own: Floats) -> Floats:
        ours, theirs = (np.array(astuple(t.scores(own)), float) for t in (model, baseline))
        result: Floats = ours - theirs
        return result

    whole = differences(weights)
    partial = np.array([differences(weights * (buckets != bucket)) for bucket in range(count)])
    partial = np.where(np.isnan(partial), whole, partial)
    half_width = scipy.special.stdtrit(count - 1, (1 + _LEVEL) / 2) * np.sqrt(
        (count - 1) * partial.var(axis=0)
    )
    lines = zip(fields(Scores), whole.tolist(), half_width.tolist(), strict=True)
    return tuple(Difference(f.name, d, d - r, d + r) for f, d, r in lines if not np.isnan(d))


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    labels: LabelCounts
    predict_seconds: float
    fit_seconds: float | None = None
    trained_rows: int | None = None
    """Rows with the same features as a training row; None if the model cannot tell."""
    comparison: tuple[Difference, ...] = ()
    on_shared_labels: Difference | None = None
    """The difference in the objective on the labels that both models have, if not all are."""

    def to_json(self) -> dict[str, Any]:
        counts = {name: values.tolist() for name, values in vars(self.labels).items()}
        return asdict(self) | {"labels": counts}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Evaluation":
        counts = {name: np.array(values, np.int64) for name, values in document["labels"].items()}
        parts: dict[str, Any] = {
            "scores": Scores(**document["scores"]),
            "labels": LabelCounts(**counts),
            "comparison": tuple(Difference(*entry) for entry in document["comparison"]),
        }
        return cls(**document | parts)


class Baseline(NamedTuple):
    model: Model
    frame: Frame
    """The same rows, with this model's features."""
    labels: Annotated[Ints, "labels"]
    """Where each of this model's labels is among those of the examples."""


def evaluate(
    model: Model,
    examples: Examples,
    objective: Objective = "exact_match",
    baseline: Baseline | None = None,
    unlearned: Annotated[Bools, "labels"] | None = None,
) -> Evaluation:
    """Labels of `examples` beyond the model's are all missed, as are the `unlearned` ones."""
    examples = model.completed(examples)
    tally, seconds = _tally(
        model, examples.frame, np.arange(model.n_labels), examples, objective, unlearned
    )
    trained = model.trained_rows(examples.frame)
    evaluation = Evaluation(tally.scores(examples.weights), tally.counts(), seconds, None, trained)
    if baseline is None:
        return evaluation
    other, _ = _tally(*baseline, examples, objective)
    ids, shared = clusters(examples), baseline.labels[baseline.labels < model.n_labels]
    evaluation = replace(evaluation, comparison=compare(tally, other, ids, examples.weights))
    if not 0 < len(shared) < max(model.n_labels, len(baseline.labels)):
        return evaluation
    differences = compare(tally.only(shared), other.only(shared), ids, examples.weights)
    return replace(evaluation, on_shared_labels={d.score: d for d in differences}[objective])


def try_split(
    estimator: Estimator,
    examples: Examples,
    split: Split,
    objective: Objective = "exact_match",
    rules: Rules | None = None,
    monitor: Monitor = SILENT,
) -> Evaluation:
    if objective not in OBJECTIVES:
        estimator = replace(estimator, calibrate=True)  # Thresholds come from held-out rows.
    start = time.perf_counter()
    model = estimator.fit_examples(examples.take(split.train), rules, monitor)
    seconds = time.perf_counter() - start
    # The model has these labels only because the test rows do, so a hit on one is a leak.
    unlearned = model.completed(examples.take(split.train)).sparse_labels.sum(axis=0) == 0
    evaluation = evaluate(model, examples.take(split.test), objective, unlearned=unlearned)
    return replace(evaluation, fit_seconds=seconds)


def _tally(
    model: Model,
    frame: Frame,
    labels: Ints,
    examples: Examples,
    objective: Objective,
    unlearned: Bools | None = None,
) -> tuple[Tally, float]:
    """Also the seconds that the answers took, without the probabilities that only scores need."""
    query, conditions = model.check_query(Query(objective=objective)), model.conditions
    tally, seconds = Tally(examples.sparse_labels, examples.known), 0.0

    def placed(values: Floats | Bools) -> Any:
        wide = np.zeros((len(values), examples.n_labels), values.dtype)
        wide[:, labels] = values
        return wide

    start = time.perf_counter()
    for rows, posterior in model.posteriors(frame):
        conditional = conditions.apply(posterior)
        sets = answer(conditional, query, generative=False).sets
        seconds += time.perf_counter() - start

        truth = to_dense(examples.sparse_labels[rows]) > 0
        own, known = truth[:, labels], examples.known
        logs = conditions.log_likelihood(
            posterior, own, None if known is None else known[np.ix_(rows, labels)]
        )
        if logs is not None:
            logs[own.sum(axis=1) < truth.sum(axis=1)] = -np.inf
        if unlearned is not None:
            sets = sets & ~(own & unlearned)
        tally.add(rows, placed(sets), logs, placed(conditional.marginals[0]))
        start = time.perf_counter()
    return tally, seconds
