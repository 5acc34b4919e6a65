"""Generated photographs to try the service on, for `serve --demo` and the examples in /docs."""

import shutil
from typing import Any

import numpy as np
import orjson

from app.api.intake.payload import Payload
from app.names import ModelVersion, Reference
from app.services.staging import staged_spool
from app.services.tasks import Training
from app.services.training import fit, order_training
from app.serving.workspace import Workspace
from core.monitor import SILENT

NAME = "demo"
PREDICTION = {
    "model": NAME,
    "features": [{"glare": 0.8, "people": 1, "hue": "red"}],
    "top_k": 3,
    "marginals": True,
}

_ROWS = 400


def photographs(count: int) -> dict[str, Any]:
    """Rows whose labels depend on the features and on each other: no beach is urban."""
    random = np.random.default_rng(0)
    features, labels = [], []
    for _ in range(count):
        glare, people = round(random.random(), 2), int(random.poisson(3))
        hue = str(random.choice(["blue", "grey", "red"]))
        beach = glare + random.normal(0, 0.15) > (0.9 if hue == "grey" else 0.5)
        sunset = random.random() < ((0.9 if beach else 0.5) if hue == "red" else 0.05)
        urban = not beach and people + random.normal() > (1 if hue == "grey" else 3)
        flags = {"beach": beach, "sunset": sunset, "urban": urban}
        features.append([glare, people, hue])
        labels.append([label for label, is_on in flags.items() if is_on])
    return {"feature_names": ["glare", "people", "hue"], "features": features, "labels": labels}


def train_demo(workspace: Workspace, folder: str) -> ModelVersion:
    """Train in this process, in the folder given, unless the store has the name already."""
    models = workspace.store.models
    if models.index(NAME).versions:
        return models.resolve(Reference(NAME))
    payload = Payload(orjson.dumps({"name": NAME, **photographs(_ROWS)}), folder)
    order, spool = order_training(workspace, payload), staged_spool(payload)
    assert isinstance(order.task, Training)
    fit(order.task, order, *spool.read_examples(), SILENT).write(spool.model)
    version = models.publish(NAME, spool.model, order.task.recipe.algorithm)
    shutil.rmtree(folder)
    return version
