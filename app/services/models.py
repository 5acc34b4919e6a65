"""Stored models as users see them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from app.services.scores import LabelMetrics, Metrics, per_label
from app.serving.cache import LoadedModel
from app.serving.workspace import Workspace
from app.store.catalog import Catalog, Index
from labelset.errors import DamagedFileError
from labelset.names import DatasetRevision, EncoderId, ModelVersion, Reference
from labelset.tables.labels.rules import RuleSpec, describe_rules
from labelset.tables.parsed import DataSummary
from labelset.tables.schema import FeatureType
from labelset.validation import OMIT_NONE, Documented


class ModelSummary(Documented):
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
    type: FeatureType
    categories: tuple[str, ...] | None


class SchemaDescription(BaseModel):
    features: list[FeatureDescription]
    labels: list[str]


class ModelDescription(ModelSummary):
    params: dict[str, Any]
    seed: int
    columns: SchemaDescription = Field(serialization_alias="schema")
    allow_empty: bool
    rules: Annotated[RuleSpec | None, OMIT_NONE] = None
    encoder: Annotated[EncoderId | None, OMIT_NONE] = None
    dataset: Annotated[DatasetRevision | None, OMIT_NONE] = None
    """That it was trained on."""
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


def _description(loaded: LoadedModel, index: Index) -> ModelDescription:
    card, held_out, rules = loaded.card, loaded.model.held_out, loaded.model.rules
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
        rules=rules and describe_rules(rules, labels),
        encoder=card.encoder,
        dataset=card.dataset,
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
