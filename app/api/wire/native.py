"""How a prediction is asked for and answered: the service's own JSON, which others vary."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import orjson

from app.api.intake.numbers import parse_with_matrix
from app.api.intake.parsing import parse
from app.api.intake.payload import Payload
from app.api.schemas.prediction import PredictBody, PredictForm
from app.api.wire.serialization import predictions
from app.services.explanation import explanations
from app.services.prediction import AnswerBlock, Question
from app.serving.cache import LoadedModel
from labelset.limits import Limits


class PredictRequest(Protocol):
    """A decoded request, whose rows are not read until its model is known."""

    @property
    def model(self) -> str: ...

    @property
    def explain(self) -> bool: ...

    @property
    def row_count(self) -> int: ...

    def question(self, loaded: LoadedModel, limits: Limits) -> Question: ...


class Codec:
    media_type = "application/json"

    def decode(self, payload: Payload, limits: Limits) -> PredictRequest:
        return parse(payload, PredictBody, PredictForm, limits, parse_with_matrix)

    def headers(self, question: Question) -> dict[str, str] | None:
        """Asked for once the answers have been encoded."""
        return None

    def encode(self, question: Question, blocks: Iterable[AnswerBlock]) -> Iterator[bytes]:
        """The warnings come last, as some of them follow from the answers."""
        head = {"model": question.loaded.version._asdict(), "allow_empty": question.allow_empty}
        yield orjson.dumps(head)[:-1] + b',"predictions":['
        for rows, frame, answers in question.noting(blocks):
            records = predictions(answers, question.labels)
            for column, values in question.rows.identifiers.items():
                for record, value in zip(records, values[rows], strict=True):
                    record.setdefault("identifiers", {})[column] = value
            if question.explain:
                reasons = explanations(question.loaded, frame, answers.sets)
                for record, explanation in zip(records, reasons, strict=True):
                    record["explanation"] = orjson.Fragment(explanation.model_dump_json())
            yield (b"," if rows.start else b"") + orjson.dumps(records)[1:-1]
        yield b'],"warnings":' + orjson.dumps(question.warnings()) + b"}"
