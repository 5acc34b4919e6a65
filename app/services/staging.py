"""Placing an order: the checks that every kind of job shares, and the spooling of its rows."""

from collections.abc import Iterable

from app.api.intake.payload import Payload
from app.data.dataset import Dataset
from app.data.summary import DataSummary
from app.limits import Limits
from app.services.recipes import Recipe
from app.services.tasks import Order, Task
from app.store.spool import Spool
from core.estimator import memory_needed
from core.examples import Examples


def check_memory(recipes: Iterable[Recipe], dataset: Dataset, limits: Limits) -> int:
    """Refuse a fit that cannot succeed. Returns what the hungriest one needs."""
    assert dataset.labels is not None
    examples = Examples(dataset.values, dataset.labels, dataset.schema.categorical)
    needed, algorithm = max((memory_needed(r.estimator(0), examples), r.algorithm) for r in recipes)
    limits.check("max_memory_bytes", needed, f"bytes of memory to fit {algorithm} (an estimate)")
    return needed


def staged_spool(payload: Payload) -> Spool:
    """Where a request's rows wait until its job is accepted."""
    return Spool(payload.path("spool"))


def stage(task: Task, dataset: Dataset, payload: Payload, memory: int = 0) -> Order:
    return Order(
        task=task,
        data=DataSummary.of(dataset),
        fingerprint=staged_spool(payload).write_examples(dataset),
        warnings=list(dataset.warnings),
        memory=memory,
    )
