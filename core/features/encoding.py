"""From a frame to the one matrix that every algorithm reads."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Annotated, ClassVar, Literal, NamedTuple, TypeVar, get_args

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Floats, Floats32, Ints, Matrix, blocks, stack_rows, to_dense, to_sparse
from core.duplicates import clusters
from core.errors import CoreError
from core.examples import MOST_CATEGORIES, Block, Examples
from core.features.cells import Cells, side_by_side
from core.features.text import TextTerms, Vocabulary
from core.frame import Column, Dates, Frame, Lists, Numbers, Texts, Vectors
from core.state import Stored, require

# For each type of column, the fitted map from its cells to numbers.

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
    def encode(self, frame: Frame) -> Sequence[Floats32 | Cells]:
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

    def encode(self, frame: Frame) -> Sequence[Floats32]:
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

    def encode(self, frame: Frame) -> Sequence[Floats32]:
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

    def encode(self, frame: Frame) -> Sequence[Floats32]:
        return [_sized(self._column(frame, Vectors).values, self.size, self.feature)]

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.size > 0, "vectors that hold numbers")


@dataclass(frozen=True)
class CategoryEncoder(Encoder, kind="category_encoder"):
    """For categories too many to be dense indicators. A missing or new one has no column."""

    codes: Annotated[Floats32, "categories"]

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

    def encode(self, frame: Frame) -> Sequence[Floats32 | Cells]:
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

    def encode(self, frame: Frame) -> Sequence[Floats32 | Cells]:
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


def fit_encoder(frame: Frame, feature: int, is_clustered: bool) -> Encoder:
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
            return TextEncoder(feature, TextTerms.fit(strings, is_clustered), size)
        case Lists(items):
            distinct = set(items)
            counts = Counter(chain.from_iterable(map(_one_line_each, distinct)))
            known = Vocabulary.of(counts, len(distinct), 1, _MOST_ITEMS, counts_unknown=True)
            return ListEncoder(feature, known)
    codes = to_dense(frame.values[:, [feature]])
    return CategoryEncoder(feature, np.unique(codes[~np.isnan(codes)]))


def _one_line_each(items: Sequence[str]) -> set[str]:
    return {" ".join(item.split()) for item in items} - {""}


def _middle(values: Floats) -> float:
    present = np.unique(values[~np.isnan(values)])
    return float(np.median(present)) if len(present) else 0.0


def _as_column(values: Floats) -> Annotated[Floats32, "rows 1"]:
    largest = np.finfo(np.float32).max
    column: Floats32 = values.clip(-largest, largest).astype(np.float32)[:, None]
    return column


def _sized(vectors: Floats32 | None, size: int, feature: int) -> Floats32:
    if vectors is None or vectors.shape[1] != size:
        raise CoreError(f"Feature {feature} must come with vectors of {size} numbers.")
    return vectors


_ROWS_AT_ONCE = 1_000


class Inputs(NamedTuple):
    """The things in one row that a person would name: features, words and items."""

    features: Annotated[Ints, "inputs"]
    terms: list[str | None]
    """The word, the item or the part of a date. None for a feature as a whole."""
    shares: Annotated[csr_array, "inputs columns"]
    """How much of each encoded column is due to each input."""


class _Slot(NamedTuple):
    encoder: int
    number: int
    """Among the encoder's pieces."""
    piece: Piece
    start: int


