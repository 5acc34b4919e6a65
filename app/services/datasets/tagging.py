"""The tagged file: every row of a dataset, with a person's labels or else the draft's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from app.services.datasets.labelling import Desk, open_desk
from app.services.datasets.rows import plain_cell
from app.serving.workspace import Workspace
from core.query.types import Query
from labelset.errors import RequestError
from labelset.predictions import prediction_rows, with_review_column
from labelset.replies import Document
from labelset.writers import Format, write_table

_ROWS_PER_BATCH = 1_024
_NO_ANSWER = {"probability": None, "confidence": None, "accepted": None}


def write_tagged(
    workspace: Workspace, name: str, path: Path, format: Format, accept: float
) -> None:
    """Laid out as a review, so that only the rows marked `reviewed` go back in."""
    with open_desk(workspace, name, None) as desk, path.open("wb") as file:
        if desk.model is None and desk.ledger.unlabelled:
            raise RequestError(
                f"{name!r} has no draft yet to tag its unlabelled rows with. Open its labelling "
                f"page, or `POST /datasets/{name}/draft`, and try again in a moment."
            )
        write_table(file, format, _batches(desk, accept), desk.labels)


def _batches(desk: Desk, accept: float) -> Iterator[list[Document]]:
    stored, id_column = desk.ledger.rows, desk.manifest.id_column or ""
    all_ids: list[Any] = list(stored)
    for start in range(0, len(all_ids), _ROWS_PER_BATCH):
        ids = all_ids[start : start + _ROWS_PER_BATCH]
        answers = dict(_predicted(desk, [id for id in ids if stored[id] is None], accept))
        # A label that was added later is unknown in a row, and left out until it is asked about.
        answers |= {id: {"labels": list(own.on), **_NO_ANSWER} for id in ids if (own := stored[id])}
        cells = [
            {id_column: id if isinstance(id, str) else None}
            | {column: plain_cell(value) for column, value in features.items()}
            for id, features in zip(ids, desk.features(ids), strict=True)
        ]
        marks = [bool((own := stored[id]) and not own.unknown) for id in ids]
        yield with_review_column(prediction_rows([answers[id] for id in ids], own=cells), marks)


def _predicted(desk: Desk, ids: Sequence[str], accept: float) -> Iterator[tuple[str, Document]]:
    if not ids or desk.model is None:
        return
    model = desk.model.model
    # The guarantee is for whole sets, so it does not cover a label that the draft has not met.
    is_covered = model.held_out and desk.labels.keys() <= set(desk.model_labels)
    found = model.answer(desk.frame(ids), Query(accept=accept if is_covered else None))
    for row, id in enumerate(ids):
        confidence = np.nan if found.confidence is None else found.confidence[row]
        yield (
            id,
            {
                "labels": desk.named(found.sets[row]),
                "probability": float(np.exp(found.log_probability[row])),
                "confidence": float(confidence),
                "accepted": found.accepted is not None and bool(found.accepted[row]),
            },
        )
