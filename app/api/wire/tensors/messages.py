"""The JSON of a request, and the binary form of a tensor."""

import struct
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, NonNegativeInt, WithJsonSchema

from core.frame import objects
from core.query.types import Objective
from labelset.validation import Strict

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


class _Open(Strict):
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
