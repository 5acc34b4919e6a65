"""The options of reading that a body may hold."""

from collections.abc import Mapping
from types import UnionType
from typing import Any

from labelset.errors import InvalidDataError
from labelset.messages import show
from labelset.tables.context import ROLES, FileOptions

_SHAPES: dict[str, tuple[type | UnionType, str]] = {
    "feature_types": (dict, 'an object such as {"zone": "categorical"}'),
    "label_values": (dict, 'an object such as {"-1": "unknown"}'),
    "ignore_columns": (list | tuple, "an array of names"),
    **dict.fromkeys((*ROLES, "date_order"), (str, "a string")),
}
_NO_OPTIONS = FileOptions()


def body_options(body: Mapping[str, Any]) -> FileOptions:
    given = {key: value for key, value in body.items() if key in _SHAPES and value is not None}
    for key, value in given.items():
        kind, shape = _SHAPES[key]
        are_names = key != "ignore_columns" or _are_names(value)
        if not (isinstance(value, kind) and are_names):
            raise InvalidDataError(f"{key} must be {shape}, not {show(value)}.")
    return FileOptions(**given) if given else _NO_OPTIONS


def _are_names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
