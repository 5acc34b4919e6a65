"""Training: checking a request, and later fitting its model."""

import time
from datetime import UTC, datetime
from importlib.metadata import version

from app.api.intake.parsing import parse
from app.api.intake.payload import Payload
from app.api.schemas.rows import LabelledRows, Upload
from app.data.dataset import Schema
from app.names import Name
from app.services.recipes import Recipe, Seed
from app.services.staging import check_memory, stage
from app.services.tasks import Order, Training
from app.serving.workspace import Workspace
from app.store.model_file import ModelCard, ModelFile
from core.examples import Examples
from core.monitor import Monitor


class _Options(Recipe):
    name: Name
    """Training a name again adds a version."""
    seed: Seed = 0


class TrainBody(LabelledRows, _Options):
    pass


class TrainForm(Upload, _Options):
    pass


def order_training(workspace: Workspace, payload: Payload) -> Order:
    """Check all that can be checked without training, and stage the rows."""
    request = parse(payload, TrainBody, TrainForm, workspace.settings)
    task = Training(name=request.name, recipe=request.completed(), seed=request.seed)
    dataset = request.read(workspace.settings, "train")
    return stage(task, dataset, payload, check_memory([task.recipe], dataset, workspace.settings))


def fit(
    task: Training, order: Order, schema: Schema, examples: Examples, monitor: Monitor
) -> ModelFile:
    start = time.perf_counter()
    estimator = task.recipe.estimator(task.seed)
    estimator.fit(examples.values, examples.labels, categorical=schema.categorical, monitor=monitor)
    card = ModelCard(
        algorithm=task.recipe.algorithm,
        params=task.recipe.params,
        seed=task.seed,
        columns=schema,
        data=order.data,
        fingerprint=order.fingerprint,
        warnings=order.warnings,
        trained_at=datetime.now(UTC),
        fit_seconds=time.perf_counter() - start,
        release=version("labelset"),
    )
    return ModelFile(card, estimator.model_)
