"""A request's bytes to a question, and its answers to a reply's bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from app.api.intake.payload import Payload
from app.api.wire.native import Codec
from app.api.wire.tensors.inputs import Array, as_rows, read_tensors
from app.api.wire.tensors.messages import (
    FRAME,
    HEADER_LENGTH,
    InferenceParameters,
    InferenceRequest,
    to_binary,
)
from app.api.wire.tensors.outputs import DATATYPES, as_column, as_tensor, output_names
from app.services.prediction import AnswerBlock, PredictOptions, Question
from app.services.sources import InlineRows
from app.serving.cache import LoadedModel
from core.query.types import Answers
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import show
from labelset.tables import parse_json
from labelset.validation import validate


@dataclass(frozen=True)
class TensorRequest:
    model: str
    names: list[str]
    arrays: list[Array]
    outputs: list[str]
    options: PredictOptions
    explain = False

    @property
    def row_count(self) -> int:
        return len(self.arrays[0])

    def question(self, loaded: LoadedModel, limits: Limits) -> Question:
        if lacking := set(self.outputs).difference(output_names(loaded.model)):
            name = min(lacking)
            advice = "Train it with calibrate." if name == "confidence" else "Train it again."
            raise RequestError(f"This model has no {name}. {advice}")
        schema = loaded.card.columns
        rows = InlineRows(as_rows(self.names, self.arrays, schema)).read(limits, "predict", schema)
        return Question.of(loaded, rows, self.options)


class TensorCodec(Codec):
    """For one request, since the reply repeats its id and follows its choice of outputs."""

    def __init__(self, reference: str, json_length: int | None) -> None:
        """`json_length` is where the body's binary tensors start, if it has any."""
        self._reference, self._json_length = reference, json_length
        self._id: str | None = None
        self._is_binary: dict[str, bool] = {}
        self._parameters = InferenceParameters()
        self._headers: dict[str, str] | None = None

    def decode(self, payload: Payload, limits: Limits) -> TensorRequest:
        body = payload.read()
        length = self._json_length or len(body)
        if length > len(body):
            raise RequestError(f"{HEADER_LENGTH} is more than the length of the body.")
        request = validate(InferenceRequest, parse_json(body[:length], limits))
        self._id = request.id
        self._parameters = parameters = request.parameters or InferenceParameters()
        for output in request.outputs or ():
            if output.name not in DATATYPES:
                raise RequestError(
                    f"There is no output {show(output.name)}. "
                    f"The outputs are {', '.join(DATATYPES)}."
                )
            own = output.parameters.binary_data if output.parameters else None
            self._is_binary[output.name] = parameters.binary_data_output if own is None else own
        options = PredictOptions(
            objective=parameters.objective,
            allow_empty=parameters.allow_empty,
            marginals="marginals" in (self._is_binary or DATATYPES),
        )
        names = [tensor.name for tensor in request.inputs]
        arrays = read_tensors(request.inputs, memoryview(body)[length:], limits)
        return TensorRequest(self._reference, names, arrays, list(self._is_binary), options)

    def headers(self, question: Question) -> dict[str, str] | None:
        return self._headers

    def encode(self, question: Question, blocks: Iterable[AnswerBlock]) -> Iterator[bytes]:
        parts = [(np.arange(r.start, r.stop), part) for r, _, part in question.noting(blocks)]
        answers, is_frame = Answers.gather(parts), self._parameters.content_type == FRAME
        names = output_names(question.loaded.model)
        if is_frame:
            names.remove("label_names")
        wanted = self._is_binary or dict.fromkeys(names, self._parameters.binary_data_output)
        outputs, binary = [], []
        for name in filter(wanted.__contains__, DATATYPES):
            output, array = (as_column if is_frame else as_tensor)(name, answers, question.labels)
            # tritonclient asks for binary even in JSON requests, whose programs expect strings.
            if wanted[name] and (self._json_length or output["datatype"] != "BYTES"):
                binary.append(to_binary(array, output["datatype"]))
                output.setdefault("parameters", {})["binary_data_size"] = len(binary[-1])
            else:
                output["data"] = array.ravel().tolist()
            outputs.append(output)

        head = orjson.dumps({**self._envelope(question, is_frame), "outputs": outputs})
        if binary:
            self._headers = {
                HEADER_LENGTH: str(len(head)),
                "Content-Type": "application/octet-stream",
            }
        yield head
        yield from binary

    def _envelope(self, question: Question, is_frame: bool) -> dict[str, Any]:
        name, version = question.loaded.version
        parameters = {"content_type": FRAME} if is_frame else {}
        if warnings := question.warnings():
            parameters["warnings"] = " ".join(warnings)
        envelope: dict[str, Any] = {"model_name": name, "model_version": str(version)}
        if self._id is not None:
            envelope["id"] = self._id
        return envelope | {"parameters": parameters} if parameters else envelope
