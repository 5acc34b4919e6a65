"""What a request asks of a model."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from app.api.schemas.rows import Rows, Upload
from app.data.dataset import Dataset, Schema
from app.errors import InvalidRequestError
from app.limits import Limits
from app.messages import count, show, suggestion
from app.names import ReferenceText
from app.serving.cache import LoadedModel
from app.validation import Strict
from core.arrays import Signs
from core.query.types import MAX_TOP_K, Objective, Query

KnownLabels = list[dict[str, Annotated[bool, Field(strict=False)]] | None]


class _Options(Strict):
    model: ReferenceText
    """`name` (the latest version), `name@3` or `name@alias`."""
    objective: Objective = "exact_match"
    """The score for which the set is chosen; `exact_match` gives the most probable set."""
    top_k: int = Field(1, ge=1, le=MAX_TOP_K)
    """Also list the `top_k - 1` most probable other sets."""
    marginals: bool = False
    """Also give each label's own probability."""
    allow_empty: bool | None = None
    """Whether the empty set is possible. By default: whether any training row had no label."""
    known_labels: KnownLabels | None = None
    """For each row, the labels that are confirmed (true) or rejected (false)."""
    explain: bool = False
    """Also give the features and labels that weigh most for and against each predicted label."""


class PredictBody(Rows, _Options):
    pass


class PredictForm(Upload, _Options):
    pass


PredictRequest = PredictBody | PredictForm


@dataclass(frozen=True)
class Question:
    loaded: LoadedModel
    rows: Dataset
    query: Query
    explain: bool

    @classmethod
    def of(cls, request: PredictRequest, loaded: LoadedModel, limits: Limits) -> "Question":
        schema, known = loaded.card.columns, request.known_labels
        rows = request.read(limits, "predict", schema)
        query = Query(
            objective=request.objective,
            top_k=request.top_k,
            marginals=request.marginals,
            allow_empty=request.allow_empty,
            known=None if known is None else _signs(known, len(rows), schema),
        )
        return cls(loaded, rows, query, request.explain)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.loaded.card.columns.labels

    @property
    def allow_empty(self) -> bool:
        chosen = self.query.allow_empty
        return self.loaded.model.allow_empty if chosen is None else chosen

    def query_for(self, rows: slice) -> Query:
        known = self.query.known
        return self.query if known is None else replace(self.query, known=known[rows])


def _signs(known_labels: KnownLabels, n_rows: int, schema: Schema) -> Signs:
    if len(known_labels) != n_rows:
        raise InvalidRequestError(
            f"There are features for {count(n_rows, 'row')} but known_labels for "
            f"{len(known_labels):,}. Give one object for each row, with {{}} where none is known."
        )
    places = {label: place for place, label in enumerate(schema.labels)}
    signs = np.zeros((n_rows, len(places)), np.int8)
    for row, known in enumerate(known_labels):
        for label, is_on in (known or {}).items():
            if label not in places:
                raise InvalidRequestError(
                    f"Row {row + 1} of known_labels names {show(label)}, which is not a label of "
                    f"this model.{suggestion(label, places)}"
                )
            signs[row, places[label]] = 1 if is_on else -1
    return signs
