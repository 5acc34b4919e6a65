"""A column of text, read as numbers or as categories. Each distinct word is judged once."""

from collections import defaultdict

from core.arrays import Floats
from labelset.messages import OUT_OF_RANGE, listing, show
from labelset.tables.cells.categories import find_category, unseen_warning
from labelset.tables.context import Context
from labelset.tables.spelling import (
    CURRENCIES,
    FLAGS,
    FLOAT32_OVERFLOW,
    MISSING,
    MISSING_NUMBER,
    category_name,
    evident_decimal,
    is_ambiguous,
    parse_number,
)
from labelset.tables.table import TextColumn

_LONGEST_GAP = max(map(len, MISSING))


def gaps(column: TextColumn) -> set[str]:
    """The words that stand for a missing cell."""
    if not column.is_loose:
        return set()
    found = {w for w in column.counts if len(w) <= _LONGEST_GAP and w.lower() in MISSING}
    return found - {"-"} if "+" in column.counts else found


def distinct_share(column: TextColumn) -> float:
    """Distinct words for each row that has one."""
    missing = gaps(column)
    rows = sum(column.counts.values()) - sum(column.counts[word] for word in missing)
    return (len(column.counts) - len(missing)) / max(1, rows)


def read_numbers(column: TextColumn, usual: str | None, advice: str, context: Context) -> Floats:
    """Each row's number, by the decimal mark that is given, evident or `usual` in the file."""
    present = [word for word in column.counts if word.lower() not in MISSING_NUMBER]
    decimal = context.options.decimal or evident_decimal(present) or usual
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
    letters = "".join(present)
    if len(signs := [sign for sign in CURRENCIES if sign in letters]) > 1:
        context.warn(
            f"Column {show(column.name)} mixes currencies ({listing(signs)}), whose amounts are "
            "read as if they were one. Convert them, or give the currency a column of its own."
        )
    return column.translate(numbers)


def find_categories(column: TextColumn, context: Context) -> tuple[str, ...]:
    """NA may be North America, or Namibia. It is a gap only where nothing says that it is text."""
    missing = gaps(column)
    doubtful = sorted(word for word in missing if word.lower() == "na")
    if column.kind == "string" or column.name in context.options.feature_types:
        missing = missing.difference(doubtful)
    elif doubtful:
        context.warn(
            f"{show(doubtful[0])} in column {show(column.name)} is read as missing. If it is a "
            "category, make the column categorical (feature_types)."
        )
    categories = sorted({category_name(word) for word in column.counts if word not in missing})

    spellings = defaultdict(list)
    for category in categories:
        spellings[category.casefold()].append(category)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        context.warn(
            f"Column {show(column.name)} has categories that differ only in letter case, such as "
            f"{listing(alike)}. They are kept apart; if they are one, spell them alike."
        )
    return tuple(categories)


def read_categories(column: TextColumn, categories: tuple[str, ...], context: Context) -> Floats:
    """Each row's place among the categories; NaN where it has none."""
    found = {word: find_category(word, categories) for word in column.counts}
    missing = gaps(column)
    if unseen := [word for word, place in found.items() if place is None and word not in missing]:
        context.warn(unseen_warning(column.name, unseen))
    return column.translate({word: place for word, place in found.items() if place is not None})
