"""The service's replies. They are its JSON documents, as plain dictionaries."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Document: TypeAlias = dict[str, Any]


class VersionReply(TypedDict):
    name: str
    version: int


ModelRef: TypeAlias = str | Mapping[str, Any] | None
"""`name`, `name@3` or `name@alias`, or a reply's `model`, which has a name and a version."""


def reference(model: ModelRef) -> str:
    return "{name}@{version}".format(**model) if isinstance(model, Mapping) else model or ""


class JobReply(TypedDict):
    id: str
    kind: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: dict[str, int]
    name: str | None
    algorithms: list[str]
    model: VersionReply | None
    dataset: NotRequired[Document]
    result: Any
    data: Document
    warnings: list[str]
    error: dict[str, str] | None
    created_at: str
    finished_at: str | None


class PredictionReply(TypedDict):
    labels: list[str]
    probability: float
    log_probability: float | None
    exact: bool
    estimated: list[str]
    log_joint: NotRequired[float]
    confidence: NotRequired[float | None]
    accepted: NotRequired[bool]
    unfamiliar: NotRequired[bool]
    sure: NotRequired[list[str]]
    possible: NotRequired[list[str]]
    applied: NotRequired[list[str]]
    ranked: NotRequired[list[Document]]
    alternatives: NotRequired[list[Document]]
    marginals: NotRequired[dict[str, float]]
    explanation: NotRequired[Document]
    identifiers: NotRequired[dict[str, str]]


class PredictionsReply(TypedDict):
    model: VersionReply
    allow_empty: bool
    warnings: list[str]
    predictions: list[PredictionReply]


EXPORT_TYPES: dict[Literal["parquet", "csv", "xlsx"], str] = {
    "parquet": "application/vnd.apache.parquet",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
"""The media types in which a dataset is exported. The first is the default."""
