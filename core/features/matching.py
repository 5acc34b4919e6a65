"""How well texts match the labels' names and descriptions: by characters, and by token states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Floats32, Ints
from core.errors import CoreError
from core.features.cells import side_by_side
from core.features.text import TextTerms
from core.frame import Frame, States, Texts, TokenReader
from core.state import Stored, require

_BETWEEN_WORDS = re.compile(r"[\s_/|:>.-]+|(?<=[a-z])(?=[A-Z])")
# Further on, a long text has some of the n-grams of any name.
_LETTERS_READ = 1_000
_LONGEST_NAME = 32

MOST_TOKENS = 2048
"""Of one text, that an encoder reads."""

PRIOR_LABELS = 2
"""A mean over the labels is shrunk by this many more, or a lone label would cancel itself."""


def label_phrases(names: Sequence[str], descriptions: Sequence[str]) -> list[str]:
    """Each name as words, then each description. Either stands in for the other."""
    words = [_BETWEEN_WORDS.sub(" ", name).strip() or name for name in names]
    longer = [
        (text.strip() or name)[:_LETTERS_READ]
        for name, text in zip(words, descriptions or words, strict=True)
    ]
    # A name with a digit is likely a code, such as E11, which no text spells out.
    pairs = zip(words, longer, strict=True)
    return [text if any(map(str.isdigit, name)) else name for name, text in pairs] + longer


def text_columns(frame: Frame) -> list[Texts]:
    return [column for _, column in sorted(frame.typed.items()) if isinstance(column, Texts)]


def joined_texts(frame: Frame) -> list[str]:
    columns = (column.strings for column in text_columns(frame))
    return [" ".join(t[:_LETTERS_READ] for t in row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class GramMatcher(Stored, kind="gram_matcher"):
    """The share of a phrase's character n-grams that a text has, weighed by (length x rarity)^2."""

    phrases: tuple[str, ...]
    terms: TextTerms
    """The phrases' n-grams."""

    @classmethod
    def fit(cls, phrases: Sequence[str], texts: Sequence[str]) -> "GramMatcher":
        """The texts, and the phrases themselves, tell which n-grams are rare."""
        terms, every = TextTerms.of_grams(phrases), [*texts, *dict.fromkeys(phrases)]
        counts = np.bincount(terms.gram_cells(every).columns, minlength=len(terms.grams))
        rarity = 1 + np.log((1 + len(every)) / (1 + counts), dtype=np.float32)
        return cls(tuple(phrases), replace(terms, grams=replace(terms.grams, rarity=rarity)))

    def __call__(self, texts: Sequence[str]) -> Annotated[Floats32, "rows 2 labels"]:
        cells = self.terms.gram_cells(texts)
        shape = len(texts), len(self.terms.grams)
        found = side_by_side([cells._replace(values=np.ones_like(cells.values))], shape)
        shares = found @ self._shares
        dense: Floats32 = shares if isinstance(shares, np.ndarray) else shares.toarray()
        return dense.reshape(len(texts), 2, len(self.phrases) // 2)

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.phrases) == 2 * n_labels, "a name and a description for each label")

    @cached_property
    def _shares(self) -> Annotated[Floats32 | csr_array, "grams phrases"]:
        """Dense if that is small, as a product of two sparse matrices is slow for one row."""
        grams, cells = self.terms.grams, self.terms.gram_cells(self.phrases)
        # In bytes, as one Han character says as much as three Latin letters.
        lengths = np.array(
            [min(len(gram.encode(errors="replace")), 4) for gram in grams.terms], np.float32
        )
        weights = ((lengths * (grams.rarity - np.float32(0.999))) ** 2)[cells.columns]
        weights /= np.bincount(cells.rows, weights)[cells.rows]
        shares = csr_array((weights, (cells.columns, cells.rows)), (len(grams), len(self.phrases)))
        return shares.toarray() if len(grams) * len(self.phrases) < 1 << 21 else shares


