"""The examples of /docs. Those that change anything touch only a model and dataset of their own."""

from typing import Any

from app.services import demo

NAME = "docs-example"

_ROW = {"glare": 0.8, "people": 1, "hue": "red"}
_TENSORS = [
    {"name": name, "datatype": datatype, "shape": [1, 1], "data": [_ROW[name]]}
    for name, datatype in (("glare", "FP32"), ("people", "FP32"), ("hue", "BYTES"))
]


def add_examples(document: dict[str, Any], has_demo: bool) -> None:
    """Examples that only read use the demo model, if there is one, and so need no training."""
    model = demo.NAME if has_demo else NAME
    bodies = _bodies(model)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            only_reads = method == "get" or path.startswith("/v2")
            name = model if only_reads and "/models/" in path else NAME
            ref = f"{name}@1" if method == "delete" else name
            values = {"name": name, "ref": ref, "alias": "production", "version": "1"}
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path" and (value := values.get(parameter["name"])):
                    parameter["examples"] = {value: {"value": value}}
            content = operation.get("requestBody", {}).get("content", {})
            if "application/json" in content:
                content["application/json"]["example"] = bodies[path.rpartition("/")[2]]


def _bodies(model: str) -> dict[str, Any]:
    """By the last segment of the route's path."""
    rows = demo.photographs(48)
    first, fresh = (
        rows | {"features": rows["features"][part], "labels": rows["labels"][part]}
        for part in (slice(24), slice(24, None))
    )
    numbered = [[str(n), *row] for n, row in enumerate(first["features"], start=1)]
    return {
        "train": {"name": NAME, **first},
        "predict": {"model": model, "features": [_ROW], "top_k": 3, "marginals": True},
        "evaluate": {"model": model, **fresh},
        "audit": {"limit": 3, **first},
        "drift": {"model": model, **{k: v for k, v in fresh.items() if k != "labels"}},
        "calibration": fresh,
        "rows": first
        | {
            "features": numbered,
            "feature_names": ["id", *rows["feature_names"]],
            "id_column": "id",
        },
        "labels": {"add": {"portrait": "One person, close up"}},
        "erasure": {"ids": ["24"]},
        "suggestion": {"id": "1"},
        "answers": {"id": "1", "skip": True},
        "draft": {},
        "{alias}": {"version": 1},
        "infer": {"inputs": _TENSORS},
    }
