"""Each distinct cell of a column of tags, split into its items."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from labelset.tables.context import Context
from labelset.tables.labels.matrix import LabelIndex
from labelset.tables.printed import Unquoted, are_values, parse_spelled
from labelset.tables.spelling import MISSING, QUOTED, as_text, unquote
from labelset.tables.table import TextColumn

SEPARATORS = "|;,\n"  # a file that uses an earlier one may have the later ones inside its tags

_BROKEN_LIST = re.compile(r"""\[\s*+["'{\[]|\{\s*+["']|c\(["']""")
_ANGLED = re.compile(r"(?:<[^<>]++>\s*+)++")
_BITS = re.compile(r"[01]{2,}")
_QUOTED = re.compile(rf"(?<![^\s|;,]){QUOTED}(?![^\s|;,])")


def shows_list(word: str) -> bool:
    return (
        not set(SEPARATORS).isdisjoint(word)
        or parse_spelled(word) is not None
        or (" " in word and are_values(word.split()))
    )


def are_bits(words: list[str]) -> bool:
    """Vectors without a separator, such as 0110."""
    return len(set(map(len, words))) == 1 < len(words) and all(map(_BITS.fullmatch, words))


def split_cells(column: TextColumn, typed: Mapping[str, Any], context: Context) -> dict[str, Cell]:
    """`typed` holds the lists and objects that some words stand for."""
    labels = LabelIndex(context.known_labels)
    given = context.options.tag_separator
    cells: dict[str, Cell] = {}
    plain, brackets = [], set()
    for word in column.counts:
        if word in labels and word not in typed:
            cells[word] = [word]
        elif (value := typed[word] if word in typed else _parsed(word)) is not None:
            cells[word] = _structure(value, word, column, given)
            brackets.add(word[0])
        elif word and word.lower() in MISSING:
            cells[word] = None
        elif _BROKEN_LIST.match(word):
            problem = "is not a whole list of tags. Close its quotes and brackets."
            raise column.error([word], problem)
        else:
            plain.append(word)

    # Label Studio lists several choices, but writes a lone one bare, commas and all.
    listed = {tag for cell in cells.values() for tag in cell or ()}
    cells |= {word: [word] for word in plain if word in listed and not given}
    plain = [word for word in plain if word not in cells]
    filled = [word for word in plain if word]
    if not given and not brackets and are_bits(filled):
        return cells | {word: list(word) for word in plain}
    if not given and all(map(_ANGLED.fullmatch, filled)) and any(w.count("<") > 1 for w in filled):
        return cells | {word: _clean(word.replace("<", "").split(">")) for word in plain}
    separator = given or _separator_of(filled)
    for word in plain:
        if brackets and word == "None":
            cells[word] = None
        elif "(" in brackets and word[:1] + word[-1:] == "()":
            cells[word] = [word[1:-1].strip()]
        else:
            tags = _split(word, separator, labels)
            cells[word] = tags if given else [t for tag in tags for t in _as_known(tag, labels)]
    return cells


def _parsed(word: str) -> list[Any] | dict[str, Any] | None:
    """A list that was written out twice stands in quotes."""
    return parse_spelled(unquote(word) if word[1:2] in ("[", "{") else word)


def _structure(value: Any, word: str, column: TextColumn, separator: str | None) -> Cell:
    try:
        cell = read_structure(value)
    except (UnreadableError, RecursionError):
        problem = "is not a list of names. Give each row a list of its labels."
        raise column.error([word], problem) from None
    if not isinstance(cell, list):
        return cell
    if any(isinstance(item, Unquoted) and "..." in item.split() for item in cell):
        raise column.error([word], "was cut short when it was printed. Write out the whole list.")
    items: list[str | None] = []
    for item in cell:
        if item is None:
            items.append(None)
        else:
            is_joined = separator and isinstance(item, Unquoted)
            items.extend(_clean(item.split(separator) if is_joined else [item]))
    return items


def _separator_of(words: list[str]) -> str:
    text = " ".join(_QUOTED.sub("0", w) if '"' in w or "'" in w else w for w in words)
    if usual := next((mark for mark in SEPARATORS if mark in text), None):
        return usual
    # No name is several numbers, or several quoted words.
    return " " if are_values(text.split()) else "|"


def _split(word: str, separator: str, labels: LabelIndex) -> list[str | None]:
    """Quotes keep a separator inside a tag, unless they are part of the model's own labels."""
    parts = _clean(word.split(separator))
    if ('"' not in word and "'" not in word) or all(part and part in labels for part in parts):
        return parts
    mark = re.escape(separator)
    tags = re.findall(rf"\s*+(?:({QUOTED})\s*?(?:{mark}|\Z)|(.*?)(?:{mark}|\Z))", word, re.DOTALL)
    return _clean(unquote(quoted) if quoted else bare for quoted, bare in tags)


def _as_known(tag: str | None, labels: LabelIndex) -> list[str | None]:
    """Known labels that were typed with another separator than the column's are still those."""
    for mark in SEPARATORS if tag and tag not in labels else ():
        if (
            tag
            and mark in tag
            and all(part in labels for part in map(str, _clean(tag.split(mark))))
        ):
            return _clean(tag.split(mark))
    return [tag]


def _clean(tags: Iterable[str]) -> list[str | None]:
    return [tag for tag in map(str.strip, tags) if tag]


# Lists and objects, as annotation tools and data frames export them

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
