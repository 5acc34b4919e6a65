"""The labels in a list or an object, as annotation tools and data frames export them."""

from typing import Any

from labelset.tables.cells.printed import Unquoted, are_values
from labelset.tables.spelling import as_text

Cell = list[str | None] | dict[str, str] | None
"""Items, of which None is unknown; or a value for each label; or None if nothing is known."""

_LIST_KEYS = (
    *("choices", "taxonomy", "labels", "tags", "cats", "categories", "accept"),
    *("annotations", "result", "value", "values"),
)
_NAME_KEYS = (
    *("name", "label", "tag", "label_name", "tag_name", "class_name", "category_name"),
    *("display_name", "category", "class", "title", "term", "value", "text", "description"),
)
_ID_KEYS = ("label_id", "tag_id", "category_id", "class_id", "id")
_STATE_KEYS = ("value", "selected", "checked", "present", "score", "confidence", "probability")


class UnreadableError(Exception):
    """A structure that does not say which labels it means."""


def read_structure(value: Any) -> Cell:
    if value is None:
        return None
    if isinstance(value, dict):
        return _read_object(value)
    if not isinstance(value, list | tuple):
        return [_word(value)]
    if not any(isinstance(item, list | tuple | dict) for item in value):
        return [None if item is None else _word(item) for item in value]
    if all(map(_is_pair, value)):
        return {name: _state(state) for name, state in value}
    if len(value) == 1 and not isinstance(value[0], dict) and not _is_span(value[0]):
        return read_structure(value[0])
    if all(isinstance(item, list) and len(item) == 1 for item in value):
        return read_structure([item for (item,) in value])
    return _merge([_read_entry(item) for item in value])


def _read_object(members: dict[str, Any]) -> Cell:
    by_key = {str(key).lower(): value for key, value in members.items()}
    for key in _LIST_KEYS if len(members) > 1 else by_key:
        if isinstance(inner := by_key.get(key), list | dict):
            if key == "taxonomy" and all(isinstance(path, list) for path in inner):
                return ["/".join(map(_word, path)) for path in inner]
            return read_structure(inner)
    if named := _read_named(by_key, _NAME_KEYS):
        return named
    if all(value is None for value in members.values()) and by_key.keys() & set(_LIST_KEYS):
        return None
    return {str(name): _state(state) for name, state in members.items()}


def _read_named(by_key: dict[str, Any], keys: tuple[str, ...]) -> Cell:
    """An object that describes one label, and perhaps says whether it applies."""
    for key in keys:
        name = by_key.get(key)
        if name is not None and (keys is _ID_KEYS or not _is_state(name)):
            states = (by_key[k] for k in _STATE_KEYS if k in by_key and _is_state(by_key[k]))
            state = next(states, None)
            return [_word(name)] if state is None else {_word(name): _state(state)}
    return None


def _read_entry(item: Any) -> Cell:
    """One of a list's objects, where a number names a label and is not its value."""
    if not isinstance(item, dict):
        return [_word(item)]
    by_key = {str(key).lower(): value for key, value in item.items()}
    if any(isinstance(by_key.get(key), list | dict) for key in _LIST_KEYS):
        return _read_object(item)
    if named := _read_named(by_key, _NAME_KEYS) or _read_named(by_key, _ID_KEYS):
        return named
    words = [value for value in item.values() if isinstance(value, str) and not _is_state(value)]
    if len(words) == 1:
        return [words[0]]
    raise UnreadableError


def _merge(cells: list[Cell]) -> Cell:
    if None in cells:
        return None
    if not any(isinstance(cell, dict) for cell in cells):
        return [item for cell in cells for item in cell or ()]
    merged: dict[str, str] = {}
    for cell in cells:
        merged |= cell if isinstance(cell, dict) else {item: "1" for item in cell or () if item}
    return merged


def _is_pair(item: Any) -> bool:
    is_two = isinstance(item, list | tuple) and len(item) == 2
    return is_two and isinstance(item[0], str) and not _is_state(item[0]) and _is_state(item[1])


def _is_span(item: list[Any]) -> bool:
    """Start, end and label: a mark on part of a text, which is not a label of the row."""
    return list(map(_is_state, item)) == [True, True, False]


def _is_state(value: Any) -> bool:
    if isinstance(value, Unquoted):
        return are_values([value])
    return value is None or isinstance(value, int | float)


def _state(value: Any) -> str:
    return "" if value is None else _word(value)


def _word(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise UnreadableError
    return value if isinstance(value, str) else as_text(value)
