"""A trained model as users see it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from labelset.documented import OMIT_NONE, Documented
from labelset.evaluation import LabelMetrics, Metrics, per_label
from labelset.model_file import ModelFile
from labelset.names import DatasetRevision, EncoderId
from labelset.options import FeatureType, RuleSpec
from labelset.tables.labels.rules import describe_rules
from labelset.tables.parsed import DataSummary


class FeatureDescription(BaseModel):
    name: str
    type: FeatureType
    categories: tuple[str, ...] | None


class SchemaDescription(BaseModel):
    features: list[FeatureDescription]
    labels: list[str]


class Description(Documented):
    algorithm: str
    params: dict[str, Any]
    seed: int
    columns: SchemaDescription = Field(serialization_alias="schema")
    label_descriptions: Annotated[dict[str, str] | None, OMIT_NONE] = None
    allow_empty: bool
    rules: Annotated[RuleSpec | None, OMIT_NONE] = None
    encoder: Annotated[EncoderId | None, OMIT_NONE] = None
    calibration_dataset: Annotated[DatasetRevision | None, OMIT_NONE] = None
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


def describe(file: ModelFile) -> Description:
    card, held_out, rules = file.card, file.model.held_out, file.model.rules
    labels = card.columns.labels
    features = [
        FeatureDescription(name=feature.name, type=feature.type, categories=feature.categories)
        for feature in card.columns.features
    ]
    details = _with_names(file.model.predictor.describe(), labels)
    return Description(
        algorithm=card.algorithm,
        params=card.params,
        seed=card.seed,
        columns=SchemaDescription(features=features, labels=list(labels)),
        label_descriptions=card.columns.descriptions,
        allow_empty=file.model.allow_empty,
        rules=rules and describe_rules(rules, labels),
        encoder=card.encoder,
        dataset=card.dataset,
        calibration_dataset=card.calibration_dataset,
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
