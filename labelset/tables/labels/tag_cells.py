"""Each distinct cell of a column of tags, split into its items."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from labelset.tables.cells.printed import Unquoted, are_values, parse_spelled
from labelset.tables.context import Context
from labelset.tables.labels.names import Names
from labelset.tables.labels.structures import Cell, UnreadableError, read_structure
from labelset.tables.spelling import MISSING, QUOTED, unquote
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
    labels = Names(context.schema.labels if context.schema else ())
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
            cells[word] = _split(word, separator, labels)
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


def _split(word: str, separator: str, labels: Names) -> list[str | None]:
    """Quotes keep a separator inside a tag, unless they are part of the model's own labels."""
    parts = _clean(word.split(separator))
    if ('"' not in word and "'" not in word) or all(part and part in labels for part in parts):
        return parts
    mark = re.escape(separator)
    tags = re.findall(rf"\s*+(?:({QUOTED})\s*?(?:{mark}|\Z)|(.*?)(?:{mark}|\Z))", word, re.DOTALL)
    return _clean(unquote(quoted) if quoted else bare for quoted, bare in tags)


def _clean(tags: Iterable[str]) -> list[str | None]:
    return [tag for tag in map(str.strip, tags) if tag]
