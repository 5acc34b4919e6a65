"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import json
from collections.abc import Iterable, Iterator
from io import StringIO

from app.api.intake.payload import Payload
from app.api.wire.native import Codec, PredictRequest
from app.api.wire.serialization import Record, predictions
from app.cells import safe_cell
from app.services.prediction import AnswerBlock, Question
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import clip

_TAG_SEPARATOR = "|"
_MOST_WARNINGS = 8


class CsvCodec(Codec):
    media_type = "text/csv"

    def decode(self, payload: Payload, limits: Limits) -> PredictRequest:
        request = super().decode(payload, limits)
        if request.explain:
            raise RequestError("CSV cannot hold explanations. Ask for JSON instead.")
        return request

    def headers(self, question: Question) -> dict[str, str]:
        warnings = [clip(warning, 300) for warning in question.warnings()[-_MOST_WARNINGS:]]
        return {
            "Labelset-Model": str(question.loaded.version),
            "Labelset-Warnings": json.dumps(warnings),
        }

    def encode(self, question: Question, blocks: Iterable[AnswerBlock]) -> Iterator[bytes]:
        identifiers = question.rows.identifiers
        as_list = any(_TAG_SEPARATOR in label for label in question.labels)
        for rows, _, answers in question.noting(blocks):
            plain = predictions(answers, question.labels)
            records = [_record(prediction, question, as_list) for prediction in plain]
            kept = [values[rows] for values in identifiers.values()]
            lines = [[*ids, *record.values()] for record, *ids in zip(records, *kept, strict=True)]
            if not rows.start:
                ours = [f"predicted_{name}" if name in identifiers else name for name in records[0]]
                lines.insert(0, [*identifiers, *ours])
            text = StringIO()
            csv.writer(text).writerows(map(safe_cell, line) for line in lines)
            yield text.getvalue().encode()


def _record(prediction: Record, question: Question, as_list: bool) -> dict[str, object]:
    def tags(labels: list[str]) -> str:
        return json.dumps(labels, ensure_ascii=False) if as_list else _TAG_SEPARATOR.join(labels)

    record = {"labels": tags(prediction["labels"]), "probability": prediction["probability"]}
    if "confidence" in prediction:
        record["confidence"] = prediction["confidence"]
    record["exact"] = prediction["exact"]
    alternatives = iter(prediction.get("alternatives", ()))
    for place in range(1, question.query.top_k):
        other = next(alternatives, None)
        record[f"alternative_{place}"] = other and tags(other["labels"])
        record[f"alternative_{place}_probability"] = other and other["probability"]
    for label, marginal in prediction.get("marginals", {}).items():
        record[f"marginal_{label}"] = marginal
    if "accepted" in prediction:
        record["accepted"] = prediction["accepted"]
        record["unfamiliar"] = prediction.get("unfamiliar")
    if "sure" in prediction:
        record["sure"], record["possible"] = tags(prediction["sure"]), tags(prediction["possible"])
    for place, ranked in enumerate(prediction.get("ranked", ()), start=1):
        record[f"ranked_{place}"] = ranked["label"]
        record[f"ranked_{place}_probability"] = ranked["probability"]
    return record
