"""What a model's columns are: its features, its labels and the roles of the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from labelset.errors import InvalidDataError
from labelset.messages import count, listing, suggestion
from labelset.options import FeatureType

# The columns in which datasets keep what formats and layouts differ in.
LABELS, UNKNOWN_LABELS, SPARSE_FEATURES = "labels", "unknown_labels", "sparse_features"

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
    """Whether training met words among the dates, which are then missing values, not errors."""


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
    label_threshold: Annotated[float | None, _OMIT_NONE] = None


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    labels: tuple[str, ...]
    roles: Annotated[Roles | None, _OMIT_NONE] = None
    descriptions: Annotated[dict[str, str] | None, _OMIT_NONE] = None
    """Of the labels that were declared."""

    @property
    def label_descriptions(self) -> tuple[str, ...]:
        """One for each label, if any was declared."""
        given = self.descriptions
        return tuple(given.get(label, "") for label in self.labels) if given else ()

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

    def feature(self, name: str) -> Feature | None:
        position = self.positions.get(name)
        return None if position is None else self.features[position]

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
