"""The type of a column. It is decided here alone, by content, whatever the format."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from statistics import mean

import numpy as np

from core.arrays import Floats, Ints
from labelset.errors import InvalidDataError
from labelset.messages import show
from labelset.options import FeatureType
from labelset.tables import dates
from labelset.tables.cells import SEPARATORS, date_readings, is_missing, parse_list, parse_vector
from labelset.tables.columns.plan import is_identifier_name
from labelset.tables.columns.reader import (
    ColumnReader,
    distinct_share,
    find_categories,
    missing_words,
)
from labelset.tables.context import Context
from labelset.tables.dates import parse_duration
from labelset.tables.printed import parse_printed
from labelset.tables.schema import Feature, LeftOut, Reading
from labelset.tables.spelling import FLAGS, FLOAT32_OVERFLOW, may_need_float64, parse_number
from labelset.tables.table import TextColumn

IDENTIFIER = "it is an identifier, new in nearly every row"
ROW_COUNTER = "it only counts the rows"
NESTED = "its cells are objects, or arrays that are neither lists of names nor vectors"

SAMPLE_ROWS = 1_000
MOSTLY = 0.9

_SERIAL = re.compile(r"[1-6][0-9]{4}(?:[.,][0-9]+)?")
_DATE_NAME = re.compile(
    r"date|datum|fecha|timestamp|birth|(?:\b|_)(?:at|on|day|dob|due)$|created|opened|closed",
    re.IGNORECASE,
)


def infer_feature(reader: ColumnReader, position: int) -> Feature | LeftOut:
    table, context = reader.table, reader.context
    name = table.names[position]
    declared = context.options.feature_types.get(name)
    if declared is None and name.startswith(PANDAS_INDEX):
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
                "Give it no type, or give each of its parts a column of its own."
            )
        reading = infer_nested(sample, declared)
        return Feature(name, reading=reading) if reading else LeftOut(name, NESTED)

    column, texts = reader.text(position), list(map(str, sample))
    # A dataset's column keeps its type, however many numbers are added to one of words.
    settled, are_dates = context.dataset.columns.get(name), declared is None and _are_dates(texts)
    may_be_numbers = settled in (None, "numeric") and not are_dates
    if declared is None and settled is None and _are_padded_codes(column, context):
        return Feature(name, find_categories(column, context))
    if declared in (None, "numeric") and _are_durations(texts):
        return Feature(name, reading=Reading("duration"))
    if declared == "numeric" or (
        declared is None and may_be_numbers and _are_numbers(column, texts)
    ):
        return _numeric(reader, position)
    if declared == "date" or are_dates:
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
    return Feature(name, find_categories(column, context))


def date_reading(reader: ColumnReader, position: int) -> Reading:
    """Words such as "soon" are missing among inferred dates, but errors among declared ones."""
    cells, _ = reader.cells(position)
    meanings, options = list(map(date_readings, cells)), reader.context.options
    with reader.placing_errors(position):
        order = options.date_order or dates.infer_order(cells, meanings)
    strays = any(
        not found and not is_missing(cell) for cell, found in zip(cells, meanings, strict=True)
    )
    is_declared = reader.table.names[position] in options.feature_types
    return Reading("date", date_order=order, has_strays=strays and not is_declared)


def _sample(cells: Sequence[object], codes: Ints) -> list[object]:
    """The cells of some rows that have one, from all over the table."""
    present = codes[~np.fromiter(map(is_missing, cells), np.bool_, len(cells))[codes]]
    if len(present) > SAMPLE_ROWS:
        present = np.random.default_rng(0).choice(present, SAMPLE_ROWS, replace=False)
    return [cells[code] for code in present.tolist()]


def _numeric(reader: ColumnReader, position: int) -> Feature | LeftOut:
    name, options = reader.table.names[position], reader.context.options
    may_go = name not in options.feature_types and name != options.time_column
    if may_go and is_identifier_name(name):
        column = reader.text(position)
        present = column.counts.keys() - missing_words(column)
        are_whole = all(word.removesuffix(".0").isdigit() for word in present)
        if are_whole and len(present) > 1 and distinct_share(column) >= DISTINCT_SHARE:
            return LeftOut(name, IDENTIFIER)
    is_typed = reader.table.is_numeric(position)
    first = reader.table.numbers(position, SAMPLE_ROWS) if is_typed else reader.numbers(position)
    if name not in options.feature_types and _may_be_serials(name, first):
        reader.context.warn(
            f"Column {show(name)} is read as numbers, but looks like a spreadsheet's dates, "
            "which count days from 1900. Set `feature_types=date` for it, or "
            "`feature_types=numeric`."
        )
    if is_typed and _are_plain(first):
        return Feature(name)
    numbers = reader.numbers(position)
    if may_go and is_counter(numbers):
        return LeftOut(name, ROW_COUNTER)
    if name not in options.feature_types and _are_days(numbers):
        return Feature(name, reading=Reading("date"))
    return Feature(name, reading=Reading("precise") if _needs_float64(numbers) else None)


def _may_be_serials(name: str, numbers: Floats) -> bool:
    """Days of the years 1950 to 2050 under a date's name, or many of 2015 to 2030 under any."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if not 18_264 <= low <= high < 55_154:
        return False
    are_recent = low >= 42_005 and high < 47_849 and len(np.unique(numbers)) >= FEWEST_DISTINCT
    return bool(_DATE_NAME.search(name) or (are_recent and not is_counter(numbers)))


