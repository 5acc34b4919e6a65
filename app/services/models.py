"""Stored models: listing, describing and importing them."""

from datetime import datetime
from pathlib import Path

import numpy as np

from app.serving.workspace import Workspace
from app.store.catalog import Catalog, Index
from core.frame import Column, Dates, Frame, Lists, Numbers, Texts, Vectors, objects
from labelset.description import Description, describe
from labelset.documented import Documented
from labelset.encoders import embed
from labelset.errors import DamagedFileError, InvalidModelFileError
from labelset.model_file import ModelCard, ModelFile
from labelset.names import ModelVersion, Reference
from labelset.tables.json_text import check_nesting
from labelset.tables.schema import Reading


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


class ModelDescription(Description, ModelSummary):
    pass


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


def describe_model(workspace: Workspace, reference: str) -> ModelDescription:
    parsed = Reference.parse(reference)
    index = workspace.store.models.index(parsed.name)
    loaded = workspace.cache.load(ModelVersion(parsed.name, index.resolve(parsed)))
    return ModelDescription(**dict(describe(loaded)) | dict(ModelSummary.of(loaded.version, index)))


def import_model(workspace: Workspace, name: str, path: Path) -> ModelVersion:
    settings = workspace.settings
    try:
        file = ModelFile.read(path)
    except DamagedFileError as reason:
        raise InvalidModelFileError(
            f"The file is unusable: {reason}. Send one from `GET /models/{{ref}}/file`."
        ) from None
    settings.check("max_features", file.model.n_features, "features")
    settings.check("max_labels", file.model.n_labels, "labels")
    check_nesting(file.card.params, settings)
    settings.check_encoder(file.card.encoder)
    _try_out(file, embed(_blank_row(file.card), file.card.encoder))
    return workspace.store.models.publish(name, path, file.card.algorithm)


def _try_out(file: ModelFile, row: Frame) -> None:
    try:
        file.model.answer(row)
        file.model.predictor.describe()
    except Exception:
        raise InvalidModelFileError("The file is unusable: its model cannot predict.") from None


def _blank_row(card: ModelCard) -> Frame:
    def blank(reading: Reading) -> Column:
        match reading.kind:
            case "text":
                return Texts(objects([""]))
            case "list":
                return Lists(objects([()]))
            case "vector":
                return Vectors(np.zeros((1, reading.size or 0), np.float32))
            case "date":
                return Dates(np.zeros(1))
        return Numbers(np.zeros(1))

    typed = {position: blank(reading) for position, reading in card.columns.typed.items()}
    return Frame(np.zeros((1, len(card.columns.features)), np.float32), typed)
