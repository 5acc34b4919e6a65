"""How a prediction is asked for and answered over HTTP: as the service's own JSON, or as CSV."""

import json
from collections.abc import Iterable, Iterator
from typing import Protocol

import orjson

from app.api.parsing import Payload, parse, parse_with_matrix
from app.api.schemas import PredictBody, PredictForm
from app.serving.cache import LoadedModel
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import clip
from labelset.predicting import AnswerBlock, Question
from labelset.writers import json_items, prediction_table, table_text

_MOST_WARNINGS = 8


class PredictRequest(Protocol):
    """A decoded request, whose rows are not read until its model is known."""

    @property
    def model(self) -> str: ...

    @property
    def explain(self) -> bool: ...

    @property
    def row_count(self) -> int: ...

    def question(self, loaded: LoadedModel, limits: Limits) -> Question[LoadedModel]: ...


class Codec:
    media_type = "application/json"

    def decode(self, payload: Payload, limits: Limits) -> PredictRequest:
        return parse(payload, PredictBody, PredictForm, limits, parse_with_matrix)

    def headers(self, question: Question[LoadedModel]) -> dict[str, str] | None:
        """Asked for once the answers have been encoded."""
        return None

    def encode(
        self, question: Question[LoadedModel], blocks: Iterable[AnswerBlock]
    ) -> Iterator[bytes]:
        head = {"model": question.file.version._asdict(), "allow_empty": question.allow_empty}
        yield orjson.dumps(head)[:-1] + b',"predictions":['
        yield from json_items(question.predictions(blocks))
        yield b'],"warnings":' + orjson.dumps(question.warnings()) + b"}"


class CsvCodec(Codec):
    media_type = "text/csv"

    def decode(self, payload: Payload, limits: Limits) -> PredictRequest:
        request = super().decode(payload, limits)
        if request.explain:
            raise RequestError("CSV cannot hold explanations. Ask for JSON instead.")
        return request

    def headers(self, question: Question[LoadedModel]) -> dict[str, str]:
        warnings = [clip(warning, 300) for warning in question.warnings()[-_MOST_WARNINGS:]]
        return {"Labelset-Model": question.file.name, "Labelset-Warnings": json.dumps(warnings)}

    def encode(
        self, question: Question[LoadedModel], blocks: Iterable[AnswerBlock]
    ) -> Iterator[bytes]:
        rows = prediction_table(question.predictions(blocks), "csv", question.query.top_k)
        return table_text("csv", rows, question.labels)
