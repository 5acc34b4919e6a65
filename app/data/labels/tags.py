"""One column of tags: `a|b`, `a; b`, `a,b` or a list such as `["a", "b"]`."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import orjson

from app.data.context import Context, check_labels
from app.data.labels.base import Labels, from_tags
from app.data.spelling import MISSING, QUOTED, as_text, unquote
from app.data.table import TextColumn
from app.errors import InvalidDataError
from app.messages import count, show

Tags = dict[str, list[str] | None]
"""The tags of each distinct cell; None where they are unknown."""

SEPARATORS = "|;,\n"  # a file that uses an earlier one may have the later ones inside its tags
UNUSUAL_SEPARATORS = " /+"

_ITEM = re.compile(rf"""{QUOTED}|[^\s,;|"'\[\]{{}}][^,;|\[\]{{}}]*+""")
_ITEMS = re.compile(rf"(?:[\s,;|]++|{_ITEM.pattern})*+")
_LIST = re.compile(r"""\[(.*)\]|\{(.*)\}|c?\((\s*|\s*["'].*)\)|set\(()\)""", re.DOTALL)


def read_tags(column: TextColumn, context: Context) -> Labels:
    tags = _parse(column, context)
    # A null list is unknown, but in a column of text nothing tells null from an empty cell.
    distinct = [tags.get(word) for word in column.words] + [None if column.kind != "loose" else []]
    empty = column.counts.get("", 0) + (column.kind == "loose") * int((column.codes < 0).sum())
    if empty == len(column.codes):
        distinct = [None] * len(distinct)
    elif empty:
        context.warn(
            f"Column {show(column.name)} is empty in {count(empty, 'row')}, read as having no "
            "label. Write ? where the labels are unknown."
        )
    labels = _from_vectors(tags, distinct, context) or from_tags(
        distinct, context.limits, order=_by_first_row(column, distinct)
    )
    check_labels(context.limits, len(column.codes), len(labels.names))
    return replace(
        labels, on=labels.on.take(column.codes, axis=0), known=labels.known[column.codes]
    )


def shows_lists(words: Iterable[str]) -> bool:
    return any(_LIST.fullmatch(word) or not set(SEPARATORS).isdisjoint(word) for word in words)


def mentions_any(column: TextColumn, labels: Collection[str], context: Context) -> bool:
    """Whether most of a column's tags, and at least one, are among `labels`."""
    try:
        tags = _parse(column, replace(context, warnings=[]))
    except InvalidDataError:
        return False
    wanted = set(labels)
    votes = (
        column.counts[word] * (1 if tag in wanted else -1)
        for word, row in tags.items()
        for tag in row or ()
    )
    return any(wanted.intersection(row or ()) for row in tags.values()) and sum(votes) >= 0


def _parse(column: TextColumn, context: Context) -> Tags:
    if column.kind == "nested":
        return {word: _json_list(word, column) for word in column.counts}
    whole = set(context.schema.labels if context.schema else ())
    tags: Tags = {}
    plain = []
    for word in column.counts:
        if word in whole:
            tags[word] = [word]
        elif word and word.lower() in MISSING:
            tags[word] = None
        elif (found := _LIST.fullmatch(word)) and _ITEMS.fullmatch(
            items := found[found.lastindex or 0]
        ):
            tags[word] = _clean(map(unquote, _ITEM.findall(items)))
        elif word.startswith(("['", '["')):
            raise column.error(
                [word], "is not a whole list of tags. Close its quotes and brackets."
            )
        else:
            plain.append(word)

    given = context.options.tag_separator
    separator = given or next((s for s in SEPARATORS if any(s in word for word in plain)), "|")
    tags |= {word: _clean(word.split(separator)) for word in plain}
    if not given:
        _check_separator({word: tags[word] for word in plain}, whole, column, context)
    # One unknown tag leaves the whole set unknown.
    return {word: None if row and "?" in row else row for word, row in tags.items()}


def _clean(tags: Iterable[str]) -> list[str]:
    return [tag for tag in map(str.strip, tags) if tag]


def _json_list(word: str, column: TextColumn) -> list[str] | None:
    try:
        items = orjson.loads(word)
    except orjson.JSONDecodeError:
        items = None
    if not isinstance(items, list) or any(isinstance(item, list | dict) for item in items):
        raise column.error([word], "is not a list of names. Give each row a list of its labels.")
    if None in items:
        return None
    return _clean(as_text(int(item) if isinstance(item, bool) else item) for item in items)


def _check_separator(tags: Tags, known: set[str], column: TextColumn, context: Context) -> None:
    """A tag that is made of other tags betrays a second separator."""
    cells = {tag: word for word, row in tags.items() for tag in row or () if tag not in known}
    names = known.union(cells)
    joined = [
        (tag, other)
        for other in SEPARATORS + UNUSUAL_SEPARATORS
        for tag in cells
        if other in tag and names.issuperset(_clean(tag.split(other)))
    ]
    for tag, other in joined[:1]:
        if other in SEPARATORS:
            problem = "mixes separators with other rows. Use one, or set tag_separator."
            raise column.error([cells[tag]], problem)
        context.warn(
            f"{show(tag)} is read as one label. If {show(other)} separates tags, set tag_separator."
        )


def _by_first_row(column: TextColumn, distinct: list[list[str] | None]) -> list[str]:
    first_rows = np.full(len(distinct), len(column.codes))
    np.minimum.at(first_rows, column.codes, np.arange(len(column.codes)))
    return [tag for code in np.argsort(first_rows).tolist() for tag in distinct[code] or ()]


def _from_vectors(tags: Tags, distinct: list[list[str] | None], context: Context) -> Labels | None:
    """Lists such as [1, 0, 1] are 0/1 vectors, as in a JSON body, and not the tags 1 and 0."""
    rows = [row for word, row in tags.items() if word and row is not None]
    width = len(rows[0]) if rows else 0
    digits = {"0": False, "1": True, "0.0": False, "1.0": True}
    if width < 2 or any(len(row) != width or not digits.keys() >= set(row) for row in rows):
        return None
    check_labels(context.limits, len(distinct), width)
    names = context.schema.labels if context.schema else tuple(map(str, range(width)))
    if len(names) != width:
        raise InvalidDataError(
            f"The labels are 0/1 vectors of {width:,} values, but the model has {len(names):,}."
        )
    on = np.array([[digits[tag] for tag in row or "0" * width] for row in distinct])
    return Labels(names, on, np.array(list(map(bool, distinct))), from_tags=False)
