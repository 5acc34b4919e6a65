"""The OpenAPI document: the bodies that routes read themselves, and the examples of /docs."""

from inspect import getdoc
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.parsing import field_shape
from app.api.problems import InferenceProblem, Problem
from app.services import demo
from core.registry import ALGORITHMS
from labelset.options import Shape, params_model
from labelset.sources import RowsForm

Document = dict[str, Any]

NAME = "docs-example"
"""Of the only model and dataset that the examples change."""

_TEMPLATE = "#/components/schemas/{model}"
_USUAL_FIELDS = ("file", "model", "label_columns")
_INTRODUCTION = f"""\
Predicts the most probable set of labels for each row, with its joint probability.

- **The examples** run as they stand: try `POST /train`, then `POST /predict`. They change only the
  model and the dataset named `{NAME}`.
- **To send a file**, change *Request body* to `multipart/form-data`. A blank field is not given.
- **To get CSV** from `/predict`, choose `text/csv` under *Responses*, which sends
  `Accept: text/csv`.
- **A name** of a model, dataset or alias starts with a letter from a to z, followed by up to 63
  such letters, digits, `-` or `_`. Refer to a version as `name`, `name@3` or `name@alias`.
- **The algorithms** are {", ".join(f"`{name}`" for name in ALGORITHMS)}.
  `POST /train` describes them.
- **A key**, if the service has any, goes under *Authorize*, and is kept until the tab closes.
"""


def request_body(body: type[BaseModel], form: type[RowsForm] | None = None) -> Document:
    """An `openapi_extra`, which `complete` finishes."""
    content: Document = {"application/json": {"schema": _reference(body)}}
    if form is not None:
        repeated = sorted(name for name in form.model_fields if field_shape(form, name) == "names")
        encoding = {name: {"style": "form", "explode": True} for name in repeated}
        content["multipart/form-data"] = {"schema": _reference(form), "encoding": encoding}
    _documented.extend(filter(None, (body, form)))
    return {"requestBody": {"required": True, "content": content}}


_documented: list[type[BaseModel]] = [Problem, InferenceProblem]


def complete(app: FastAPI) -> Document:
    if app.openapi_schema is not None:
        return app.openapi_schema
    document = FastAPI.openapi(app)
    params = [params_model(algorithm) for algorithm in ALGORITHMS]
    models = [(model, "validation") for model in (*_documented, *params)]
    schemas = models_json_schema(models, ref_template=_TEMPLATE)[1]["$defs"]  # type: ignore[arg-type]
    for name in ("TrainBody", "Recipe"):
        schemas[name]["properties"]["params"] |= {"anyOf": [_reference(p) for p in params]}
    for form in _documented:
        if issubclass(form, RowsForm):
            _as_form(form, schemas[form.__name__])
    document["components"]["schemas"] |= schemas
    document["info"]["description"] = _INTRODUCTION
    document["paths"]["/train"]["post"]["description"] += _algorithm_table()
    add_examples(document, app.state.service.settings.demo)
    return document


def _algorithm_table() -> str:
    lines = ["", "", "| `algorithm` | Its `params` | What it is |", "| --- | --- | --- |"]
    for name, estimator in ALGORITHMS.items():
        params = ", ".join(params_model(name).model_fields)
        summary = " ".join((getdoc(estimator) or "").partition("\n\n")[0].split())
        lines.append(f"| `{name}` | {params} | {summary} |")
    return "\n".join(lines)


def _as_form(form: type[RowsForm], schema: Document) -> None:
    """With the fields that most requests need at the top."""
    fields, first = schema["properties"], {*schema.get("required", ()), *_USUAL_FIELDS}
    names = sorted(fields, key=lambda name: name not in first)
    schema["properties"] = {
        name: _form_field(field_shape(form, name), fields[name]) for name in names
    }


def _form_field(shape: Shape, field: Document) -> Document:
    """A form holds only text and files."""
    description = field.get("description", "")
    if shape in ("mapping", "document"):
        field = {"type": "string", "description": f"JSON text. {description}"}
    elif shape == "names":
        field = {"type": "array", "items": {"type": "string"}, "default": []}
        field["description"] = description
    elif "anyOf" in field:
        field = {**field["anyOf"][0], "description": description}
    # Swagger UI would make up a value, such as true, for a field with no default or example.
    is_open = field.keys().isdisjoint({"default", "format"})
    return {**field, "examples": [""]} if is_open else field


def _reference(model: type[BaseModel]) -> Document:
    return {"$ref": _TEMPLATE.format(model=model.__name__)}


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
