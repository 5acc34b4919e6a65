"""How a prediction is asked for and answered: the service's own JSON, which others vary."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from app.api.intake.parsing import parse
from app.api.intake.payload import Payload
from app.api.wire.serialization import predictions
from app.limits import Limits
from app.services.explanation import explanations
from app.services.prediction import PredictBody, PredictForm, PredictRequest, Question
from core.query.types import Answers


class Block(NamedTuple):
    """The answers for some consecutive rows."""

    rows: slice
    answers: Answers


class Codec:
    media_type = "application/json"

    def decode(self, payload: Payload, limits: Limits) -> PredictRequest:
        return parse(payload, PredictBody, PredictForm, limits)

    def headers(self, question: Question) -> dict[str, str] | None:
        return None

    def encode(self, question: Question, blocks: Iterable[Block]) -> Iterator[bytes]:
        name, version = question.loaded.version
        head = {
            "model": {"name": name, "version": version},
            "allow_empty": question.allow_empty,
            "warnings": question.rows.warnings,
        }
        yield orjson.dumps(head)[:-1] + b',"predictions":['
        for rows, answers in blocks:
            worded = predictions(answers, question.labels)
            for column, values in question.rows.identifiers.items():
                for prediction, value in zip(worded, values[rows], strict=True):
                    prediction.setdefault("identifiers", {})[column] = value
            if question.explain:
                reasons = explanations(question.loaded, question.rows.values[rows], answers.sets)
                for prediction, explanation in zip(worded, reasons, strict=True):
                    prediction["explanation"] = orjson.Fragment(explanation.model_dump_json())
            yield (b"," if rows.start else b"") + orjson.dumps(worded)[1:-1]
        yield b"]}"
