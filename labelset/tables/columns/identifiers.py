"""Columns that only tell rows apart. A model that learned from them would not generalise."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from core.arrays import Floats

UNNAMED = "Unnamed: "
PANDAS_INDEX = "__index_level_"
DISTINCT_SHARE = 0.95
# In fewer rows than this, honest categories are often all different.
FEWEST_DISTINCT = 10

_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|unnamed: \d+)|.*[a-z]I[dD]")
_CODE = re.compile(r"(?=.*[0-9])\{?[\w.:/#+-]+[=}]{0,2}", re.ASCII)
_DIGITS = re.compile(r"[0-9]+")
_MOSTLY = 0.9
_LONGEST_KEY = 64
_FEWEST_COUNTED = 20
_YEARS = range(1800, 2101)
_LARGEST_COUNTER = 1e8  # well below today's epoch seconds


def is_identifier_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def are_codes(words: Collection[str]) -> bool:
    """Whether distinct texts are keys such as s123, "order 17" or a UUID, and not language."""
    most = _MOSTLY * len(words)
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
