"""What a column of text is: numbers, categories or identifiers."""

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping

from app.data.spelling import (
    FLAGS,
    FLOAT32_OVERFLOW,
    MISSING,
    MISSING_NUMBER,
    category_name,
    evident_decimal,
    is_ambiguous,
    parse_number,
)
from app.data.table import TextColumn
from app.messages import OUT_OF_RANGE, listing, show

# In fewer rows than this, honest categories are often all different.
FEWEST_IDENTIFIERS = 10
DISTINCT_SHARE = 0.95

UNNAMED = "Unnamed: "

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]"
)


def is_identifier_name(name: str) -> bool:
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def is_identifier(column: TextColumn, *, numeric: bool) -> bool:
    """Numbers differ from row to row by nature, so they need a telling name as well."""
    if column.name.startswith("__index_level_"):  # an index of pandas, in which numbers may repeat
        return True
    present = [word for word in column.counts if word.lower() not in MISSING]
    if len(present) < DISTINCT_SHARE * sum(column.counts[word] for word in present):
        return False
    if is_identifier_name(column.name):
        whole = all(category_name(word).isdigit() for word in present)
        return len(present) > 1 and (whole or not numeric)
    return not numeric and len(present) >= FEWEST_IDENTIFIERS


def looks_numeric(column: TextColumn) -> bool:
    """Numbers need only half of the cells, so that a stray word is refused, not believed."""
    if column.kind != "loose":
        return column.kind == "flag"
    present = _present(column)
    if all(word.lower() in FLAGS or word in ("0", "1") for word in present):
        return True
    numbers = sum(
        column.counts[word]
        for word in present
        if parse_number(word, ".") is not None or parse_number(word, ",") is not None
    )
    return 2 * numbers >= sum(column.counts[word] for word in present)


def read_numbers(
    column: TextColumn, given: str | None, usual: str | None, advice: str
) -> dict[str, float]:
    """Each word's number, by the decimal mark that is `given`, evident or `usual` in the file."""
    present = _present(column)
    decimal = given or evident_decimal(present) or usual
    if decimal is None and (unclear := [w for w in present if "," in w and is_ambiguous(w)]):
        raise column.error(unclear, 'may hold decimals or thousands. Set decimal to "," or ".".')

    parsed = {word: parse_number(word, decimal or ".") for word in present}
    numbers = {word: number for word, number in parsed.items() if number is not None}
    if set(numbers.values()) <= {0, 1}:
        numbers |= {word: FLAGS[word.lower()] for word in present if word.lower() in FLAGS}
    if stray := [word for word in present if word not in numbers]:
        raise column.error(stray, f"is not a number. {advice}")
    if huge := [word for word, number in numbers.items() if abs(number) >= FLOAT32_OVERFLOW]:
        raise column.error(huge, OUT_OF_RANGE)
    return numbers


def find_categories(column: TextColumn) -> tuple[str, ...]:
    gaps = _gaps(column)
    return tuple(sorted({category_name(word) for word in column.counts if word not in gaps}))


def read_categories(
    column: TextColumn, categories: tuple[str, ...]
) -> tuple[dict[str, float], list[str]]:
    """Each word's place among the categories, and the words that have none."""
    places: dict[str, float] = {}
    for word in column.counts:
        if (place := find_category(word, categories)) is not None:
            places[word] = place
    gaps = _gaps(column)
    return places, [word for word in column.counts if word not in places and word not in gaps]


def find_category(word: str, categories: tuple[str, ...]) -> int | None:
    for name in (word, category_name(word)):
        place = bisect_left(categories, name)
        if place < len(categories) and categories[place] == name:
            return place
    return None


def unseen_warnings(unseen: Mapping[str, Collection[str]]) -> list[str]:
    return [
        f"Feature {show(name)} has categories not met in training, read as missing: "
        f"{listing(words)}."
        for name, words in unseen.items()
        if words
    ]


def _present(column: TextColumn) -> list[str]:
    return [word for word in column.counts if word.lower() not in MISSING_NUMBER]


def _gaps(column: TextColumn) -> set[str]:
    if column.kind != "loose":
        return set()
    gaps = {word for word in column.counts if word.lower() in MISSING}
    return gaps - {"-"} if "+" in column.counts else gaps
