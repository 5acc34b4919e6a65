"""The options as keyword arguments, for type checkers. One that is None counts as not given.

`options.py` declares them. A test keeps the two alike, as the client cannot import pydantic.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from labelset.replies import ModelRef

DEFAULT_URL = "http://127.0.0.1:8000"

FilePath: TypeAlias = str | PathLike[str]
Columns: TypeAlias = str | Sequence[str] | None
FrameLibrary: TypeAlias = Literal["pandas", "polars", "pyarrow"]
Data: TypeAlias = Any
"""A file's path, a list of rows or of texts, a numpy array, a frame, or an Arrow table."""


class RowFields(TypedDict, total=False):
    features: Data
    sparse_features: Sequence[Mapping[str, float]] | None
    feature_names: Sequence[str] | None
    feature_types: Mapping[str, str] | None
    label_columns: Columns
    ignore_columns: Columns
    keep_columns: Columns
    labels_xml: FilePath | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    date_order: str | None
    encoding: str | None
    sheet: str | None
    tag_separator: str | None
    label_values: Mapping[str, str] | None
    label_threshold: float | None
    label_descriptions: Mapping[str, str] | Sequence[str] | FilePath | None
    id_column: str | None
    group_column: str | None
    time_column: str | None
    weight_column: str | None
    dataset: str | None


class LabelledFields(RowFields, total=False):
    labels: Data
    label_names: Sequence[str] | None


class RuleFields(TypedDict, total=False):
    implies: Sequence[Sequence[str]]
    exclusive: Sequence[Sequence[str]]
    min_labels: int
    max_labels: int
    hierarchy_separator: str


class FitFields(LabelledFields, total=False):
    seed: int | None
    encoder: str | None
    rules: RuleFields | None


class TrainFields(FitFields, total=False):
    algorithm: str | None
    params: Mapping[str, Any] | None


class EvaluateFields(FitFields, total=False):
    model: ModelRef
    baseline: ModelRef
    algorithms: Sequence[str | Mapping[str, Any]] | None
    folds: int | None
    objective: str | None


class AuditFields(TrainFields, total=False):
    limit: int | None


class PredictFields(RowFields, total=False):
    objective: str | None
    top_k: int | None
    top_labels: int | None
    marginals: bool | None
    explain: bool | None
    allow_empty: bool | None
    known_labels: Sequence[Mapping[str, bool] | None] | None
    thresholds: Mapping[str, float] | None
    accept: float | None
    coverage: float | None
    precision: float | None
