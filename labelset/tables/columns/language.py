"""Whether a column is better known by its words, as text, or by its whole cells, as categories."""

import re
from collections import Counter
from collections.abc import Collection
from statistics import mean

from labelset.tables.columns import words
from labelset.tables.columns.identifiers import DISTINCT_SHARE, FEWEST_DISTINCT, are_codes
from labelset.tables.table import TextColumn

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
    length, share = mean_words(sample), words.distinct_share(column)
    distinct = len(column.counts) - len(words.gaps(column))
    unseen = Counter(column.counts.values())[1] * share / distinct
    if distinct == 1 or length >= SENTENCE_WORDS:
        return distinct > 1
    if length >= PHRASE_WORDS:
        return unseen >= 0.5 or (distinct >= 30 and unseen >= 0.02)
    all_differ = share >= DISTINCT_SHARE and distinct >= FEWEST_DISTINCT
    return (all_differ or (distinct >= 50 and unseen >= 0.3)) and not are_codes(sample)


def mean_words(texts: Collection[str]) -> float:
    return mean(len(_WORD.findall(text[:_LETTERS_READ])) for text in texts)
