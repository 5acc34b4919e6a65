"""Whether cells hold several values, and if so whether lists of names or vectors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from statistics import mean

import numpy as np

from labelset.tables.cells.printed import parse_printed
from labelset.tables.cells.sequences import SEPARATORS, parse_list, parse_vector
from labelset.tables.dataset import FeatureType, Reading
from labelset.tables.table import TextColumn

_MOSTLY = 0.9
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
    if texts and sum(isinstance(parse_printed(t), list) for t in texts) >= _MOSTLY * len(texts):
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
    if not size or len(fitting) < _MOSTLY * len(sample):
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
