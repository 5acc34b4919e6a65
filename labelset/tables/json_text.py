"""JSON text: parsed at orjson's speed, and explained when it is refused."""

import codecs
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson

from labelset.errors import InvalidDataError
from labelset.limits import MIB, Limits
from labelset.messages import clip, show

# Walking these would cost more than parsing them. `read_rows` visits each of their values anyway.
_BULK_KEYS = frozenset({"features", "sparse_features", "labels"})

_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_NOT_FINITE = re.compile(r"[-+]?(?:NaN|Infinity)|-?[0-9][0-9.eE+-]*")


def parse_json(raw: bytes, limits: Limits) -> Any:
    check_rows(raw, limits, depth=2)
    document = parse_unchecked(raw, limits)
    if type(document) is not dict:
        check_nesting(document, limits)
        return document
    for key, value in document.items():
        if key not in _BULK_KEYS and type(value) in (list, dict):
            check_nesting(value, limits, depth=1)
    return document


def parse_unchecked(raw: bytes, limits: Limits, first_line: int = 1) -> Any:
    """Parse, leaving `check_nesting` to the caller."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise InvalidDataError(_explain(raw, error, limits, first_line)) from None


def check_rows(raw: bytes, limits: Limits, depth: int) -> None:
    """Refuse too many rows, which lie inside `depth` arrays or objects, before they are parsed.

    As Python's lists they would take over thirty times the size of their text.
    """
    if len(raw) < 2 * limits.max_rows or raw.count(b",") < limits.max_rows:
        return
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    in_string, level, commas = False, 0, 0
    for start in range(0, len(marks), MIB):
        block = np.frombuffer(marks[start : start + MIB], np.uint8)
        is_quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        levels = level + np.cumsum(_STEPS.take(block) * ~is_quoted, dtype=np.int32)
        seen = commas + np.cumsum(
            (block == ord(",")) & ~is_quoted & (levels == depth), dtype=np.int32
        )
        # The count starts again after each array.
        seen -= np.maximum.accumulate(np.where(levels < depth, seen, 0))
        limits.check("max_rows", int(seen.max()) + 1, "or more rows")
        in_string, level, commas = bool(is_quoted[-1]), int(levels[-1]), int(seen[-1])


def check_nesting(value: object, limits: Limits, depth: int = 0) -> None:
    """Refuse a value, itself inside `depth` arrays or objects, that nests too deeply."""
    level = [value]
    while containers := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        limits.check("max_nesting", depth, "levels of nesting")
        level = [item for container in containers for item in _members(container)]


def _members(container: list[object] | dict[str, object]) -> Iterable[object]:
    return container.values() if isinstance(container, dict) else container


def _explain(raw: bytes, error: orjson.JSONDecodeError, limits: Limits, first_line: int) -> str:
    try:
        text = raw.decode()
    except UnicodeDecodeError as undecodable:
        return f"The JSON is not UTF-8 at byte {undecodable.start:,}. Encode it as UTF-8."
    if not text.strip():
        return "The JSON is empty. Send an object."

    start = error.pos - text.endswith(("-", "+"), 0, error.pos)
    path = _path_at(text, start, limits)
    line = first_line + error.lineno - 1
    number = _NOT_FINITE.match(text, start)
    if number and (number[0][-1] in "Ny" or "infinity" in error.msg):
        return (
            f"{_place(path) or 'The JSON'}, on line {line}: {clip(number[0])} is not a finite "
            "number. Write null for a missing value."
        )
    return f"The JSON is not valid at line {line}, column {error.colno}: {error.msg}."


def _path_at(text: str, end: int, limits: Limits) -> list[str | int]:
    """The keys and indices that lead to an offset, before which the text is valid."""
    path: list[str | int] = []
    last = 0
    for token in _STRUCTURE.finditer(text, 0, end):
        if path and isinstance(path[-1], int):
            path[-1] += text.count(",", last, token.start())
        last = token.end()
        if token[0] in "[{":
            path.append(0 if token[0] == "[" else "")
            limits.check("max_nesting", len(path), "levels of nesting")
        elif token[0] in "]}":
            del path[-1:]
        elif path and isinstance(path[-1], str):
            path[-1] = token[0][1:-1]  # the last string before a value is its key
    if path and isinstance(path[-1], int):
        path[-1] += text.count(",", last, end)
    return path


def _place(path: list[str | int]) -> str:
    match path:
        case [str(key), int(row), column]:
            name = column + 1 if isinstance(column, int) else show(column)
            return f"In {show(key)}, row {row + 1}, column {name}"
        case []:
            return ""
        case _:
            steps = (f"item {s + 1}" if isinstance(s, int) else show(s) for s in path[:5])
            return "In " + ", ".join(steps)
