"""From a request's tensors to rows of the model's features."""

import math
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.api.wire.tensors.messages import (
    DTYPES,
    HEADER_LENGTH,
    JSON_CELLS,
    Tensor,
    TensorDescription,
    from_binary,
)
from core.frame import objects
from labelset.errors import RequestError
from labelset.limits import Limits
from labelset.messages import show
from labelset.tables import parse_json
from labelset.tables.schema import Feature, Schema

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
