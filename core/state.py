"""Fitted state as plain JSON plus named arrays, and the way back, validated.

A stored part is a frozen dataclass. Its `kind` and field names are the storage format, so classes
may move or be renamed freely, while a new field needs a default. Restoring builds nothing but
registered parts, and checks each value against its annotation. A part that an optional extra
defines has the kind "extra/name", so that an installation without it can say what it lacks.
"""

import math
import re
from dataclasses import MISSING, fields
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
)
from typing import get_type_hints as resolve_annotations

import numpy as np
from numpy.typing import NDArray

from core.errors import CorruptModelError, MissingExtraError

Arrays = dict[str, NDArray[Any]]

# An axis of one of these names has one size throughout a model; others only within their part.
_SHARED_AXES = ("features", "labels")
# No fit comes near this, and products of such numbers still cannot overflow.
_LARGEST_VALUE = 1e39
_OF_EXTRA = re.compile(r"([a-z_]{1,40})/[a-z_]{1,40}")
_KINDS: dict[str, type["Stored"]] = {}


class State(NamedTuple):
    document: dict[str, Any]
    """Plain JSON, in which an array is its key in `arrays`."""
    arrays: Arrays


class Stored:
    """Base of every stored part. Array fields name their axes: `Annotated[Floats, "a b"]`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind = kind
            _KINDS[kind] = cls

    def check(self, n_features: int, n_labels: int) -> None:
        """`require` whatever the annotations cannot say. Called on restored parts."""


Part = TypeVar("Part", bound=Stored)


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise CorruptModelError(f"expected {expectation}")


def within(indices: NDArray[Any], stop: int, start: int = 0) -> bool:
    return bool(((start <= indices) & (indices < stop)).all())


def flatten(part: Stored) -> State:
    arrays: Arrays = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, Stored):
            names = [field.name for field in fields(value)]
            members = {name: encode(getattr(value, name), f"{path}.{name}") for name in names}
            return {"kind": value.kind, **members}
        if isinstance(value, tuple):
            return [encode(item, f"{path}.{index}") for index, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            arrays[path] = np.ascontiguousarray(value)
            return path
        return value

    return State(encode(part, part.kind), arrays)


def restore(expected: type[Part], state: State, features: int, labels: int) -> Part:
    """The inverse of `flatten`, for state that may have been damaged or forged."""
    unclaimed = dict(state.arrays)

    def decode(hint: Any, value: Any, axes: dict[str, int], name: str) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            options = [option for option in arguments if option is not NoneType]
            if value is None and NoneType in arguments:
                return None
            if len(options) == 1:
                return decode(options[0], value, axes, name)
            return decode_part(tuple(options), value, name)
        if origin is Annotated:
            require(isinstance(value, str) and value in unclaimed, f"an array for {name}")
            return _checked_array(unclaimed.pop(value), *arguments[:2], axes=axes, name=name)
        if origin is tuple:
            require(isinstance(value, list), f"a list for {name}")
            return tuple(decode(arguments[0], item, axes, name) for item in value)
        if origin is Literal:
            require(value in arguments, f"one of {arguments} for {name}")
            return value
        if issubclass(hint, Stored):
            return decode_part((hint,), value, name)
        require(type(value) is hint, f"{hint.__name__} for {name}")
        require(hint is not float or math.isfinite(value), f"a finite {name}")
        return value

    def decode_part(allowed: tuple[type, ...], value: Any, name: str) -> Any:
        kind = value.get("kind") if isinstance(value, dict) else None
        part_type = _KINDS.get(kind) if isinstance(kind, str) else None
        if part_type is None and (extra := _OF_EXTRA.fullmatch(str(kind))):
            raise MissingExtraError(
                f"The model holds a part that is not installed ({kind}): "
                f"pip install 'labelset[{extra[1]}]'."
            )
        if part_type is None or not issubclass(part_type, allowed):
            raise CorruptModelError(f"expected a known kind of {name}")
        axes = dict(zip(_SHARED_AXES, (features, labels), strict=True))
        hints, members = _annotations(part_type.kind), {}
        for field in fields(part_type):
            if field.name in value:
                members[field.name] = decode(hints[field.name], value[field.name], axes, field.name)
            else:
                require(field.default is not MISSING, f"{field.name} in {name}")
        require(value.keys() <= {"kind", *members}, f"only known fields in {name}")
        part = part_type(**members)
        part.check(features, labels)
        return part

    try:
        restored: Part = decode_part((expected,), state.document, expected.__name__.lower())
    except RecursionError:
        raise CorruptModelError("expected fewer levels of nesting") from None
    return restored


@cache
def _annotations(kind: str) -> dict[str, Any]:
    return resolve_annotations(_KINDS[kind], include_extras=True)


def _checked_array(
    array: NDArray[Any], hint: Any, axis_names: str, *, axes: dict[str, int], name: str
) -> NDArray[Any]:
    (scalar_type,) = get_args(get_args(hint)[-1]) or get_args(hint)
    names = axis_names.split()
    require(array.dtype == scalar_type, f"{np.dtype(scalar_type)} values in {name}")
    require(array.ndim == len(names), f"{len(names)} axes in {name}")
    for axis, size in zip(names, array.shape, strict=True):
        require(axes.setdefault(axis, size) == size, f"{axes[axis]} {axis} in {name}")
    if array.dtype.kind == "f":
        require(float(np.abs(array).max(initial=0)) < _LARGEST_VALUE, f"finite values in {name}")
    return array
