"""Generated photographs to try the service on, for `serve --demo` and the examples in /docs."""

from typing import Any

import numpy as np

from app.serving.workspace import Workspace
from labelset.model import fit
from labelset.names import ModelVersion, Reference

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


def train_demo(workspace: Workspace) -> ModelVersion:
    """Train in this process, unless the store has the name already."""
    store = workspace.store
    if store.models.index(NAME).versions:
        return store.models.resolve(Reference(NAME))
    with store.scratch_file() as path:
        model = fit(**photographs(_ROWS))
        model.save(path)
        return store.models.publish(NAME, path, model.describe()["algorithm"])
