"""A model as one self-contained file, which knows neither its name nor its version."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, ValidationError, field_validator

from core.errors import CorruptModelError, MissingExtraError
from core.model import Model
from core.registry import ALGORITHMS
from core.state import State
from labelset import __version__
from labelset.archive import read_archive, write_archive
from labelset.encoders import tuned  # noqa: F401  (registers its stored kind)
from labelset.errors import ConflictError, DamagedFileError, LaterReleaseError
from labelset.messages import show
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
    calibration_dataset: DatasetRevision | None = Field(None, exclude_if=lambda value: not value)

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
        state = read_archive(path, "model")
        match state.document:
            case {"card": {"release": str(release)}} if _numbers(release) > _numbers(__version__):
                with suppress(DamagedFileError):
                    file = cls.from_state(state)
                    if not _has_more_fields(state.document, file.to_state().document):
                        return file
                raise LaterReleaseError(
                    f"it needs a later release of labelset, as {show(release)} wrote it and this "
                    f"is {__version__}"
                )
        return cls.from_state(state)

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
        except MissingExtraError as error:
            raise ConflictError(str(error), "missing_extra") from None
        except CorruptModelError as error:
            raise DamagedFileError(f"its model is not valid ({error})") from None


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]{1,9}", release)[:3]]


def _has_more_fields(written: object, understood: object) -> bool:
    """Skipping a field that this release does not know could change the model's answers."""
    if isinstance(written, dict) and isinstance(understood, dict):
        return any(
            name not in understood or _has_more_fields(value, understood[name])
            for name, value in written.items()
        )
    if isinstance(written, list) and isinstance(understood, list):
        return any(map(_has_more_fields, written, understood))
    return False
