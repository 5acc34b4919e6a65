"""How a user's data was understood, as jobs and models report it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from app.data.dataset import Dataset, LeftOut
from core.evaluation.scoring import LabelSummary

_MOST_LISTED = 200


class DataSummary(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False)

    format: str
    sparse: bool
    rows: int
    rows_left_out: int
    features: int
    categorical_features: int
    feature_types: dict[str, Literal["numeric", "categorical"]]
    """The first 200 features; GET /models/{ref} lists them all."""
    columns_left_out: list[LeftOut]
    """The first 200."""
    labels: list[str]
    label_cardinality: float
    """The mean number of labels in a row."""
    label_density: float
    distinct_label_sets: int

    @classmethod
    def of(cls, dataset: Dataset) -> "DataSummary":
        assert dataset.labels is not None
        schema, labels = dataset.schema, LabelSummary.of(dataset.labels)
        return cls(
            format=dataset.format,
            sparse=dataset.is_sparse,
            rows=len(dataset),
            rows_left_out=dataset.rows_left_out,
            features=len(schema.features),
            categorical_features=len(schema.categorical),
            feature_types={f.name: f.type for f in schema.features[:_MOST_LISTED]},
            columns_left_out=list(dataset.columns_left_out[:_MOST_LISTED]),
            labels=list(schema.labels),
            label_cardinality=labels.cardinality,
            label_density=labels.density,
            distinct_label_sets=labels.distinct_sets,
        )
