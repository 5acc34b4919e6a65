"""A last look at the labels that came out, for signs that their cells were misread."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress, pairwise
from string import punctuation

import numpy as np

from core.features.unicode import simplify
from labelset.errors import InvalidDataError
from labelset.messages import MOST_NAMED, and_more, listing, show
from labelset.tables.context import Context
from labelset.tables.labels.matrix import LabelIndex, LabelMatrix
from labelset.tables.labels.tag_cells import SEPARATORS
from labelset.tables.table import TextColumn

_BRACKETS = (("[", "]"), ("{", "}"), ("(", ")"))
_ENCLOSED = re.compile(r"""\[.*\]|\{.*\}|<.*>|(?:\w+\.)*\w*\(["'].*\)|'.*'|".*"|“.*”""", re.DOTALL)
_VALUED = re.compile(r"(.+)[:=(] ?(?:[01](?:\.[0-9]+)?|true|false|yes|no)\)?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.+?)[\W_]-?(?:[0-9]|true|false|yes|no)", re.IGNORECASE)
_MARKS = re.compile(r"\s(?:and|AND|or|OR)\s|[\W_]+")
_MOST_MARKS = 12
DISAGREEMENT = (
    "The annotations of {} disagree on the labels. An item has every label that any of them gives; "
    "to decide otherwise, keep one annotation for each."
)
_ADVICE = "Write each cell as a|b or as a JSON list, or set `tag_separator`."


def check_separators(
    column: TextColumn, tags: Mapping[str, list[str] | None], context: Context
) -> None:
    """A tag that is made of other tags betrays a second separator in the column's plain cells."""
    if context.options.tag_separator:
        return
    labels = LabelIndex(context.known_labels)
    cells = {tag: word for word, row in tags.items() for tag in row or ()}
    for mark in SEPARATORS:
        for tag in (tag for tag in cells if mark in tag and tag not in labels):
            if all(part in cells or part in labels for part in _parts(tag, mark)):
                problem = "mixes separators with other rows. Use one, or set `tag_separator`."
                raise column.error([cells[tag]], problem)
    if not context.schema and (name := _split_at_comma(column, tags)):
        context.warn(
            f"{show(name)} is read as two labels, though its second part never comes alone. If "
            "the comma is part of one name, put | between the tags, or the name in double quotes."
        )


def _split_at_comma(column: TextColumn, tags: Mapping[str, list[str] | None]) -> str | None:
    """A tag that always follows one other, as when a form joins its options with commas."""
    uses, pairs = Counter[str](), Counter[tuple[str, str]]()
    for word, row in tags.items() if any(", " in word for word in tags) else ():
        uses.update(dict.fromkeys(row or (), column.counts[word]))
        joined = (pair for pair in pairwise(row or ()) if ", ".join(pair) in word)
        pairs.update(dict.fromkeys(joined, column.counts[word]))
    for (first, second), rows in pairs.items():
        reads_on = first[0].isupper() and second[0].islower()
        if rows == uses[second] and (reads_on or rows == uses[first] >= 3):
            return f"{first}, {second}"
    return None


def check_names(labels: LabelMatrix, context: Context, *, are_stated: bool) -> None:
    """`are_stated` if the names were given one by one, as in JSON, and not cut out of text."""
    familiar = LabelIndex(context.known_labels)
    new = [name for name in labels.names if name not in familiar]
    are_listed = are_stated or labels.are_listed
    is_settled = are_listed or bool(context.options.tag_separator)
    advice = "Give each label as a plain name." if are_listed else _ADVICE
    if fragments := _fragments(new):
        message = f"Labels such as {listing(fragments)} look like pieces of a cell. {advice}"
        if not is_settled:
            raise InvalidDataError(message)
        context.warn(message)
    elif enclosed := [name for name in new if _ENCLOSED.fullmatch(name)]:
        context.warn(f"Brackets or quotes are read as part of {listing(enclosed)}. {advice}")
    if _have_values(new, labels):
        context.warn(
            f"Values are read as part of the labels {listing(new)}. List only the labels that "
            "apply, without values, or write 0/1 vectors."
        )

    everything = {*labels.names, *context.known_labels}
    is_single = labels.on.nnz <= labels.is_labelled.sum()
    if joined := _joined(new, everything, is_single, are_listed=are_listed):
        name, mark = joined
        advice = "list them one by one" if are_listed else "set `tag_separator` or list them"
        context.warn(
            f"{show(name)} is read as one label. If {show(mark)} separates tags, {advice}."
        )
    elif marked := [n for n in new if (bare := n.lstrip(punctuation)) != n and bare in everything]:
        context.warn(
            f"Labels such as {listing(marked)} differ from others only by a leading mark. "
            "If it is part of the text between tags, set `tag_separator` to all of that text."
        )
    _check_case([*context.known_labels, *new], set(new), context)


def training_warnings(labels: LabelMatrix, declared: Collection[str]) -> Iterator[str]:
    is_usual = np.array([name not in declared for name in labels.names])
    on = labels.on.tocsc()
    counts, known = on.sum(axis=0), on.shape[0] - labels.unknown.sum(axis=0)
    states = {
        "always on": (counts == known) & (known > 0),
        "never on": (counts == 0) & (known > 0) & is_usual,
        "unknown in every row": (known == 0) & is_usual,
    }
    for state, which in states.items():
        if which.any():
            yield f"Labels that are {state}: {listing(list(compress(labels.names, which)))}."
    first: dict[bytes, str] = {}
    twins = []
    for place in compress(range(len(counts)), (counts > 0) & (counts < known)):
        rows, name = on.indices[on.indptr[place] : on.indptr[place + 1]], labels.names[place]
        if (original := first.setdefault(rows.tobytes(), name)) != name:
            twins.append(f"{show(name)} repeats {show(original)}")
    if twins:
        yield f"Duplicate labels: {', '.join(twins[:MOST_NAMED])}{and_more(len(twins))}."


def _have_values(names: Sequence[str], labels: LabelMatrix) -> bool:
    """Whether names are labels with their values: beach:1, or beach_1 if each row has them all."""
    for pattern in (_VALUED, _SUFFIXED):
        stems = {found[1] if (found := pattern.fullmatch(name)) else None for name in names}
        has_all = (np.diff(labels.on.indptr)[labels.is_labelled] == len(stems)).all()
        if None not in stems and 1 < len(stems) < len(names) and (pattern is _VALUED or has_all):
            return True
    return False


def _fragments(names: Sequence[str]) -> list[str]:
    """Names that open a bracket or a quotation which other names close."""
    for opener, closer in _BRACKETS:
        opening = [name for name in names if name.count(opener) > name.count(closer)]
        closing = [name for name in names if name.count(opener) < name.count(closer)]
        # A lone mark is a sign, as in the emoticons :( and :)
        if any(map(_has_letters, opening)) and any(map(_has_letters, closing)):
            return [*opening[:2], *closing[:2]]
    opening = [name for name in names if name.startswith('"') and name.count('"') == 1]
    closing = [name for name in names if name.endswith('"') and name.count('"') == 1]
    return [*opening[:2], *closing[:2]] if opening and closing else []


def _has_letters(name: str) -> bool:
    return any(map(str.isalnum, name))


def _joined(
    new: Sequence[str], names: Collection[str], is_single: bool, *, are_listed: bool
) -> tuple[str, str] | None:
    """A name that seems to join several labels, and the mark between them.

    Its parts are labels themselves; or no row has two labels, and many names share their parts.
    """
    found = Counter(mark.strip() or mark for name in new for mark in set(_MARKS.findall(name)))
    marks = [f" {mark} " if mark.isalpha() else mark for mark, _ in found.most_common(_MOST_MARKS)]
    marks.append(" ")  # which may lie hidden in a longer mark, as in "#beach #night"
    if are_listed:  # unless a whole cell was put in a list
        marks = [mark for mark in marks if mark in SEPARATORS]
    splits = [(mark, {name: _parts(name, mark) for name in new if mark in name}) for mark in marks]
    for mark, parts in splits:
        for name, own in parts.items():
            if len(own) > 1 and all(part in names for part in own):
                return name, mark
    for mark, parts in splits if is_single else ():
        uses = Counter(part for own in parts.values() for part in set(own))
        shared = [n for n, own in parts.items() if sum(uses[p] > 1 or p in names for p in own) > 1]
        if shared and 4 * len(shared) >= len(new):
            return shared[0], mark
    return None


def _parts(name: str, mark: str) -> list[str]:
    return [part for part in map(str.strip, name.split(mark)) if part]


def _check_case(names: Sequence[str], new: Collection[str], context: Context) -> None:
    first: dict[str, str] = {}
    alike = [
        f"{show(original)} and {show(name)}"
        for name in names
        if (original := first.setdefault(simplify(name).casefold(), name)) != name and name in new
    ]
    if alike:
        context.warn(
            "These labels differ only in letter case or form, and are kept apart: "
            f"{'; '.join(alike[:MOST_NAMED])}{and_more(len(alike))}. "
            "If they are one, spell them alike."
        )
