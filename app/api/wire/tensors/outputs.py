"""From answers to a reply's tensors."""

from itertools import compress
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from app.api.wire.tensors.messages import JSON_CELLS, TensorDescription
from core.frame import objects
from core.model import Model
from core.query.types import Answers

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
