"""What Prometheus is told."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
    multiprocess,
)
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from app.api.siblings import Siblings
from app.processes import is_running
from core.arrays import Floats
from core.query.types import Answers

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_CONFIDENCE_BUCKETS = (0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_CONFIDENCE = "labelset_model_confidence"
_MOST_MODELS, _OTHER_MODELS = 100, "(other)"
_NO_CONFIDENCE = np.empty(0)


class Predicted(NamedTuple):
    """What a model answered for some rows."""

    model: str
    rows: int
    accepted: int
    unfamiliar: int
    confidence: Floats

    @classmethod
    def of(cls, model: str, answers: Answers) -> "Predicted":
        accepted, unfamiliar, confidence = answers.accepted, answers.unfamiliar, answers.confidence
        return cls(
            model,
            len(answers),
            0 if accepted is None else int(np.count_nonzero(accepted)),
            0 if unfamiliar is None else int(np.count_nonzero(unfamiliar)),
            _NO_CONFIDENCE if confidence is None else confidence,
        )


class ServiceMetrics:
    """With siblings, the library keeps values in their shared folder, and a scrape sums them."""

    def __init__(self, count_models: Callable[[], int], siblings: Siblings | None) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter(
            "labelset_requests", "Requests.", ["method", "route", "status"], registry=registry
        )
        seconds = Histogram(
            "labelset_request_seconds",
            "Time to answer a request.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        # Finding a series by its labels would cost more than updating it.
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._rows = Counter("labelset_predicted_rows", "Rows predicted.", registry=registry)
        self._by_model = _ModelMetrics(registry)
        self._models = Gauge(
            "labelset_cached_models",
            "Models in memory.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        self._count_models, self._model_count = count_models, 0
        if siblings is None:
            ProcessCollector(registry=registry)
        else:
            self._registry = CollectorRegistry()
            self._registry.register(_EachProcess(siblings))
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._seconds(method, route).observe(seconds)

    def count_rows(self, predicted: Sequence[Predicted]) -> None:
        """A prediction may have loaded a model, so those are counted again too."""
        self._rows.inc(sum(each.rows for each in predicted))
        self._by_model.count(predicted)
        if (count := self._count_models()) != self._model_count:
            self._model_count = count
            self._models.set(count)

    def render(self, jobs: dict[str, int] | None) -> bytes:
        """`jobs` counts the unfinished ones by status, and is None while the database is down."""
        up = GaugeMetricFamily("labelset_database_up", "Whether the job database answers.")
        up.add_metric([], jobs is not None)
        unfinished = GaugeMetricFamily("labelset_jobs", "Unfinished jobs.", labels=["status"])
        for status, count in (jobs or {}).items():
            unfinished.add_metric([status], count)
        found = [_histogram(m) if m.name == _CONFIDENCE else m for m in self._registry.collect()]
        return generate_latest(_Snapshot([*found, up, unfinished]))


class _ModelMetrics:
    """Series for each model's name, up to a limit, past which names share one."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, meaning, ["model", *labels], registry=registry).labels)

        self._names: set[str] = set()
        self._rows = counter("labelset_model_rows", "Rows predicted.")
        self._accepted = counter("labelset_model_accepted_rows", "Rows accepted.")
        self._unfamiliar = counter("labelset_model_unfamiliar_rows", "Rows flagged as unfamiliar.")
        # A Histogram takes one value at a time, which is too slow for a file of a million rows.
        self._confidence = counter(_CONFIDENCE, "The confidence of answers.", "bucket")

    def count(self, predicted: Sequence[Predicted]) -> None:
        for name in {each.model for each in predicted}:
            own = [each for each in predicted if each.model == name]
            if len(self._names) < _MOST_MODELS:
                self._names.add(name)
            model = name if name in self._names else _OTHER_MODELS
            self._rows(model).inc(sum(each.rows for each in own))
            self._accepted(model).inc(sum(each.accepted for each in own))
            self._unfamiliar(model).inc(sum(each.unfamiliar for each in own))
            confidence = np.concatenate([each.confidence for each in own])
            if len(stated := confidence[~np.isnan(confidence)]):
                self._confidence(model, "sum").inc(float(stated.sum()))
                counts = np.bincount(np.searchsorted(_CONFIDENCE_BUCKETS, stated))
                for bucket in np.flatnonzero(counts).tolist():
                    self._confidence(model, str(bucket)).inc(int(counts[bucket]))


def _histogram(counters: Metric) -> Metric:
    """From each model's sum and its count in each bucket."""
    totals: dict[str, dict[str, float]] = {}
    for sample in counters.samples:
        if sample.name.endswith("_total"):
            totals.setdefault(sample.labels["model"], {})[sample.labels["bucket"]] = sample.value
    histogram = HistogramMetricFamily(counters.name, counters.documentation, labels=["model"])
    bounds = [*map(str, _CONFIDENCE_BUCKETS), "+Inf"]
    for model, own in totals.items():
        counts = np.cumsum([own.get(str(bucket), 0) for bucket in range(len(bounds))]).tolist()
        histogram.add_metric([model], list(zip(bounds, counts, strict=True)), own["sum"])
    return histogram


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


class _EachProcess(Collector):
    """The usual `process_*` metrics of every API process, labelled by `pid`."""

    def __init__(self, siblings: Siblings) -> None:
        self._siblings = siblings

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for pid in self._siblings.pids():
            if not is_running(pid):
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
                continue
            for family in ProcessCollector(pid=partial(str, pid), registry=None).collect():
                samples = [sample._replace(labels={"pid": str(pid)}) for sample in family.samples]
                family.samples = []
                families.setdefault(family.name, family).samples += samples
        return families.values()