def _are_dates(texts: list[str]) -> bool:
    """A spreadsheet may have turned some of them into its serial numbers."""
    share = _share(texts, dates.readings)
    return share > 0 and share + _share(texts, _SERIAL.fullmatch) >= MOSTLY


def _are_padded_codes(column: TextColumn, context: Context) -> bool:
    """Whether digits that are equal as numbers are written apart, as 0117 and 117 are."""
    words = column.counts.keys() - missing_words(column)
    if not column.is_loose or not all(map(str.isdigit, words)) or is_identifier_name(column.name):
        return False
    # Two digits, as in 07, are more often an hour or a month.
    padded = sorted(word for word in words if word.startswith("0") and len(word) > 2)
    spellings = Counter(word.lstrip("0") for word in words)
    if twins := [word for word in padded if spellings[word.lstrip("0")] > 1]:
        context.warn(
            f"Column {show(column.name)} has {show(twins[0])} with and without leading zeros, so "
            "it is read as categories. If they are one number, set `feature_types=numeric` for it."
        )
    elif padded and distinct_share(column) < DISTINCT_SHARE:
        context.warn(
            f"Column {show(column.name)} is read as numbers, but {show(padded[0])} looks like a "
            "code. Set `feature_types=categorical` for it, or `feature_types=numeric`."
        )
    return bool(twins)


def _are_plain(first: Floats) -> bool:
    """Most columns show in their first rows that they are neither counters nor too precise."""
    low, high = np.fmin.reduce(first), np.fmax.reduce(first)
    may_count = (
        0 <= low < np.inf and high - low + 1 >= len(first) and (first == first.round()).all()
    )
    return bool(np.isfinite(high) and not may_count and not may_need_float64(low, high))


def _needs_float64(numbers: Floats) -> bool:
    """Whether single precision would spend its digits on an offset, or merge large numbers."""
    distinct = np.unique(numbers[np.abs(numbers) < FLOAT32_OVERFLOW])
    if len(distinct) < 2 or not may_need_float64(distinct[0], distinct[-1]):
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
        return all(is_missing(w) or w.lower() in FLAGS or w in ("0", "1") for w in column.counts)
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
    if len(texts) < 2 or distinct_share(column) < DISTINCT_SHARE:
        return False
    if is_identifier_name(column.name) and mean_words(texts) < PHRASE_WORDS:
        return True
    if len(texts) < FEWEST_DISTINCT or vector_size(texts):
        return False
    return are_codes(texts)


def _text_reading(
    column: TextColumn, texts: list[str], declared: FeatureType | None
) -> Reading | None:
    if declared == "text":
        return Reading("text")
    if declared == "categorical":
        return None
    if reading := infer_written(column, texts, declared):
        return reading
    return Reading("text") if texts and is_language(column, set(texts)) else None


# Identifiers only tell rows apart. A model that learned from them would not generalise.

PANDAS_INDEX = "__index_level_"
DISTINCT_SHARE = 0.95
# In fewer rows than this, honest categories are often all different.
FEWEST_DISTINCT = 10

_CODE = re.compile(r"(?=.*[0-9])\{?[\w.:/#+-]+[=}]{0,2}", re.ASCII)
_DIGITS = re.compile(r"[0-9]+")
_LONGEST_KEY = 64
_FEWEST_COUNTED = 20
_YEARS = range(1800, 2101)
_LARGEST_COUNTER = 1e8  # well below today's epoch seconds


def are_codes(words: Collection[str]) -> bool:
    """Whether distinct texts are keys such as s123, "order 17" or a UUID, and not language."""
    most = MOSTLY * len(words)
    if sum(_CODE.fullmatch(word) is not None for word in words) >= most:
        return True
    ((_, alike),) = Counter(_DIGITS.sub("0", word) for word in words).most_common(1)
    if alike >= most:
        return True
    # Random keys may lack digits, but have one length. So may DNA, which has few letters.
    lengths, letters = set(map(len, words)), set("".join(words))
    is_key = len(lengths) == 1 and max(lengths) <= _LONGEST_KEY
    return is_key and len(letters) > 5 and all(" " < letter < "\x7f" for letter in letters)


def is_counter(numbers: Floats) -> bool:
    """Whether numbers count rows, though these may since have been shuffled or sampled.

    Among n measurements spread over r whole numbers, about n²/2r pairs are equal. A counter has
    none where ten are expected.
    """
    low, high, rows = numbers.min(), numbers.max(), len(numbers)
    span = high - low + 1
    if rows < _FEWEST_COUNTED or not (low >= 0 and high < _LARGEST_COUNTER and span >= rows):
        return False
    if (np.diff(numbers) == 1).all():
        return low % 1 == 0 and not (low in _YEARS and high in _YEARS)
    if rows**2 < 20 * span or high > 10 * span or (numbers % 1).any():
        return False
    return len(np.unique(numbers)) == rows


