"""The row that names the columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from core.features.unicode import normalize
from labelset.errors import InvalidDataError
from labelset.messages import count, listing, show
from labelset.tables.columns.plan import TASK_DATA, UNNAMED, in_our_case, unguarded_names
from labelset.tables.context import Context, check_width
from labelset.tables.schema import LABELS, UNKNOWN_LABELS
from labelset.tables.spelling import parse_number

DEEPEST_HEADER = 50


class Header(NamedTuple):
    row: int
    matches: int
    """How many of the names that the request expects stand in it."""


def find_header(rows: Sequence[Sequence[str]], context: Context) -> Header:
    """Among rows that are not blank, the first with the most expected names that is no title."""
    if not context.options.header:
        return Header(0, 0)
    expected = set(map(_folded, _expected_names(context)))
    filled = [list(filter(str.strip, row)) for row in rows]
    usual = median_high(map(len, filled))
    found = {
        index: expected.intersection(map(_folded, cells))
        for index, cells in enumerate(filled[:DEEPEST_HEADER])
        if 2 * len(cells) > usual
    }
    # A name such as 1 is no evidence, as any row of data may hold it.
    row = max(found, key=lambda index: sum(not name.isdigit() for name in found[index]), default=0)
    return Header(row, len(found.get(row, ())))


def header_cells(
    header: Header, cells: Sequence[str], below: Sequence[Sequence[str]], context: Context
) -> Sequence[str]:
    """The cells of the row that `find_header` chose, or the numbers that stand in for them."""
    if not context.options.header:
        return list(map(str, range(len(cells))))
    if below and _is_data(cells, below[0], context):
        raise InvalidDataError(
            f"The file seems to have no header row: {listing(cells)} look like values. Set "
            "`header=false`, and the columns are named 0, 1 and so on."
        )
    if header.row:
        context.warn(f"Skipped {count(header.row, 'line')} above the header.")
    return cells


def warn_of_blank_rows(skipped: int, context: Context) -> None:
    """They hold nothing to learn from, but the answers to the rows below them move up."""
    if skipped and context.purpose == "predict":
        context.warn(
            f"Skipped {count(skipped, 'blank row')}, so answers and rows do not line up by "
            "position. To match them, copy a column beside the answers with `keep_columns`."
        )


def is_repeated_header(row: Iterable[object], header: Sequence[str], context: Context) -> bool:
    """Whether a row is the header of a file that was joined on. It is then reported."""
    cells = [text for cell in row if (text := str(cell or "").strip('\ufeff" '))]
    names = [name.strip() for name in header if name.strip()]
    if len(names) < 2 or sorted(cells) != sorted(names) or all(map(_is_number, names)):
        return False
    if cells != names:
        raise InvalidDataError(
            f"A second header, {listing(cells)}, has the columns in another order. "
            "Give joined files the same order of columns."
        )
    context.warn("Skipped rows that repeat the header, as where files were joined.")
    return True


def column_names(cells: Sequence[str], context: Context) -> list[str]:
    """Blank and repeated names are mended as pandas does: "Unnamed: 0", "x.1"."""
    check_width(context.limits, len(cells))
    names = [cell.strip() or f"{UNNAMED}{position}" for position, cell in enumerate(cells)]
    names = _as_expected(unguarded_names(names), context)
    own = {*context.dataset.columns, *_expected_names(context)}
    names = [n if n in own else ours for n, ours in zip(names, in_our_case(names), strict=True)]
    taken = set(names)
    if len(taken) == len(names):
        return names

    schema = context.schema
    features = schema.positions if schema else {}
    labels, chosen = set(schema.labels if schema else ()), context.options.label_columns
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
            if name in chosen:  # as trackers such as Jira give each tag a column
                context.settle(label_columns=(*context.options.label_columns, new))
                context.repeats_labels = True
        seen[name] += 1
    context.warn(f"Columns that repeat a name are numbered: {listing(renamed)}.")
    return names


def _is_data(cells: Sequence[str], below: Sequence[str], context: Context) -> bool:
    """Numbers may name columns, but then they rise, or stand beside a name that was asked for."""
    words = {_folded(cell) for cell in cells if not _is_number(cell)}
    if not words.isdisjoint(map(_folded, _expected_names(context))):
        return False
    numbers = [number for cell in cells if (number := parse_number(cell.strip(), ".")) is not None]
    count_up = (len(numbers) > 1 or cells[0] == "0") and all(
        b == a + 1 for a, b in pairwise(numbers)
    )
    pairs = ((cell, under) for cell, under in zip(cells, below, strict=False) if under.strip())
    are_alike = all(_holds_numbers(cell) == _holds_numbers(under) for cell, under in pairs)
    named = [name for name in context.options.label_columns if name.isdigit() and name in cells]
    is_prose = any(cell.count(" ") > 2 for cell in cells)
    if numbers and are_alike and (not count_up or (named and is_prose)):
        return True
    if named and (is_prose or not count_up):
        context.warn(
            f"The first row, {listing(cells)}, is read as the header, as it holds "
            f"{show(named[0])}. If it is a row of data, set `header=false`."
        )
    return False


def _holds_numbers(cell: str) -> bool:
    """One number, or tags such as 4,15."""
    return _is_number(cell) or re.fullmatch(r"[0-9]++(?:[,;| ]++[0-9]++)++", cell) is not None


def _is_number(cell: str) -> bool:
    return parse_number(cell.strip(), ".") is not None


def _expected_names(context: Context) -> list[str]:
    options, schema = context.options, context.schema
    features = schema.positions if schema else options.feature_types
    others = [*options.ignore_columns, *options.keep_columns, *options.role_columns.values()]
    if (dataset := context.dataset).labels:
        others += [*dataset.columns, *dataset.label_columns, LABELS, UNKNOWN_LABELS]
    return [*features, *options.label_columns, *others]


def _folded(name: str) -> str:
    return normalize("NFKC", name).strip().casefold().removeprefix(TASK_DATA)


def _as_expected(names: list[str], context: Context) -> list[str]:
    """Respell a name that differs from an absent, expected one only in case or Unicode form."""
    expected = {*_expected_names(context), *context.known_labels}
    absent = expected.difference(names)
    if not absent:
        return names
    forms = Counter(map(_folded, absent)) + Counter(map(_folded, names))
    spellings = {_folded(name): name for name in absent if forms[_folded(name)] == 2}
    return [name if name in expected else spellings.get(_folded(name), name) for name in names]
