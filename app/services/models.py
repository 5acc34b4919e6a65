"""Stored models as users see them, and the import of one from a file."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from app.api.intake.multipart import split_form
from app.api.intake.payload import Payload
from app.data.formats.json_text import check_nesting
from app.data.summary import DataSummary
from app.errors import DamagedFileError, InvalidModelFileError
from app.names import ModelVersion, Reference
from app.services.scores import LabelMetrics, Metrics, per_label
from app.serving.cache import LoadedModel
from app.serving.workspace import Workspace
from app.store.catalog import Catalog
from app.store.index import Index
from app.store.model_file import ModelFile


class ModelSummary(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, serialize_by_alias=True)

    name: str
    version: int
    """In a list of models, the latest."""
    algorithm: str
    created_at: datetime
    versions: list[int]
    """All that the name has."""
    aliases: dict[str, int]

    @classmethod
    def of(cls, version: ModelVersion, index: Index) -> "ModelSummary":
        return cls(
            **version._asdict(),
            **dict(index.versions[version.version]),
            versions=sorted(index.versions),
            aliases=index.aliases,
        )


class FeatureDescription(BaseModel):
    name: str
    type: Literal["numeric", "categorical"]
    categories: tuple[str, ...] | None


class SchemaDescription(BaseModel):
    features: list[FeatureDescription]
    labels: list[str]


class ModelDescription(ModelSummary):
    params: dict[str, Any]
    seed: int
    columns: SchemaDescription = Field(serialization_alias="schema")
    allow_empty: bool
    fingerprint: str
    """The SHA-256 of the training rows, as they were understood."""
    data: DataSummary
    warnings: list[str]
    trained_at: datetime
    fit_seconds: float
    scores: Metrics | None
    """On held-out training rows; null unless it was trained with held-out scoring."""
    per_label: dict[str, LabelMetrics] | None
    order: list[str] | None
    """Of a chain's labels."""
    search_trace: Any
    """Of a chain whose order was searched."""
    details: dict[str, Any]
    """Whatever else the algorithm tells of what it learned."""


def list_models(
    catalog: Catalog, limit: int, cursor: str | None
) -> tuple[list[ModelSummary], str | None]:
    """The latest version of each name after the cursor, and the cursor for those that remain."""
    found: list[ModelSummary] = []
    for name in catalog.names():
        if cursor is not None and name <= cursor:
            continue
        try:
            index = catalog.index(name)
        except DamagedFileError:
            continue  # asking for it by name tells why
        if not index.versions:
            continue
        if len(found) == limit:
            return found, found[-1].name
        found.append(ModelSummary.of(ModelVersion(name, max(index.versions)), index))
    return found, None


def describe(workspace: Workspace, reference: str) -> ModelDescription:
    parsed = Reference.parse(reference)
    index = workspace.store.models.index(parsed.name)
    return _description(
        workspace.cache.load(ModelVersion(parsed.name, index.resolve(parsed))), index
    )


def import_model(workspace: Workspace, name: str, payload: Payload) -> ModelVersion:
    limits, path = workspace.settings, payload.content
    if payload.boundary is not None:
        path, _ = split_form(payload, limits)
    elif isinstance(path, bytes):
        path = payload.path("upload")
        path.write_bytes(payload.read())
    try:
        file = ModelFile.read(path)
    except DamagedFileError as reason:
        raise InvalidModelFileError(
            f"The file is unusable: {reason}. Send one from GET /models/{{ref}}/file."
        ) from None
    limits.check("max_features", file.model.n_features, "features")
    limits.check("max_labels", file.model.n_labels, "labels")
    check_nesting(file.card.params, limits)
    _try_out(file)
    return workspace.store.models.publish(name, path, file.card.algorithm)


def _try_out(file: ModelFile) -> None:
    try:
        file.model.answer(np.zeros((1, file.model.n_features), np.float32))
        file.model.predictor.describe()
    except Exception:
        raise InvalidModelFileError("The file is unusable: its model cannot predict.") from None


def _description(loaded: LoadedModel, index: Index) -> ModelDescription:
    card, held_out = loaded.card, loaded.model.held_out
    labels = card.columns.labels
    features = [
        FeatureDescription(name=feature.name, type=feature.type, categories=feature.categories)
        for feature in card.columns.features
    ]
    details = _with_names(loaded.model.predictor.describe(), labels)
    return ModelDescription(
        **dict(ModelSummary.of(loaded.version, index)),
        params=card.params,
        seed=card.seed,
        columns=SchemaDescription(features=features, labels=list(labels)),
        allow_empty=loaded.model.allow_empty,
        fingerprint=card.fingerprint,
        data=card.data,
        warnings=card.warnings,
        trained_at=card.trained_at,
        fit_seconds=card.fit_seconds,
        scores=Metrics.of(held_out.scores) if held_out else None,
        per_label=per_label(held_out.labels, labels) if held_out else None,
        order=details.pop("order", None),
        search_trace=details.pop("search_trace", None),
        details=details,
    )


def _with_names(facts: Any, labels: Sequence[str], is_order: bool = False) -> Any:
    match facts:
        case dict():
            return {key: _with_names(fact, labels, key == "order") for key, fact in facts.items()}
        case list() | tuple():
            return [_with_names(fact, labels, is_order) for fact in facts]
        case int() if is_order:
            return labels[facts]
    return facts
