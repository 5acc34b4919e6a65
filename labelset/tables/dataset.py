"""The one form that rows take, whatever they were read from."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix
from core.examples import Examples
from core.frame import Frame
from labelset.errors import InvalidDataError
from labelset.messages import count, listing, suggestion

FeatureType = Literal["numeric", "categorical", "text", "date", "list", "vector"]

# A schema is part of the data's fingerprint, so a field that plain data lacks is not written.
_OMIT_NONE = Field(exclude_if=lambda value: value is None)


@dataclass(frozen=True)
class Reading:
    """How the cells of a feature that keeps its type are read."""

    kind: Literal["text", "date", "list", "vector", "duration", "precise"]
    """The last two are numeric: seconds, and numbers that single precision would blur."""
    date_order: str | None = None
    """Of dates such as 03/04/2021, if training met any."""
    separator: str | None = None
    """Between the items of lists that are written without brackets."""
    size: int | None = None
    """Of a vector."""
    has_strays: bool = False
    """Whether training met words among the dates. They are then gaps, and otherwise faults."""


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    categories: tuple[str, ...] | None = None
    """Sorted, and only those that occur."""
    reading: Annotated[Reading | None, _OMIT_NONE] = None
    """None for plain numbers and for categories."""

    @property
    def type(self) -> FeatureType:
        if self.reading is None:
            return "numeric" if self.categories is None else "categorical"
        kind = self.reading.kind
        return "numeric" if kind == "duration" or kind == "precise" else kind


@dataclass(frozen=True)
class Roles:
    """The options of training that say what columns and label cells mean."""

    id_column: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    weight_column: str | None = None
    label_values: dict[str, str] = field(default_factory=dict)
    tag_separator: str | None = None
    tag_columns: tuple[str, ...] = ()
    """Only if there were several; a single one is found by its tags."""


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    labels: tuple[str, ...]
    roles: Annotated[Roles | None, _OMIT_NONE] = None

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {feature.name: position for position, feature in enumerate(self.features)}

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(i for i, feature in enumerate(self.features) if feature.categories is not None)

    @cached_property
    def typed(self) -> dict[int, Reading]:
        """The features that a frame holds apart from its matrix, by position."""
        return {i: feature.reading for i, feature in enumerate(self.features) if feature.reading}

    @cached_property
    def is_plain(self) -> bool:
        """Whether every feature is a plain number."""
        return not self.categorical and not self.typed

    def require_features(self, names: Collection[str], source: str, hint: str = "") -> None:
        present = set(names)
        if missing := [name for name in self.names if name not in present]:
            others = (name for name in names if name not in self.positions)
            raise InvalidDataError(
                f"{source} lacks {count(len(missing), 'feature')} of the model: "
                f"{listing(missing)}. Features are matched by name."
                f"{suggestion(missing[0], others) or hint}"
            )


@dataclass(frozen=True)
class LeftOut:
    column: str
    reason: str


@dataclass(slots=True)
class Dataset:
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
        )
