"""A model as one self-contained file, which knows neither its name nor its version."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, FiniteFloat, ValidationError, field_validator

from core.errors import CorruptModelError
from core.model import Model
from core.registry import ALGORITHMS
from core.state import State
from labelset.archive import read_archive, write_archive
from labelset.errors import DamagedFileError
from labelset.names import DatasetRevision, EncoderId
from labelset.tables.parsed import DataSummary
from labelset.tables.schema import Schema


class ModelCard(BaseModel):
    """How a model came to be, and the names of its columns."""

    algorithm: str
    params: dict[str, Any]
    seed: int
    columns: Schema
    data: DataSummary
    fingerprint: str
    warnings: list[str]
    trained_at: AwareDatetime
    fit_seconds: FiniteFloat
    release: str
    encoder: EncoderId | None = None
    dataset: DatasetRevision | None = None

    @field_validator("algorithm")
    @classmethod
    def _registered(cls, algorithm: str) -> str:
        if algorithm not in ALGORITHMS:
            raise ValueError("unknown algorithm")
        return algorithm

    @field_validator("columns")
    @classmethod
    def _unambiguous(cls, schema: Schema) -> Schema:
        groups = [schema.labels, tuple(feature.name for feature in schema.features)]
        if not all(group and len(set(group)) == len(group) for group in groups):
            raise ValueError("names must be present and distinct")
        for feature in schema.features:
            if feature.categories and list(feature.categories) != sorted(set(feature.categories)):
                raise ValueError("categories must be sorted and distinct")
        return schema


@dataclass(frozen=True, eq=False)
class ModelFile:
    card: ModelCard
    model: Model
    name: str = "this model"
    """What messages call it. It is not stored."""

    @cached_property
    def size(self) -> int:
        """Roughly the bytes that it takes in memory."""
        arrays = self.model.to_state().arrays.values()
        return sum(array.nbytes for array in arrays) + 300 * self.model.n_features

    def write(self, path: Path) -> None:
        write_archive(path, "model", self.to_state())

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        return cls.from_state(read_archive(path, "model"))

    def to_state(self) -> State:
        document, arrays = self.model.to_state()
        return State({"card": self.card.model_dump(mode="json"), "model": document}, arrays)

    @classmethod
    def from_state(cls, state: State) -> "ModelFile":
        """Validate all of a file that may have been damaged or forged."""
        content, arrays = state
        if not isinstance(content, dict) or not {"card", "model"} <= content.keys():
            raise DamagedFileError("it holds no model")
        try:
            card = ModelCard.model_validate(content["card"])
            shape = len(card.columns.features), len(card.columns.labels)
            return cls(card, Model.from_state(State(content["model"], arrays), *shape))
        except ValidationError as error:
            field = next(iter(error.errors()[0]["loc"]), "card")
            raise DamagedFileError(f"its {field} is not valid") from None
        except CorruptModelError as error:
            raise DamagedFileError(f"its model is not valid ({error})") from None
