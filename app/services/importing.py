"""Adding a model from an exported file."""

from pathlib import Path

import numpy as np

from app.serving.workspace import Workspace
from core.frame import Column, Dates, Frame, Lists, Numbers, Texts, Vectors, objects
from labelset.encoders import embed
from labelset.errors import DamagedFileError, InvalidModelFileError
from labelset.model_file import ModelCard, ModelFile
from labelset.names import ModelVersion
from labelset.tables.json_text import check_nesting
from labelset.tables.schema import Reading


def import_model(workspace: Workspace, name: str, path: Path) -> ModelVersion:
    settings = workspace.settings
    try:
        file = ModelFile.read(path)
    except DamagedFileError as reason:
        raise InvalidModelFileError(
            f"The file is unusable: {reason}. Send one from GET /models/{{ref}}/file."
        ) from None
    settings.check("max_features", file.model.n_features, "features")
    settings.check("max_labels", file.model.n_labels, "labels")
    check_nesting(file.card.params, settings)
    _try_out(file, embed(_blank_row(file.card), file.card.encoder, settings.encoders))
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
