"""The row that names the columns, and what each column is needed for."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import Literal, NamedTuple

from app.data.context import Context, check_width
from app.data.text_columns import UNNAMED, is_identifier_name
from app.errors import InvalidDataError
from app.messages import count, listing, show

Treatment = Literal["skip", "text", "infer"]

DEEPEST_HEADER = 50


class Header(NamedTuple):
    row: int
    matches: int
    """How many of the names that the request expects stand in it."""


def find_header(rows: Sequence[Sequence[str]], context: Context) -> Header:
    """Among rows that are not blank, the first with the most expected names that is no title."""
    expected = set(map(_folded, _expected_names(context)))
    filled = [list(filter(str.strip, row)) for row in rows]
    usual = median_high(map(len, filled))
    candidates = [
        Header(index, len(expected.intersection(map(_folded, cells))))
        for index, cells in enumerate(filled[:DEEPEST_HEADER])
        if 2 * len(cells) > usual
    ]
    return max(candidates, key=lambda header: header.matches, default=Header(0, 0))


def note_titles(header: Header, context: Context) -> None:
    if header.row:
        context.warn(f"Skipped {count(header.row, 'line')} above the header.")


def column_names(cells: Sequence[str], context: Context) -> list[str]:
    """Blank and repeated names are mended as pandas does: "Unnamed: 0", "x.1"."""
    check_width(context.limits, len(cells))
    names = [cell.strip() or f"{UNNAMED}{position}" for position, cell in enumerate(cells)]
    names = _as_expected(names, context)
    taken = set(names)
    if len(taken) == len(names):
        return names

    schema = context.schema
    features = schema.positions if schema else {}
    labels = {*context.options.label_columns, *(schema.labels if schema else ())}
    seen: Counter[str] = Counter()
    renamed = []
    for position, name in enumerate(names):
        if seen[name]:
            new = names[position] = f"{name}.{seen[name]}"
            if new in taken or name in labels or (name in features and new not in features):
                raise InvalidDataError(
                    f"Several columns are named {show(name)}. Rename or remove all but one."
                )
            renamed.append(new)
        seen[name] += 1
    context.warn(f"Columns that repeat a name are numbered: {listing(renamed)}.")
    return names


def treatments(names: Sequence[str], context: Context) -> list[Treatment]:
    """Text is kept where a number would lose something: the zeros of 007, the end of a long id."""
    options, schema = context.options, context.schema
    kept, ignored = set(options.keep_columns), set(options.ignore_columns)
    labels = set(options.label_columns or (schema.labels if schema else ()))

    def treatment(name: str) -> Treatment:
        required = context.required_type(name)
        if name in kept or required == "categorical":
            return "text"
        if schema and required:
            return "infer"
        if name in ignored or context.purpose == "predict":
            return "skip"
        if name in labels:
            return "text" if len(labels) == 1 else "infer"  # a lone column may hold tags
        if schema:
            return "skip" if options.label_columns else "text"
        return "text" if not required and is_identifier_name(name) else "infer"

    return list(map(treatment, names))


def _expected_names(context: Context) -> list[str]:
    options, schema = context.options, context.schema
    features = schema.positions if schema else options.feature_types
    return [*features, *options.label_columns, *options.ignore_columns, *options.keep_columns]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _as_expected(names: list[str], context: Context) -> list[str]:
    """Respell a name that differs from an absent, expected one only in case or Unicode form."""
    expected = {*_expected_names(context), *(context.schema.labels if context.schema else ())}
    absent = expected.difference(names)
    if not absent:
        return names
    forms = Counter(map(_folded, absent)) + Counter(map(_folded, names))
    spellings = {_folded(name): name for name in absent if forms[_folded(name)] == 2}
    return [name if name in expected else spellings.get(_folded(name), name) for name in names]
