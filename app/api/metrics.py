"""What Prometheus is told."""

from collections.abc import Callable, Iterable
from functools import cache, partial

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
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.api.siblings import Siblings
from app.processes import is_running

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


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

    def count_rows(self, predicted: int) -> None:
        """A prediction may have loaded a model, so those are counted again too."""
        self._rows.inc(predicted)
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
        return generate_latest(_Snapshot([*self._registry.collect(), up, unfinished]))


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
