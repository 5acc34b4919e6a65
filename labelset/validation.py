"""The base of requests, and a request's faults in words."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from labelset.errors import RequestError
from labelset.messages import and_more, clip, show, suggestion

_MOST_FAULTS = 5

Fields = TypeVar("Fields", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def validate(kind: type[Fields], given: object, *, is_text: bool = False, at: str = "") -> Fields:
    """`is_text` reads numbers and flags from strings. `at` names the field that holds `given`."""
    if not isinstance(given, dict):
        raise RequestError(f"{at or 'The body'} must be a JSON object, not {show(given)}.")
    try:
        return kind.model_validate(given, strict=False if is_text else None)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        raise RequestError(describe(faults, list(kind.model_fields), at)) from None


def describe(faults: Sequence[Mapping[str, Any]], known: Sequence[str] = (), at: str = "") -> str:
    sentences = [_sentence(fault, known, at) for fault in faults[:_MOST_FAULTS]]
    return " ".join(sentences) + and_more(len(faults))


def _sentence(fault: Mapping[str, Any], known: Sequence[str], at: str) -> str:
    steps = [clip(str(step)) for step in fault["loc"]]
    place = ".".join(filter(None, [at, *steps])) or "The body"
    if fault["type"] == "missing":
        return f"{place} is required."
    if fault["type"] != "extra_forbidden":
        return f"{place}: {clip(fault['msg'].removeprefix('Value error, '), 300).rstrip('.')}."
    if len(steps) > 1 or not known:
        return f"{place} is not a known field."
    hint = suggestion(steps[0], known) or f" The fields are {', '.join(known)}."
    return f"{place} is not a known field.{hint}"
