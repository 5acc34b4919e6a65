"""Predictions in the Open Inference Protocol, with its binary tensor extension."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress
from typing import Annotated, Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, NonNegativeInt, WithJsonSchema

from app.api.codecs import Codec
from app.api.parsing import Payload
from app.serving.cache import LoadedModel
from core.frame import objects
from core.model import Model
from core.query.types import Answers, Objective
from labelset.documented import DocumentedRequest
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import show
from labelset.options import PredictOptions
from labelset.predicting import AnswerBlock, Question
from labelset.sources import InlineRows
from labelset.tables import parse_json
from labelset.tables.schema import Feature, Schema
from labelset.validation import validate

HEADER_LENGTH = "Inference-Header-Content-Length"
# MLServer's content types: tensors that are the columns of a data frame, and cells as JSON text.
FRAME, JSON_CELLS = "pd", "pd_json"

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}

_LENGTH = struct.Struct("<I")


class _Open(DocumentedRequest):
    """Clients add parameters of their own."""

    model_config = ConfigDict(extra="ignore")


class TensorDescription(_Open):
    name: str
    datatype: str
    shape: list[int]


class TensorParameters(_Open):
    binary_data_size: NonNegativeInt | None = None
    """In place of `data`: how many of the bytes after the JSON belong to this tensor."""
    content_type: str | None = None


class Tensor(_Open):
    name: str
    datatype: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    data: Annotated[Any, WithJsonSchema({"type": "array"})] = None
    """Flat in row-major order, or nested. null is a missing value."""
    parameters: TensorParameters | None = None


class OutputParameters(_Open):
    binary_data: bool | None = None


class WantedOutput(_Open):
    name: str
    parameters: OutputParameters | None = None


class InferenceParameters(_Open):
    objective: Objective = "exact_match"
    allow_empty: bool | None = None
    binary_data_output: bool = False
    content_type: str | None = None
    """With "pd", each output is one column, for MLServer's pandas codec."""


class InferenceRequest(_Open):
    id: str | None = None
    inputs: list[Tensor] = Field(min_length=1)
    """One matrix of rows by features, or a tensor for each feature, named after it."""
    outputs: list[WantedOutput] | None = None
    """By default, all."""
    parameters: InferenceParameters | None = None


def to_binary(array: NDArray[Any], datatype: str) -> bytes:
    """Little-endian and row-major. Each string is its length in four bytes, then its UTF-8."""
    if datatype != "BYTES":
        return array.astype(DTYPES[datatype], copy=False).tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, array.flat))


def from_binary(data: memoryview, datatype: str) -> NDArray[Any]:
    """A flat array, or ValueError. There is no null, so an empty string becomes None."""
    if datatype == "BYTES":
        return objects(text or None for text in _strings(data))
    if datatype == "BOOL":
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.frombuffer(data, DTYPES[datatype])


def _strings(data: memoryview) -> Iterator[str]:
    end = 0
    while end < len(data):
        start = end + _LENGTH.size
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise ValueError("A string runs past the end of its tensor.")
        yield str(data[start:end], "utf-8")


MATRIX = "features"

Array = NDArray[Any]


def describe_inputs(schema: Schema) -> list[TensorDescription]:
    if schema.is_plain:
        return [TensorDescription(name=MATRIX, datatype="FP32", shape=[-1, len(schema.features)])]
    return [_describe(feature) for feature in schema.features]


def _describe(feature: Feature) -> TensorDescription:
    datatype, width = "BYTES", -1 if feature.type == "list" else 1
    if feature.reading and feature.reading.size:
        datatype, width = "FP32", feature.reading.size
    elif feature.type == "numeric":
        datatype = "FP64" if feature.reading else "FP32"
    return TensorDescription(name=feature.name, datatype=datatype, shape=[-1, width])


def read_tensors(tensors: list[Tensor], binary: memoryview, limits: Limits) -> list[Array]:
    """Each as an array of rows by values. Those sent as JSON hold Python objects."""
    sizes = [t.parameters.binary_data_size if t.parameters else None for t in tensors]
    if (total := sum(filter(None, sizes))) != len(binary):
        raise RequestError(
            f"The inputs' binary_data_size add up to {total:,} bytes, but {len(binary):,} follow "
            f"the JSON, whose length is the header {HEADER_LENGTH}."
        )
    arrays = []
    for tensor, size in zip(tensors, sizes, strict=True):
        limits.check("max_rows", tensor.shape[0], "rows")
        if size is None:
            flat = _from_json(tensor)
        else:
            flat, binary = _from_binary(tensor, binary[:size]), binary[size:]
        if not len(flat) or len(flat) != math.prod(tensor.shape):
            raise RequestError(
                f"The data of input {show(tensor.name)} must be an array of shape {tensor.shape}, "
                "with at least one value."
            )
        if tensor.parameters and tensor.parameters.content_type == JSON_CELLS:
            flat = objects(_parsed(cell, limits) for cell in flat)
        arrays.append(flat.reshape(tensor.shape[0], -1))
    return arrays


def _parsed(cell: object, limits: Limits) -> object:
    return parse_json(cell.encode(), limits) if isinstance(cell, str) else cell


def _from_json(tensor: Tensor) -> Array:
    data = tensor.data if isinstance(tensor.data, list) else []
    if data and all(isinstance(row, list) for row in data):
        is_even = {*map(len, data)} == {math.prod(tensor.shape[1:])}
        return objects(chain.from_iterable(data) if is_even else ())
    return objects(data)


