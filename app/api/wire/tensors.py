"""Predictions in the Open Inference Protocol's JSON tensors."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import ConfigDict, Field, NonNegativeInt, WithJsonSchema

from app.api.intake.payload import Payload
from app.api.schemas.prediction import PredictBody
from app.api.wire.native import Codec
from app.data import parse_json
from app.errors import InvalidRequestError
from app.limits import Limits
from app.messages import show
from app.services.prediction import AnswerBlock, Question
from app.serving.cache import LoadedModel
from app.validation import Strict, validate
from core.query.types import Answers, Objective

MATRIX = "features"

_DATATYPES = {
    "labels": "BOOL",
    "label_names": "BYTES",
    "probability": "FP64",
    "exact": "BOOL",
    "confidence": "FP64",
    "marginals": "FP64",
}


class _Open(Strict):
    """Clients add parameters of their own, such as `binary_data_output`."""

    model_config = ConfigDict(extra="ignore")


class TensorDescription(_Open):
    name: str
    datatype: str
    shape: list[int]


class Tensor(_Open):
    name: str
    datatype: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    data: Annotated[Any, WithJsonSchema({"type": "array"})]
    """Flat in row-major order, or nested. null is a missing value."""

    def rows(self) -> list[list[Any]]:
        data = self.data if isinstance(self.data, list) else []
        if data and all(isinstance(row, list) for row in data):
            width = math.prod(self.shape[1:])
            data = list(chain.from_iterable(data)) if {*map(len, data)} == {width} else []
        if not data or len(data) != math.prod(self.shape):
            raise InvalidRequestError(
                f"The data of input {show(self.name)} must be an array of shape {self.shape}, "
                "with at least one value."
            )
        width = len(data) // self.shape[0]
        return [data[start : start + width] for start in range(0, len(data), width)]


class WantedOutput(_Open):
    name: str


class InferenceParameters(_Open):
    objective: Objective = "exact_match"
    allow_empty: bool | None = None


class InferenceRequest(_Open):
    id: str | None = None
    inputs: list[Tensor] = Field(min_length=1)
    """One matrix of rows by features, or a column for each feature, named after it."""
    outputs: list[WantedOutput] | None = None
    """By default, all but `marginals`."""
    parameters: InferenceParameters | None = None


def describe_inputs(loaded: LoadedModel) -> list[TensorDescription]:
    schema = loaded.card.columns
    if not schema.categorical:
        return [TensorDescription(name=MATRIX, datatype="FP32", shape=[-1, len(schema.features)])]
    datatypes = {"numeric": "FP32", "categorical": "BYTES"}
    return [
        TensorDescription(name=feature.name, datatype=datatypes[feature.type], shape=[-1, 1])
        for feature in schema.features
    ]


def describe_outputs(loaded: LoadedModel, rows: int = -1) -> list[TensorDescription]:
    width = loaded.model.n_labels
    shapes = {"labels": [rows, width], "label_names": [width], "marginals": [rows, width]}
    return [
        TensorDescription(name=name, datatype=datatype, shape=shapes.get(name, [rows]))
        for name, datatype in _DATATYPES.items()
        if name != "confidence" or loaded.model.held_out is not None
    ]


class TensorCodec(Codec):
    """For one request, since the reply repeats its id and follows its choice of outputs."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._id: str | None = None
        self._wanted: list[str] = []

    def decode(self, payload: Payload, limits: Limits) -> PredictBody:
        request = validate(InferenceRequest, parse_json(payload.read(), limits))
        self._id, self._wanted = request.id, [output.name for output in request.outputs or ()]
        if unknown := [name for name in self._wanted if name not in _DATATYPES]:
            raise InvalidRequestError(
                f"There is no output {show(unknown[0])}. The outputs are {', '.join(_DATATYPES)}."
            )
        return PredictBody(
            model=self._reference,
            marginals="marginals" in self._wanted,
            **dict(request.parameters or ()),
            **_rows(request.inputs),
        )

    def encode(self, question: Question, blocks: Iterable[AnswerBlock]) -> Iterator[bytes]:
        parts = [(np.arange(r.start, r.stop), part) for r, _, part in question.noting(blocks)]
        answers = Answers.gather(parts)
        data = {
            "labels": answers.sets,
            "label_names": np.array(question.labels, object),
            "probability": np.exp(answers.log_probability),
            "exact": answers.exact,
            "confidence": answers.confidence,
            "marginals": answers.marginals,
        }
        if "confidence" in self._wanted and answers.confidence is None:
            raise InvalidRequestError("This model has no confidence. Train it with calibrate.")
        outputs = [
            {**dict(output), "data": array.ravel().tolist()}
            for output in describe_outputs(question.loaded, len(answers))
            if (array := data[output.name]) is not None and output.name in (self._wanted or data)
        ]
        name, version = question.loaded.version
        reply: dict[str, Any] = {"model_name": name, "model_version": str(version)}
        if self._id is not None:
            reply["id"] = self._id
        if warnings := question.warnings():
            reply["parameters"] = {"warnings": " ".join(warnings)}
        yield orjson.dumps({**reply, "outputs": outputs})


def _rows(inputs: list[Tensor]) -> dict[str, Any]:
    tables = [tensor.rows() for tensor in inputs]
    if len(inputs) == 1 and (inputs[0].name == MATRIX or len(tables[0][0]) > 1):
        return {"features": tables[0]}
    if any(len(table) != len(tables[0]) or len(table[0]) != 1 for table in tables):
        raise InvalidRequestError("Inputs named after features must be columns of equal length.")
    rows = [[cell for (cell,) in cells] for cells in zip(*tables, strict=True)]
    return {"features": rows, "feature_names": [tensor.name for tensor in inputs]}