# Text, which is known by its words, or categories, which are known by whole cells

SENTENCE_WORDS = 6
PHRASE_WORDS = 3

# Thai, Lao, Burmese, Khmer, Japanese and Chinese, of which two letters count as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|(?<!\S)[^\w\s]*+[^\W\d]")
_LETTERS_READ = 200


def is_language(column: TextColumn, sample: Collection[str]) -> bool:
    """The longer the cells, the more they may repeat and still be text.

    The share of rows whose cell occurs once is the chance that the next row's is new (Good-Turing),
    and a category says nothing of such a row.
    """
    length, share = mean_words(sample), distinct_share(column)
    distinct = len(column.counts) - len(missing_words(column))
    unseen = Counter(column.counts.values())[1] * share / distinct
    if distinct == 1 or length >= SENTENCE_WORDS:
        return distinct > 1
    if length >= PHRASE_WORDS:
        return unseen >= 0.5 or (distinct >= 30 and unseen >= 0.02)
    all_differ = share >= DISTINCT_SHARE and distinct >= FEWEST_DISTINCT
    return (all_differ or (distinct >= 50 and unseen >= 0.3)) and not are_codes(sample)


def mean_words(texts: Collection[str]) -> float:
    return mean(len(_WORD.findall(text[:_LETTERS_READ])) for text in texts)


# Lists of names, and vectors

_MOST_CELLS = 20_000
_MOST_VECTORS = 100
_LONGEST_ITEM = 4
"""In words, on average. The clauses of prose are longer."""


def infer_nested(sample: Sequence[object], declared: FeatureType | None) -> Reading | None:
    """For cells that are arrays or objects."""
    if declared == "vector":
        return Reading("vector", size=usual_size(sample) or 1)
    if declared is None and (size := vector_size(sample)):
        return Reading("vector", size=size)
    if declared is None and any(map(_has_fractions, sample)):
        return None
    is_list = declared == "list" or all(parse_list(cell, None) is not None for cell in sample)
    return Reading("list") if is_list else None


def infer_written(
    column: TextColumn, texts: Sequence[str], declared: FeatureType | None
) -> Reading | None:
    """For cells that are text."""
    if declared == "vector":
        return Reading("vector", size=usual_size(texts) or 1)
    if declared is None and (size := vector_size(texts)):
        return Reading("vector", size=size)
    if texts and sum(isinstance(parse_printed(t), list) for t in texts) >= MOSTLY * len(texts):
        return infer_nested(texts, declared)
    cells = list(islice(column.counts, _MOST_CELLS))
    marks = [mark for mark in SEPARATORS if any(mark in cell for cell in cells)]
    separator = next((mark for mark in marks if _separates(mark, texts, cells)), None)
    if declared == "list":
        return Reading("list", separator=separator or next(iter(marks), None))
    return Reading("list", separator=separator) if separator else None


def vector_size(sample: Sequence[object]) -> int | None:
    """Whole numbers are a vector only in brackets and all of one length; else they are names."""
    sample = sample[:_MOST_VECTORS]
    size = usual_size(sample)
    fitting = [v for v in map(parse_vector, sample) if v is not None and len(v) == size]
    if not size or len(fitting) < MOSTLY * len(sample):
        return None
    in_brackets = all(not isinstance(cell, str) or cell[-1] in "])}" for cell in sample)
    if any((vector % 1 > 0).any() for vector in map(np.nan_to_num, fitting)):
        return size if in_brackets or size > 1 else None
    return size if in_brackets and size > 1 and len(fitting) == len(sample) else None


def usual_size(sample: Sequence[object]) -> int:
    vectors = map(parse_vector, sample[:_MOST_VECTORS])
    sizes = Counter(len(vector) for vector in vectors if vector is not None and len(vector))
    return max(sizes, key=sizes.__getitem__, default=0)


def _has_fractions(cell: object) -> bool:
    vector = parse_vector(cell)
    return vector is not None and bool((np.nan_to_num(vector) % 1).any())


def _separates(mark: str, sample: Sequence[str], cells: Sequence[str]) -> bool:
    """Items are short, and turn up at different places of other cells.

    That sets a cast apart from prose, from "Austin, TX" and from "Valve, Inc.".
    """
    lengths = [len(item.split()) for text in sample if mark in text for item in text.split(mark)]
    if len(cells) < 3 or not lengths or mean(lengths) > _LONGEST_ITEM:
        return False
    if sum(mark in text for text in sample) < 0.03 * len(sample):
        return False
    if sum(text[-1] in ".!?。" for text in sample) > len(sample) / 2:
        return False
    places: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
    mentions = []
    for cell in cells:
        items = [item for item in map(str.strip, cell.split(mark)) if item]
        for place, item in enumerate(items):
            places[item].add((place == 0, place == len(items) - 1))
        mentions += items if len(items) > 1 else []
    return 4 * sum(len(places[item]) > 1 for item in mentions) >= len(mentions) > 0
