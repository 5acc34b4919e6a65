"""Text as TF-IDF of words, pairs of words and runs of characters, in any script and language."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from heapq import nlargest
from itertools import chain, compress, count, pairwise, repeat
from math import ceil
from operator import itemgetter
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Floats, Floats32, Ints
from core.features.cells import Cells
from core.features.unicode import normalize, simplify
from core.frame import Objects
from core.state import Stored, require

# Terms as columns, weighted by TF-IDF: the words of a text, or the items of a list.

_SEPARATOR = "\n"


@dataclass(frozen=True)
class Vocabulary(Stored, kind="vocabulary"):
    lines: str
    """A line for each term. One string loads many times faster than a list of them."""
    rarity: Annotated[Floats32, "terms"]
    unknown_rarity: float = 0.0
    """What an unknown term counts for in a row's length.

    Where the terms of a single row or cluster are kept, they add to its length while it is held
    out. A new row's own terms must too, or it would score higher than those that calibrated it.
    """

    @classmethod
    def of(
        cls,
        row_counts: Mapping[str, int],
        n_rows: int,
        fewest: int,
        most: int,
        counts_unknown: bool,
    ) -> "Vocabulary":
        """The commonest `most` of the terms that stand in at least `fewest` rows.

        rarity = 1 + ln((1 + rows) / (1 + rows with the term))
        """
        frequent = sorted(term for term, rows in row_counts.items() if rows >= fewest)
        terms = nlargest(most, frequent, key=row_counts.__getitem__)
        counts = np.array([row_counts[term] for term in terms], np.float32)
        rarity = 1 + np.log(np.float32(1 + n_rows) / (1 + counts))
        unknown = float(rarity.max(initial=0)) if counts_unknown else 0.0
        return cls(_SEPARATOR.join(terms), rarity, unknown)

    def __len__(self) -> int:
        return len(self.rarity)

    @cached_property
    def terms(self) -> list[str]:
        return self.lines.split(_SEPARATOR) if len(self) else []

    @cached_property
    def places(self) -> dict[str, int]:
        return dict(zip(self.terms, count(), strict=False))

    def find(self, terms: Iterable[str]) -> bytes:
        """Places as 32-bit integers, which are cheap to join. Unknown is past the end."""
        places = map(self.places.get, terms, repeat(len(self) if self.unknown_rarity else None))
        return array("i", [place for place in places if place is not None]).tobytes()

    def weigh(self, found: Sequence[bytes]) -> Cells:
        """Rows of unit length, from what `find` gave for each.

        value = (1 + ln(times in the row)) * rarity / the row's length
        """
        rows, columns, times = tally(found, len(self) + 1)
        unknown = np.zeros(len(found))
        if self.unknown_rarity:
            is_known = columns < len(self)
            unknown[rows[~is_known]] = times[~is_known] * self.unknown_rarity**2
            rows, columns, times = rows[is_known], columns[is_known], times[is_known]
        values = (1 + np.log(times, dtype=np.float32)) * self.rarity[columns]
        values /= np.sqrt(
            np.bincount(rows, values * values, len(found)) + unknown, dtype=np.float32
        )[rows]
        return Cells(rows, columns, values)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.terms) == len(self), "a weight for each term")
        require((self.rarity >= 1).all(), "weights of at least 1")
        require(0 <= self.unknown_rarity < 1e3, "a moderate weight for unknown terms")


def tally(found: Sequence[bytes], width: int) -> tuple[Ints, Ints, Ints]:
    """Each distinct pair of a row and a place, and how often it occurs."""
    places: NDArray[np.int32] = np.frombuffer(b"".join(found), np.int32)
    lengths = np.fromiter(map(len, found), np.int64, len(found)) // places.itemsize
    keys = (np.arange(len(found)) * width).repeat(lengths) + places
    keys.sort()
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
    (firsts,) = is_first.nonzero()
    rows, columns = np.divmod(keys[firsts[:-1]], max(width, 1))
    return rows, columns, firsts[1:] - firsts[:-1]


# Text as words, pairs of words and runs of characters, in any script and language.

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
# Vowel signs and accents, at which `\w` would cut a word.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}]){{1,100}}")
_CHUNK = re.compile(r"\S{1,200}")

_MOST_WORDS, _MOST_GRAMS = 60_000, 60_000
_SAMPLED_LETTERS = 20_000_000
_LONGEST_GRAM, _BITS_PER_GRAM = 5, 21
_GRAMS_PER_ROW, _FREE_GRAMS = 60, 500_000
_CACHED_CHUNKS = 1 << 14


@dataclass(frozen=True)
class TextTerms(Stored, kind="text_terms"):
    """Two blocks of columns, each of unit length: words and their pairs, then character n-grams."""

    keeps_case: bool
    longest_gram: int
    words: Vocabulary
    grams: Vocabulary
    simplifies: bool = False
    """Whether it decodes entities and drops optional marks, which older models do not."""

    @classmethod
    def fit(cls, strings: Objects, is_clustered: bool = False) -> "TextTerms":
        """A text counts once, however often it is repeated. Clusters are near copies or groups."""
        distinct = list(dict.fromkeys(strings))
        sample = distinct[:: 1 + sum(map(len, distinct)) // _SAMPLED_LETTERS]
        # In codes, such as SMILES, case carries meaning. Prose shows itself by its spaces.
        keeps_case = 10 * sum(" " in text for text in sample) < sum(map(bool, sample))
        texts = [_normalise(text, keeps_case, simplifies=True) for text in sample]
        word_rows = Counter(chain.from_iterable({*_word_terms(text)} for text in texts))
        longest = _longest_gram(texts)
        all_grams = _gram_rows(texts, longest)
        gram_rows = _within_budget(all_grams, len(texts))
        fewest = _fewest_rows(len(texts))
        # Common n-grams that are past the budget would pass for rare, unknown ones.
        keeps_own, keeps_common = fewest == 1 or is_clustered, len(gram_rows) == len(all_grams)
        return cls(
            keeps_case,
            longest,
            Vocabulary.of(word_rows, len(texts), fewest, _MOST_WORDS, keeps_own),
            Vocabulary.of(gram_rows, len(texts), fewest, _MOST_GRAMS, keeps_own and keeps_common),
            simplifies=True,
        )

    @classmethod
    def of_grams(cls, strings: Sequence[str]) -> "TextTerms":
        """Every character n-gram of a few texts, and no words."""
        rows = _gram_rows(
            [_normalise(text, False, simplifies=True) for text in strings], _LONGEST_GRAM
        )
        words, grams = (Vocabulary.of(own, len(strings), 1, len(own), False) for own in ({}, rows))
        return cls(False, _LONGEST_GRAM, words, grams, simplifies=True)

    def cells(self, strings: Sequence[str]) -> tuple[Cells, Cells]:
        """Of the words, and of the character n-grams."""
        texts = [_normalise(text, self.keeps_case, self.simplifies) for text in strings]
        words = [self.words.find(_word_terms(text)) for text in texts]
        return self.words.weigh(words), self._gram_cells(texts)

    def gram_cells(self, strings: Sequence[str]) -> Cells:
        return self._gram_cells([_normalise(s, self.keeps_case, self.simplifies) for s in strings])

    def _gram_cells(self, texts: list[str]) -> Cells:
        find = self._chunk_grams.__getitem__
        return self.grams.weigh([b"".join(map(find, _CHUNK.findall(text))) for text in texts])

    def columns_by_word(self, text: str) -> dict[str, list[int]]:
        """The columns that each word of a text gives rise to, once for each time that it does."""
        text, columns = _normalise(text, self.keeps_case, self.simplifies), dict[str, list[int]]()
        words = _WORD.findall(text)
        for term in _word_terms(text):
            if (place := self.words.places.get(term)) is not None:
                for word in term.split():
                    columns.setdefault(word, []).append(place)
        for chunk in _CHUNK.findall(text):
            words = _WORD.findall(chunk)
            for gram in _grams(chunk, self.longest_gram):
                if (place := self.grams.places.get(gram)) is not None:
                    for word in _overlapping(words, gram) or [gram.strip()]:
                        columns.setdefault(word, []).append(len(self.words) + place)
        return columns

    def known_share(self, strings: Sequence[str], as_new: bool) -> Annotated[Floats, "rows"]:
        """Of each text's words, or of its n-grams where texts are codes. NaN if it is empty.

        `as_new` is leave-one-out for training texts: without its text, a rarest term is unknown.
        """
        shares = np.full(len(strings), np.nan)
        vocabulary = self.grams if self.keeps_case else self.words
        known: Container[str] = vocabulary.places
        if as_new:
            known = {
                *compress(vocabulary.terms, vocabulary.rarity < vocabulary.rarity.max(initial=0))
            }
        for row, text in enumerate(strings):
            if text := _normalise(text, self.keeps_case, self.simplifies).strip():
                size = (self.longest_gram + 1) // 2
                terms = (
                    [text[start : start + size] for start in range(max(len(text) - size, 0) + 1)]
                    if self.keeps_case
                    else _WORD.findall(text)
                )
                shares[row] = sum(map(known.__contains__, terms)) / max(len(terms), 1)
        return shares

    def check(self, n_features: int, n_labels: int) -> None:
        require(1 <= self.longest_gram <= _LONGEST_GRAM, "n-grams of bounded length")

    @cached_property
    def _chunk_grams(self) -> "_ChunkGrams":
        return _ChunkGrams(self.grams, self.longest_gram)


class _ChunkGrams(dict[str, bytes]):
    """The n-grams of recent chunks, as text repeats its words. Unlike lru_cache, it pickles."""

    def __init__(self, grams: Vocabulary, longest: int) -> None:
        self._grams, self._longest = grams, longest

    def __missing__(self, chunk: str) -> bytes:
        if len(self) >= _CACHED_CHUNKS:
            self.clear()
        self[chunk] = found = self._grams.find(_grams(chunk, self._longest))
        return found


def _normalise(text: str, keeps_case: bool, simplifies: bool) -> str:
    text = simplify(text) if simplifies else normalize("NFKC", text)
    return text if keeps_case else text.casefold()


def _word_terms(text: str) -> Iterator[str]:
    words = _WORD.findall(text)
    return chain(words, map(" ".join, pairwise(words)))


def _grams(chunk: str, longest: int) -> Sequence[str]:
    """Runs of characters, with a space for each end of the chunk."""
    return _gram_cutter(len(chunk), longest)(f" {chunk} ")


@cache
def _gram_cutter(length: int, longest: int) -> Callable[[str], Sequence[str]]:
    """One call cuts every n-gram from a padded chunk, in a third of the time of a loop."""
    runs = (slice(i, i + n) for n in range(2, longest + 1) for i in range(length + 3 - n))
    return itemgetter(*range(1, length + 1), *runs)


def _overlapping(words: list[str], gram: str) -> list[str]:
    inside = _WORD.findall(gram)
    return [word for word in dict.fromkeys(words) if any(part in word for part in inside)]


def _fewest_rows(n_rows: int) -> int:
    """In a small table, a term that was seen once is a good part of all that is known."""
    return 1 if n_rows < 1_000 else 2


def _longest_gram(texts: list[str]) -> int:
    """So that a gram holds about a word's worth of information: 5 Latin letters, or 3 of Han."""
    letters = Counter("".join(texts[:: 1 + len(texts) // 2_000]))
    del letters[" "]
    shares = np.array(list(letters.values())) / letters.total()
    entropy = float(-(shares * np.log2(shares)).sum())
    return min(ceil(_BITS_PER_GRAM / max(entropy, 1)), _LONGEST_GRAM)


def _gram_rows(texts: list[str], longest: int) -> dict[str, int]:
    """The number of texts that hold each n-gram."""
    places = defaultdict[str, int](count().__next__)

    @cache
    def number(chunk: str) -> bytes:
        return array("i", [*map(places.__getitem__, _grams(chunk, longest))]).tobytes()

    found = [b"".join(map(number, _CHUNK.findall(text))) for text in texts]
    counts: Ints = np.zeros(len(places), np.int64)
    for start in range(0, len(found), 1_000):
        np.add.at(counts, tally(found[start : start + 1_000], len(places))[1], 1)
    return dict(zip(places, counts.tolist(), strict=True))


def _within_budget(gram_rows: dict[str, int], n_rows: int) -> dict[str, int]:
    """Without the commonest n-grams, which cost the most and say the least, past a budget."""
    counts = np.sort(np.fromiter(gram_rows.values(), np.int64))
    counts = counts[counts >= _fewest_rows(n_rows)]
    kept = counts[counts.cumsum() <= _FREE_GRAMS + _GRAMS_PER_ROW * n_rows]
    highest = kept.max(initial=0)
    return {gram: rows for gram, rows in gram_rows.items() if rows <= highest}


def without_word(text: str, word: str) -> str:
    """`word` is as `columns_by_word` names it."""
    text = normalize("NFKC", text)
    if word not in text and word not in text.casefold():
        text = simplify(text)
    return _WORD.sub(
        lambda found: "" if word in (found[0], found[0].casefold()) else found[0], text
    )
