"""JSON bodies that are mostly one matrix of numbers, read without making a float of each."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import orjson

from app.api.intake.payload import SMALL_BYTES
from labelset.limits import Limits
from labelset.tables import parse_json

# It has no wheel for Python 3.14, and is not installed there.
_HAS_SIMDJSON = find_spec("simdjson") is not None
# Beyond this, a whole number that codes a category would change on its way through a float.
_LARGEST_EXACT = 2.0**53


def parse_with_matrix(raw: bytes, limits: Limits) -> Any:
    """As `parse_json`, but a large rectangle of numbers in `features` becomes an array.

    That is twice as quick. Anything else, every error included, is left to `parse_json`.
    """
    if _HAS_SIMDJSON and len(raw) > SMALL_BYTES and (split := _split(raw)) is not None:
        matrix, rest = split
        return {**parse_json(rest, limits), "features": matrix}
    return parse_json(raw, limits)


def _split(raw: bytes) -> tuple[np.ndarray, bytes] | None:
    """The matrix, and the JSON text of the other fields."""
    import simdjson

    try:
        document: Any = simdjson.Parser().parse(raw)
        rows, names = document["features"], list(document)
        numbers = np.frombuffer(rows.as_buffer(of_type="d"))
        (width,) = set(map(len, rows))
        others = {name: document[name] for name in names if name != "features"}
        rest = orjson.dumps(others, default=lambda value: orjson.Fragment(value.mini))
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return None
    # `as_buffer` would flatten deeper arrays, and of a repeated key it reads the first.
    is_flat = raw.count(b"[") == 1 + len(rows) + rest.count(b"[")
    if not (is_flat and width and numbers.size == len(rows) * width):
        return None
    if len(names) != len(others) + 1 or max(numbers.max(), -numbers.min()) >= _LARGEST_EXACT:
        return None
    return numbers.reshape(len(rows), width), rest
