"""The type of a column. It is decided here alone, by content, whatever the format."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from core.arrays import Floats, Ints
from labelset.errors import InvalidDataError
from labelset.messages import show
from labelset.tables.cells import dates
from labelset.tables.cells.durations import parse_duration
from labelset.tables.cells.typed import date_readings, is_gap
from labelset.tables.columns import identifiers, sequences, words
from labelset.tables.columns.identifiers import DISTINCT_SHARE, FEWEST_DISTINCT
from labelset.tables.columns.language import PHRASE_WORDS, is_language, mean_words
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.dataset import Feature, FeatureType, LeftOut, Reading
from labelset.tables.spelling import FLAGS, FLOAT32_OVERFLOW, may_blur, parse_number
from labelset.tables.table import TextColumn

IDENTIFIER = "it is an identifier, new in nearly every row"
ROW_COUNTER = "it only counts the rows"
NESTED = "its cells are objects, or arrays that are neither lists of names nor vectors"

SAMPLE_ROWS = 1_000
MOSTLY = 0.9


def infer_feature(reader: ColumnReader, position: int) -> Feature | LeftOut:
    table, context = reader.table, reader.context
    name = table.names[position]
    declared = context.options.feature_types.get(name)
    if declared is None and name.startswith(identifiers.PANDAS_INDEX):
        return LeftOut(name, IDENTIFIER)
    if declared in (None, "numeric") and table.is_duration(position):
        return Feature(name, reading=Reading("duration"))
    if declared in (None, "numeric") and table.is_numeric(position):
        return _numeric(reader, position)

    cells, codes = reader.cells(position)
    sample = _sample(cells, codes)
    if table.is_nested(position):
        if declared not in (None, "list", "vector"):
            raise InvalidDataError(
                f"Column {show(name)} holds arrays or objects, so it cannot be {declared}. "
                "Make it a list or a vector (feature_types), or name it in ignore_columns."
            )
        reading = sequences.infer_nested(sample, declared)
        return Feature(name, reading=reading) if reading else LeftOut(name, NESTED)

    column, texts = reader.text(position), list(map(str, sample))
    if declared in (None, "numeric") and _are_durations(texts):
        return Feature(name, reading=Reading("duration"))
    if declared == "numeric" or (declared is None and _are_numbers(column, texts)):
        return _numeric(reader, position)
    if declared == "date" or (declared is None and _share(texts, dates.readings) >= MOSTLY):
        try:
            return Feature(name, reading=date_reading(reader, position))
        except InvalidDataError as doubt:
            if declared or name == context.options.time_column:
                raise
            context.warn(f"{doubt} Until then, the column is not read as dates.")
    if declared is None and _is_identifier(column, texts):
        return LeftOut(name, IDENTIFIER)
    if reading := _text_reading(column, texts, declared):
        return Feature(name, reading=reading)
    return Feature(name, words.find_categories(column, context))


def date_reading(reader: ColumnReader, position: int) -> Reading:
    """Words such as "soon" are gaps among inferred dates, but faults among declared ones."""
    cells, _ = reader.cells(position)
    meanings, options = list(map(date_readings, cells)), reader.context.options
    with reader.placing_errors(position):
        order = options.date_order or dates.evident_order(cells, meanings)
    strays = any(
        not found and not is_gap(cell) for cell, found in zip(cells, meanings, strict=True)
    )
    is_declared = reader.table.names[position] in options.feature_types
    return Reading("date", date_order=order, has_strays=strays and not is_declared)


def _sample(cells: Sequence[object], codes: Ints) -> list[object]:
    """The cells of some rows that have one, from all over the table."""
    present = codes[~np.fromiter(map(is_gap, cells), np.bool_, len(cells))[codes]]
    if len(present) > SAMPLE_ROWS:
        present = np.random.default_rng(0).choice(present, SAMPLE_ROWS, replace=False)
    return [cells[code] for code in present.tolist()]


def _numeric(reader: ColumnReader, position: int) -> Feature | LeftOut:
    name, options = reader.table.names[position], reader.context.options
    may_go = name not in options.feature_types and name != options.time_column
    if may_go and identifiers.is_identifier_name(name):
        column = reader.text(position)
        present = column.counts.keys() - words.gaps(column)
        are_whole = all(word.removesuffix(".0").isdigit() for word in present)
        if are_whole and len(present) > 1 and words.distinct_share(column) >= DISTINCT_SHARE:
            return LeftOut(name, IDENTIFIER)
    if reader.table.is_numeric(position) and _are_plain(
        reader.table.numbers(position, SAMPLE_ROWS)
    ):
        return Feature(name)
    numbers = reader.numbers(position)
    if may_go and identifiers.is_counter(numbers):
        return LeftOut(name, ROW_COUNTER)
    if name not in options.feature_types and _are_days(numbers):
        return Feature(name, reading=Reading("date"))
    return Feature(name, reading=Reading("precise") if _would_blur(numbers) else None)


def _are_plain(first: Floats) -> bool:
    """Most columns show in their first rows that they are neither counters nor too precise."""
    low, high = np.fmin.reduce(first), np.fmax.reduce(first)
    may_count = low >= 0 and high - low + 1 >= len(first) and (first == first.round()).all()
    return bool(np.isfinite(high) and not may_count and not may_blur(low, high))


def _would_blur(numbers: Floats) -> bool:
    """Whether single precision would spend its digits on an offset, or merge large numbers."""
    distinct = np.unique(numbers[np.abs(numbers) < FLOAT32_OVERFLOW])
    if len(distinct) < 2 or not may_blur(distinct[0], distinct[-1]):
        return False
    rounded = distinct.astype(np.float32)
    error = np.abs(rounded - distinct).max()
    return bool((rounded[1:] == rounded[:-1]).any() or error > np.ptp(distinct) / 1e4)


def _are_days(numbers: Floats) -> bool:
    """Whether all are written as 20210924 is."""
    present = numbers[~np.isnan(numbers)]
    if not len(present) or present.min() < 1900_01_01 or present.max() > 2100_01_01:
        return False
    return all(map(dates.from_number, np.unique(present).tolist()))


def _are_numbers(column: TextColumn, texts: list[str]) -> bool:
    """Numbers need only half of the cells, so that a stray word is refused, not believed."""
    if not column.is_loose:
        return column.kind == "flag"
    if all(text.lower() in FLAGS or text in ("0", "1") for text in texts):
        return all(is_gap(w) or w.lower() in FLAGS or w in ("0", "1") for w in column.counts)
    return _share(texts, lambda text: any(parse_number(text, m) is not None for m in ".,")) >= 0.5


def _are_durations(texts: list[str]) -> bool:
    """Beside 1:02:03, a cell such as 59:30 may hold minutes or hours."""
    if not texts or any(parse_duration(text) is None for text in texts):
        return False
    return not {1, 2} <= {text.count(":") for text in texts}


def _share(texts: list[str], test: Callable[[str], object]) -> float:
    passed = sum(times for text, times in Counter(texts).items() if test(text))
    return passed / max(1, len(texts))


def _is_identifier(column: TextColumn, texts: list[str]) -> bool:
    if len(texts) < 2 or words.distinct_share(column) < DISTINCT_SHARE:
        return False
    if identifiers.is_identifier_name(column.name) and mean_words(texts) < PHRASE_WORDS:
        return True
    if len(texts) < FEWEST_DISTINCT or sequences.vector_size(texts):
        return False
    return identifiers.are_codes(texts)


def _text_reading(
    column: TextColumn, texts: list[str], declared: FeatureType | None
) -> Reading | None:
    if declared == "text":
        return Reading("text")
    if declared == "categorical":
        return None
    if reading := sequences.infer_written(column, texts, declared):
        return reading
    return Reading("text") if texts and is_language(column, set(texts)) else None