def _from_binary(tensor: Tensor, data: memoryview) -> Array:
    if tensor.datatype not in DTYPES:
        raise RequestError(
            f"Input {show(tensor.name)} has the datatype {show(tensor.datatype)}. "
            f"Use one of {', '.join(DTYPES)}."
        )
    try:
        return from_binary(data, tensor.datatype)
    except ValueError:
        raise RequestError(
            f"The bytes of input {show(tensor.name)} are not whole {tensor.datatype} values. "
            "Check its binary_data_size, and that text is UTF-8."
        ) from None


def as_rows(names: list[str], arrays: list[Array], schema: Schema) -> dict[str, Any]:
    """The fields `features` and `feature_names` of a JSON request with the same rows."""
    places = map(schema.positions.get, names)
    types = [None if place is None else schema.features[place].type for place in places]
    is_wide = arrays[0].shape[1] > 1 or names[0] == MATRIX
    is_numeric = arrays[0].dtype != object
    if len(arrays) == 1 and is_wide and types[0] not in ("list", "vector"):
        return {"features": arrays[0] if schema.is_plain and is_numeric else _lists(arrays[0])}
    if any(len(array) != len(arrays[0]) for array in arrays):
        raise RequestError("Inputs named after features must be columns of equal length.")
    columns = [_cells(*given) for given in zip(names, arrays, types, strict=True)]
    return {"features": list(map(list, zip(*columns, strict=True))), "feature_names": names}


def _lists(array: Array) -> list[list[Any]]:
    cells = array.astype(object)
    if array.dtype.kind == "f":
        cells[np.isnan(array)] = None
    rows: list[list[Any]] = cells.tolist()
    return rows


def _cells(name: str, array: Array, feature_type: str | None) -> list[Any]:
    rows = _lists(array)
    if array.shape[1] == 1:
        return [cell for (cell,) in rows]
    if feature_type == "list":  # shorter ones are padded
        return [[item for item in row if item not in ("", None)] for row in rows]
    if feature_type in ("vector", None):  # the model ignores an input that it does not know
        return [None if row.count(None) == len(row) else row for row in rows]
    raise RequestError(
        f"Input {show(name)} has {array.shape[1]:,} values in a row, but that feature takes one."
    )


DATATYPES = {
    "labels": "BOOL",
    "label_names": "BYTES",
    "probability": "FP64",
    "exact": "BOOL",
    "confidence": "FP64",
    "marginals": "FP64",
    "unfamiliar": "BOOL",
}

Output = tuple[dict[str, Any], NDArray[Any]]


def describe_outputs(model: Model) -> list[TensorDescription]:
    width = model.n_labels
    shapes = {"labels": [-1, width], "label_names": [width], "marginals": [-1, width]}
    return [
        TensorDescription(name=name, datatype=DATATYPES[name], shape=shapes.get(name, [-1]))
        for name in output_names(model)
    ]


def output_names(model: Model) -> list[str]:
    lacks = {"confidence": model.held_out is None, "unfamiliar": model.profile is None}
    return [name for name in DATATYPES if not lacks.get(name)]


def as_tensor(name: str, answers: Answers, labels: tuple[str, ...]) -> Output:
    """An output's JSON without its data, and the data."""
    array = _array(name, answers, labels)
    return {"name": name, "datatype": DATATYPES[name], "shape": array.shape}, array


def as_column(name: str, answers: Answers, labels: tuple[str, ...]) -> Output:
    """The same with one cell for each row: a list of labels, or each label's marginal."""
    array, head = _array(name, answers, labels), {"name": name, "shape": (len(answers), 1)}
    if name == "labels":
        cells: list[Any] = [list(compress(labels, row)) for row in array.tolist()]
    elif name == "marginals":
        cells = [dict(zip(labels, row, strict=True)) for row in array.tolist()]
    elif name == "label_names":
        cells = [labels] * len(answers)
    else:
        return {**head, "datatype": DATATYPES[name]}, array
    texts = objects(orjson.dumps(cell).decode() for cell in cells)
    return {**head, "datatype": "BYTES", "parameters": {"content_type": JSON_CELLS}}, texts


def _array(name: str, answers: Answers, labels: tuple[str, ...]) -> NDArray[Any]:
    match name:
        case "labels":
            return answers.sets
        case "label_names":
            return objects(labels)
        case "probability":
            return np.exp(answers.log_probability)
    array: NDArray[Any] = getattr(answers, name)
    return array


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

    def question(self, loaded: LoadedModel, limits: Limits) -> Question[LoadedModel]:
        if lacking := set(self.outputs).difference(output_names(loaded.model)):
            name = min(lacking)
            advice = (
                "Train it with `params.calibrate=true`."
                if name == "confidence"
                else "Train it again."
            )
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

    def headers(self, question: Question[LoadedModel]) -> dict[str, str] | None:
        return self._headers

    def encode(
        self, question: Question[LoadedModel], blocks: Iterable[AnswerBlock]
    ) -> Iterator[bytes]:
        parts = [(np.arange(r.start, r.stop), part) for r, _, part in question.noting(blocks)]
        answers, is_frame = Answers.gather(parts), self._parameters.content_type == FRAME
        names = output_names(question.file.model)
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

    def _envelope(self, question: Question[LoadedModel], is_frame: bool) -> dict[str, Any]:
        name, version = question.file.version
        parameters = {"content_type": FRAME} if is_frame else {}
        if warnings := question.warnings():
            parameters["warnings"] = " ".join(warnings)
        envelope: dict[str, Any] = {"model_name": name, "model_version": str(version)}
        if self._id is not None:
            envelope["id"] = self._id
        return envelope | {"parameters": parameters} if parameters else envelope
