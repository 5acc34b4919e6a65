"""The schema of bodies that routes read and write themselves, out of FastAPI's sight."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.intake.parsing import JSON_FIELDS, REPEATABLE_FIELDS
from app.api.problems import InferenceProblem, Problem
from app.api.schemas.rows import Upload
from app.services.recipes import params_model
from core.registry import ALGORITHMS

Document = dict[str, Any]

_TEMPLATE = "#/components/schemas/{model}"


def request_body(
    body: type[BaseModel], example: Document, form: type[Upload] | None = None
) -> Document:
    """An `openapi_extra`, which `complete` finishes."""
    content: Document = {"application/json": {"schema": _reference(body), "example": example}}
    if form is not None:
        repeated = sorted(REPEATABLE_FIELDS & form.model_fields.keys())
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
        if issubclass(form, Upload):
            _as_form(schemas[form.__name__]["properties"])
    document["components"]["schemas"] |= schemas
    return document


def _as_form(properties: Document) -> None:
    """A form holds only text and files, and /docs must not prefill its optional fields."""
    for name, field in properties.items():
        description = field.get("description", "")
        if name in JSON_FIELDS:
            field = {"type": "string", "description": f"JSON text. {description}"}
        elif name in REPEATABLE_FIELDS:
            field = {"type": "array", "items": {"type": "string"}, "default": []}
            field["description"] = description
        elif "anyOf" in field:
            field = {**field["anyOf"][0], "description": description}
        is_text = field.get("type") == "string" and field.keys().isdisjoint({"default", "format"})
        properties[name] = {**field, "examples": [""]} if is_text else field


def _reference(model: type[BaseModel]) -> Document:
    return {"$ref": _TEMPLATE.format(model=model.__name__)}
