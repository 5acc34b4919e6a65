"""Checks that the parts of a JSON body share. Any JSON value may stand anywhere."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import OUT_OF_RANGE, cell_error, listing, show
from labelset.tables.json.text import check_nesting
from labelset.tables.spelling import FLAGS, FLOAT32_OVERFLOW, as_text


def array(body: Mapping[str, Any], key: str, of: str) -> list[Any]:
    value = body[key]
    if not isinstance(value, list):
        raise InvalidDataError(f"{key} must be an array of {of}, not {show(value)}.")
    return value


def names(body: Mapping[str, Any], key: str) -> list[str] | None:
    if body.get(key) is None:
        return None
    given = array(body, key, "names")
    if wrong := [name for name in given if not isinstance(name, str)]:
        raise InvalidDataError(f"{key} must hold only strings, not {show(wrong[0])}.")
    if len(set(given)) < len(given):
        repeated = [name for name, times in Counter(given).items() if times > 1]
        raise InvalidDataError(f"{key} repeats {listing(repeated)}. Give each name once.")
    return given


def number(value: object, row: int, name: str, limits: Limits) -> float:
    if value is None:
        return math.nan
    if isinstance(value, int | float):
        if abs(value) >= FLOAT32_OVERFLOW:
            raise cell_error(row, name, value, OUT_OF_RANGE)
        return float(value)
    if isinstance(value, str):
        if value.lower() in FLAGS:
            return FLAGS[value.lower()]
        problem = (
            "is a string, but the feature is numeric. Write a number without quotes, or null; "
            "or train with the feature as categorical (feature_types)."
        )
        raise cell_error(row, name, value, problem)
    raise _not_a_value(value, row, name, limits)


def category(value: object, row: int, name: str, limits: Limits) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return None if math.isnan(number(value, row, name, limits)) else as_text(value)
    raise _not_a_value(value, row, name, limits)


def _not_a_value(value: object, row: int, name: str, limits: Limits) -> InvalidDataError:
    check_nesting(value, limits, depth=3)
    problem = (
        "is not a value. Use a number, boolean, string or null; or, in every row of a "
        "list or a vector, a flat array."
    )
    return cell_error(row, name, value, problem)
