"""For each type of column, the fitted map from its cells to numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from core.arrays import Floats, Singles, to_dense
from core.errors import CoreError
from core.features.cells import Cells
from core.features.text import TextTerms
from core.features.vocabulary import Vocabulary
from core.frame import Column, Dates, Frame, Lists, Numbers, Texts, Vectors
from core.state import Stored, require

Typed = TypeVar("Typed", bound=Column)
Kind = Literal["number", "category", "vector", "terms"]

_MOST_ITEMS = 50_000
_HOUR, _DAY = 3_600, 86_400
_THURSDAY = 3  # the first of January 1970, counting from Monday


class Piece(NamedTuple):
    """Adjacent columns that an encoder makes."""

    kind: Kind
    width: int
    name: str | None = None


@dataclass(frozen=True)
class Encoder(Stored, ABC):
    feature: int

    @property
    @abstractmethod
    def pieces(self) -> Sequence[Piece]: ...

    @abstractmethod
    def encode(self, frame: Frame) -> Sequence[Singles | Cells]:
        """For each piece: the cells of terms, and rows by its width for any other."""

    def term(self, piece: int, column: int) -> str | None:
        """What one of the columns stands for, where it is not simply the feature."""
        return self.pieces[piece].name

    def _column(self, frame: Frame, kind: type[Typed]) -> Typed:
        column = frame.typed.get(self.feature)
        if not isinstance(column, kind):
            raise CoreError(f"Feature {self.feature} must be a column of {kind.__name__.lower()}.")
        return column


@dataclass(frozen=True)
class NumberEncoder(Encoder, kind="number_encoder"):
    """Single precision is enough once a large common part is taken away."""

    origin: float

    pieces: ClassVar[Sequence[Piece]] = (Piece("number", 1),)

    def encode(self, frame: Frame) -> Sequence[Singles]:
        return [_as_column(self._column(frame, Numbers).values - self.origin)]


@dataclass(frozen=True)
class DateEncoder(Encoder, kind="date_encoder"):
    origin: float

    pieces: ClassVar[Sequence[Piece]] = (
        Piece("number", 1, "trend"),
        Piece("category", 1, "weekday"),
        Piece("category", 1, "month"),
        Piece("category", 1, "hour"),
    )

    def encode(self, frame: Frame) -> Sequence[Singles]:
        """Days since the origin; weekday from Monday, month and hour, each from 0."""
        seconds = self._column(frame, Dates).seconds
        days = seconds // _DAY
        months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(int)
        parts = (
            (seconds - self.origin) / _DAY,
            (days + _THURSDAY) % 7,
            np.where(np.isnan(days), np.nan, months % 12),
            seconds % _DAY // _HOUR,
        )
        return [_as_column(part) for part in parts]


@dataclass(frozen=True)
class VectorEncoder(Encoder, kind="vector_encoder"):
    size: int

    @property
    def pieces(self) -> Sequence[Piece]:
        return [Piece("vector", self.size)]

    def encode(self, frame: Frame) -> Sequence[Singles]:
        return [_sized(self._column(frame, Vectors).values, self.size, self.feature)]

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.size > 0, "vectors that hold numbers")


@dataclass(frozen=True)
class CategoryEncoder(Encoder, kind="category_encoder"):
    """For categories too many to be dense indicators. A missing or new one has no column."""

    codes: Annotated[Singles, "categories"]

    @property
    def pieces(self) -> Sequence[Piece]:
        return [Piece("terms", len(self.codes))]

    def encode(self, frame: Frame) -> Sequence[Cells]:
        given = to_dense(frame.values[:, self.feature : self.feature + 1])[:, 0]
        places = self.codes.searchsorted(given) % len(self.codes)
        rows = np.flatnonzero(self.codes[places] == given)
        return [Cells(rows, places[rows], np.ones(len(rows), np.float32))]

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.codes) and (np.diff(self.codes) > 0).all(), "ascending categories")


@dataclass(frozen=True)
class ListEncoder(Encoder, kind="list_encoder"):
    items: Vocabulary

    @property
    def pieces(self) -> Sequence[Piece]:
        return [Piece("terms", len(self.items)), Piece("number", 1, "length")]

    def encode(self, frame: Frame) -> Sequence[Singles | Cells]:
        rows = [_one_line_each(items) for items in self._column(frame, Lists).items]
        lengths = _as_column(np.log1p([len(items) for items in rows]))
        return [self.items.weigh([self.items.find(items) for items in rows]), lengths]

    def term(self, piece: int, column: int) -> str | None:
        return super().term(piece, column) or self.items.terms[column]


@dataclass(frozen=True)
class TextEncoder(Encoder, kind="text_encoder"):
    terms: TextTerms
    embedding_size: int

    @property
    def pieces(self) -> Sequence[Piece]:
        terms = [Piece("terms", len(self.terms.words)), Piece("terms", len(self.terms.grams))]
        return [*terms, Piece("vector", self.embedding_size)] if self.embedding_size else terms

    def encode(self, frame: Frame) -> Sequence[Singles | Cells]:
        column = self._column(frame, Texts)
        cells = self.terms.cells(column.strings.tolist())
        if not self.embedding_size:
            return cells
        return [*cells, _sized(column.embeddings, self.embedding_size, self.feature)]

    def term(self, piece: int, column: int) -> str | None:
        if piece > 1:
            return None
        return (self.terms.words, self.terms.grams)[piece].terms[column]

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.embedding_size >= 0, "an embedding size that is not negative")


def fit_encoder(frame: Frame, feature: int) -> Encoder:
    """For a typed column, or else one of category codes."""
    match frame.typed.get(feature):
        case Numbers(values):
            return NumberEncoder(feature, _middle(values))
        case Dates(seconds):
            return DateEncoder(feature, _middle(seconds))
        case Vectors(values):
            return VectorEncoder(feature, values.shape[1])
        case Texts(strings, embeddings):
            size = 0 if embeddings is None else embeddings.shape[1]
            return TextEncoder(feature, TextTerms.fit(strings), size)
        case Lists(items):
            distinct = set(items)
            counts = Counter(chain.from_iterable(map(_one_line_each, distinct)))
            return ListEncoder(feature, Vocabulary.of(counts, len(distinct), 1, _MOST_ITEMS))
    codes = to_dense(frame.values[:, [feature]])
    return CategoryEncoder(feature, np.unique(codes[~np.isnan(codes)]))


def _one_line_each(items: Sequence[str]) -> set[str]:
    return {" ".join(item.split()) for item in items} - {""}


def _middle(values: Floats) -> float:
    present = np.unique(values[~np.isnan(values)])
    return float(np.median(present)) if len(present) else 0.0


def _as_column(values: Floats) -> Annotated[Singles, "rows 1"]:
    largest = np.finfo(np.float32).max
    column: Singles = values.clip(-largest, largest).astype(np.float32)[:, None]
    return column


def _sized(vectors: Singles | None, size: int, feature: int) -> Singles:
    if vectors is None or vectors.shape[1] != size:
        raise CoreError(f"Feature {feature} must come with vectors of {size} numbers.")
    return vectors