class Tokens(NamedTuple):
    """The token states of some rows, one after another. Each row has at least one."""

    states: Annotated[Floats32, "tokens size"]
    counts: Annotated[Ints, "rows"]

    @classmethod
    def of(cls, rows: Sequence[States]) -> "Tokens":
        states = np.concatenate(rows, dtype=np.float32)
        return cls(unit(states), np.array([len(row) for row in rows]))

    @property
    def starts(self) -> Ints:
        starts: Ints = self.counts.cumsum() - self.counts
        return starts

    def around(self, centre: Floats32) -> "Tokens":
        return Tokens(unit(self.states - centre), self.counts)

    def take(self, rows: Ints) -> "Tokens":
        """`rows` are in ascending order."""
        is_taken = np.isin(np.arange(len(self.counts)), rows)
        return Tokens(self.states[is_taken.repeat(self.counts)], self.counts[rows])

    def mean(self, values: Annotated[Floats32, "tokens width"]) -> Floats32:
        means: Floats32 = np.add.reduceat(values, self.starts)
        means /= self.counts[:, None]
        return means

    def exponentials(self, directions: Annotated[Floats32, "labels size"]) -> Floats32:
        """exp(direction . state), for each token and label."""
        products: Floats32 = self.states @ directions.T
        return np.exp(products.clip(-60, 60, out=products), out=products)

    def soft_maximum(self, directions: Floats32) -> Annotated[Floats32, "rows labels"]:
        """ln of the mean over a row's tokens of exp(direction . state)"""
        return np.log(self.mean(self.exponentials(directions)))


def token_states(frame: Frame) -> list[States]:
    """For each row, those of all its texts."""
    columns = []
    for column in text_columns(frame):
        if column.reader is None:
            raise CoreError("The model reads token states, so texts must come with its encoder.")
        columns.append(column.reader(column.strings.tolist()))
    return [np.concatenate(row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class TokenMatcher(Stored, kind="token_matcher"):
    """Four cosines: with a label's whole meaning, and with the single tokens of its name."""

    centre: Annotated[Floats32, "size"]
    """The texts' mean state, which says nothing and is taken from every state."""
    meanings: Annotated[Floats32, "labels size"]
    """What sets each name and description apart from the other labels'."""
    states: Annotated[Floats32, "tokens size"]
    counts: Annotated[Ints, "labels"]
    """The names' tokens."""

    @classmethod
    def fit(cls, phrases: Sequence[str], texts: Tokens, reader: TokenReader) -> "TokenMatcher":
        states, n_labels = reader(phrases), len(phrases) // 2
        whole = Tokens.of(states)
        centre = texts.states.mean(axis=0)
        vectors = (whole.mean(whole.states) - centre).reshape(2, n_labels, -1)
        vectors -= vectors.sum(axis=1, keepdims=True) / (n_labels + PRIOR_LABELS)
        # An encoder wraps every text in a first and a last token of its own.
        inner = [(own[1:-1] if len(own) > 2 else own)[:_LONGEST_NAME] for own in states[:n_labels]]
        return cls(centre, unit(unit(vectors).sum(axis=0)), *Tokens.of(inner).around(centre))

    def __call__(self, tokens: Tokens) -> Annotated[Floats32, "rows 4 labels"]:
        """The tokens are taken around `centre`."""
        names = Tokens(self.states, self.counts)
        nearest = np.maximum.reduceat(tokens.states @ self.states.T, tokens.starts).T
        matches = (
            unit(tokens.mean(tokens.states)) @ self.meanings.T,
            tokens.soft_maximum(SHARPNESS * self.meanings) / SHARPNESS,
            np.maximum.reduceat(nearest, names.starts).T,
            names.mean(nearest).T,
        )
        return np.stack(matches, axis=1)

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.counts.min() > 0, "tokens in each name")
        require(sum(self.counts.tolist()) == len(self.states), "a state for each token")


SHARPNESS = np.float32(10)
"""Turns cosines into log-odds, so that a soft maximum heeds a text's best few tokens."""


def unit(vectors: Floats32) -> Floats32:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    scaled: Floats32 = vectors / (lengths + np.float32(1e-9))
    return scaled
