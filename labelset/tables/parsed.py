"""The one form that rows take, whatever they were read from, and its summary."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix
from core.examples import Examples
from core.frame import Frame
from labelset.options import FeatureType
from labelset.tables.schema import LeftOut, Schema

_MOST_LISTED = 200


@dataclass(slots=True)
class ParsedRows:
    schema: Schema
    frame: Frame
    """NaN is missing; a category is its place in `categories`."""
    labels: Annotated[Bools | csr_array, "rows labels"] | None
    """Sparse if the labels are many. None for rows to predict."""
    format: str
    """What the rows were read from: "json", "csv", "arff", ..."""
    warnings: tuple[str, ...] = ()
    columns_left_out: tuple[LeftOut, ...] = ()
    rows_left_out: int = 0
    identifiers: dict[str, list[str]] = field(default_factory=dict)
    """Columns that the user asked to see again beside the predictions, as text."""
    known: Annotated[Bools, "rows labels"] | None = None
    """None if every label is known."""
    weights: Annotated[Floats, "rows"] | None = None
    groups: Annotated[Ints, "rows"] | None = None
    times: Annotated[Floats, "rows"] | None = None
    ids: list[str] | None = None
    """The cells of `id_column`."""
    source_rows: Annotated[Ints, "rows"] | None = None
    """Where each labelled row stood in the input, from 0."""
    unlabelled: Frame | None = None
    """Further training rows, of which no label is known."""
    fair: Annotated[Bools, "rows"] | None = None
    """The rows that scores and guarantees may rest on, unless all may."""

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def values(self) -> Matrix:
        return self.frame.values

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, csr_array)

    def examples(self) -> Examples:
        assert self.labels is not None
        return Examples(
            self.values,
            self.labels,
            self.schema.categorical,
            self.frame.typed,
            self.known,
            self.weights,
            self.groups,
            self.times,
            label_names=self.schema.labels,
            label_descriptions=self.schema.label_descriptions,
            unlabelled=self.unlabelled,
            fair=self.fair,
        )


class DataSummary(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    format: str
    sparse: bool
    rows: int
    rows_left_out: int
    features: int
    categorical_features: int
    feature_types: dict[str, FeatureType] = Field(
        description="The first 200 features; GET /models/{ref} lists them all."
    )
    columns_left_out: list[LeftOut] = Field(description="The first 200.")
    labels: list[str]
    label_cardinality: float = Field(description="The mean number of labels in a row.")
    label_density: float
    distinct_label_sets: int
    unknown_label_cells: int = Field(
        default=0, exclude_if=lambda cells: not cells, description="Given only if there are any."
    )
    unlabelled_rows: int = Field(
        default=0,
        exclude_if=lambda rows: not rows,
        description="Beside `rows`. Given only if any were kept, with `label_descriptions`.",
    )

    @classmethod
    def of(cls, dataset: ParsedRows) -> "DataSummary":
        """Rows without labels count as having none."""
        schema, labels, known = dataset.schema, dataset.labels, dataset.known
        cardinality = 0.0 if labels is None else float(labels.sum()) / max(len(dataset), 1)
        return cls(
            format=dataset.format,
            sparse=dataset.is_sparse,
            rows=len(dataset),
            rows_left_out=dataset.rows_left_out,
            features=len(schema.features),
            categorical_features=len(schema.categorical),
            feature_types={f.name: f.type for f in schema.features[:_MOST_LISTED]},
            columns_left_out=list(dataset.columns_left_out[:_MOST_LISTED]),
            labels=[] if labels is None else list(schema.labels),
            label_cardinality=cardinality,
            label_density=cardinality / max(1, len(schema.labels)),
            distinct_label_sets=0 if labels is None else _distinct_rows(labels),
            unknown_label_cells=0 if known is None else known.size - int(known.sum()),
            unlabelled_rows=len(dataset.unlabelled or ()),
        )


def _distinct_rows(labels: Bools | csr_array) -> int:
    if isinstance(labels, np.ndarray):
        return len(set(map(bytes, np.packbits(labels, axis=1))))
    indices = labels.sorted_indices().indices
    return len({indices[start:end].tobytes() for start, end in pairwise(labels.indptr.tolist())})