@dataclass(frozen=True)
class Encoding(Stored, kind="encoding"):
    """The matrix holds the plain features in order, then what the encoders make, kind by kind."""

    n_features: int
    encoders: tuple[Encoder, ...]

    @classmethod
    def fit(cls, examples: Examples) -> "Encoding | None":
        """None where the values serve as they are. It reads no label."""
        if not len(examples) and (others := examples.unlabelled) is not None:
            sample = others[:: 1 + len(others) // _ROWS_AT_ONCE]
            none = np.zeros((len(sample), 0), bool)
            # Their texts have no vectors, from which nothing could be learned without labels.
            examples = Examples(sample.values, none, examples.categorical, sample.typed)
        crowded = [f for f in examples.categorical if _n_categories(examples, f) > MOST_CATEGORIES]
        features = sorted({*examples.typed, *crowded})
        if not features:
            return None
        is_clustered = bool(2 * clusters(examples).max() < len(examples))
        encoders = (fit_encoder(examples.frame, feature, is_clustered) for feature in features)
        return cls(examples.n_features, tuple(encoders))

    @cached_property
    def width(self) -> int:
        """At least 1, so that texts without a single term still make a matrix."""
        return max(1, len(self._plain) + sum(slot.piece.width for slot in self._slots))

    def transform(self, frame: Frame) -> Annotated[Matrix, "rows width"]:
        """Sparse if it has terms, or if the frame's own values are."""
        if frame.n_features != self.n_features or not len(frame):
            raise CoreError(f"Expected at least one row of {self.n_features} features.")
        if len(frame) <= _ROWS_AT_ONCE:
            return self._transform(frame)
        parts = [self._transform(frame[rows]) for rows in blocks(len(frame), 1, _ROWS_AT_ONCE)]
        return stack_rows(parts)

    def encode(self, examples: Examples) -> Examples:
        kept = np.flatnonzero(np.isin(self._plain, examples.categorical)).tolist()
        made = [slot.start for slot in self._slots if slot.piece.kind == "category"]
        none = to_sparse(np.empty((0, self.width), np.float32))
        return replace(
            examples,
            values=self.transform(examples.frame) if len(examples) else none,
            categorical=(*kept, *made),
            typed={},
            source=examples.frame,
            blocks=tuple(
                Block(kind, slot.start, slot.start + slot.piece.width)
                for slot in self._slots
                if (kind := slot.piece.kind) in ("vector", "terms") and slot.piece.width
            ),
        )

    @property
    def n_dense(self) -> int:
        """The columns before the first block of terms."""
        return next((slot.start for slot in self._slots if slot.piece.kind == "terms"), self.width)

    def locate(self, column: int) -> tuple[Encoder, int, int] | None:
        """A column's encoder, the number of its piece and its place there. None if it is plain."""
        if column < len(self._plain):
            return None
        slot = self._slots[bisect_right(self._slots, column, key=lambda slot: slot.start) - 1]
        return self.encoders[slot.encoder], slot.number, column - slot.start

    def source(self, column: int) -> tuple[int, str | None]:
        """The feature behind a column, and any word, n-gram, item or part of a date."""
        if (place := self.locate(column)) is None:
            return int(self._plain[column]), None
        encoder, piece, offset = place
        return encoder.feature, encoder.term(piece, offset) if encoder.pieces[piece].width else None

    def word_columns(self) -> Ints:
        """Those that stand for a word, a pair of words or a list's item."""
        ranges = [
            np.arange(slot.start, slot.start + slot.piece.width)
            for slot in self._slots
            if slot.piece.kind == "terms" and slot.piece.width and slot.number == 0
            if self.encoders[slot.encoder].term(0, 0) is not None
        ]
        return np.concatenate([np.empty(0, np.int64), *ranges])

    def inputs(self, row: Frame) -> Inputs:
        columns: dict[tuple[int, str | None], list[int]] = {}
        of_terms = np.zeros(self.width, bool)
        for slot in self._slots:
            encoder = self.encoders[slot.encoder]
            of_terms[slot.start : slot.start + slot.piece.width] = slot.piece.kind == "terms"
            if isinstance(encoder, TextEncoder) and slot.number == 0:
                (text,) = _texts(row, encoder)
                for word, places in encoder.terms.columns_by_word(text).items():
                    columns[encoder.feature, word] = [slot.start + place for place in places]
        of_words = {column for places in columns.values() for column in places}
        is_present = to_dense(self.transform(row))[0] != 0
        for column in np.flatnonzero(is_present | ~of_terms).tolist():
            if column not in of_words:
                columns.setdefault(self.source(column), []).append(column)
        owners = np.arange(len(columns)).repeat([len(places) for places in columns.values()])
        owned = np.array([place for places in columns.values() for place in places], np.int64)
        shares = 1 / np.bincount(owned, minlength=1)[owned]
        return Inputs(
            np.array([feature for feature, _ in columns], np.int64),
            [term for _, term in columns],
            csr_array((shares, (owners, owned)), (len(columns), self.width)),
        )

    def known_share(
        self, frame: Frame, as_new: bool = False
    ) -> dict[int, Annotated[Floats, "rows"]]:
        """For each text feature, the share of each row's words that training met; NaN for none."""
        return {
            encoder.feature: encoder.terms.known_share(_texts(frame, encoder), as_new)
            for encoder in self.encoders
            if isinstance(encoder, TextEncoder)
        }

    def check(self, n_features: int, n_labels: int) -> None:
        features = [encoder.feature for encoder in self.encoders]
        require(features and features == sorted(set(features)), "one encoder for a feature")
        require(features[0] >= 0 and features[-1] < self.n_features, "encoders of known features")

    @cached_property
    def _plain(self) -> Ints:
        return np.delete(np.arange(self.n_features), [e.feature for e in self.encoders])

    @cached_property
    def _slots(self) -> list[_Slot]:
        pieces = [
            (encoder, number, piece)
            for encoder, own in enumerate(self.encoders)
            for number, piece in enumerate(own.pieces)
        ]
        pieces.sort(key=lambda entry: get_args(Kind).index(entry[2].kind))
        starts = accumulate((piece.width for *_, piece in pieces), initial=len(self._plain))
        return [_Slot(*entry, start) for entry, start in zip(pieces, starts, strict=False)]

    def _transform(self, frame: Frame) -> Matrix:
        encoded = [encoder.encode(frame) for encoder in self.encoders]
        plain = frame.values[:, self._plain]
        parts = [(slot.start, encoded[slot.encoder][slot.number]) for slot in self._slots]
        dense = [part for _, part in parts if isinstance(part, np.ndarray)]
        if isinstance(plain, np.ndarray) and len(dense) == len(parts):
            return np.hstack([plain, *dense])
        cells = [
            (part if isinstance(part, Cells) else Cells.of(part)).shifted(start)
            for start, part in [(0, plain), *parts]
        ]
        return side_by_side(cells, (len(frame), self.width))


def _texts(frame: Frame, encoder: TextEncoder) -> list[str]:
    column = frame.typed[encoder.feature]
    assert isinstance(column, Texts)
    return list(column.strings)


def _n_categories(examples: Examples, feature: int) -> int:
    codes = to_dense(examples.values[:, [feature]])
    return len(np.unique(codes[~np.isnan(codes)]))
