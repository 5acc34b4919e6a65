"""From a frame to the one matrix that every algorithm reads."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Annotated, NamedTuple, get_args

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Floats, Ints, Matrix, blocks, stack_rows, to_dense
from core.errors import CoreError
from core.examples import MOST_CATEGORIES, Block, Examples
from core.features.cells import Cells, side_by_side
from core.features.encoders import Encoder, Kind, Piece, TextEncoder, fit_encoder
from core.frame import Frame, Texts
from core.state import Stored, require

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
        crowded = [f for f in examples.categorical if _n_categories(examples, f) > MOST_CATEGORIES]
        features = sorted({*examples.typed, *crowded})
        encoders = tuple(fit_encoder(examples.frame, feature) for feature in features)
        return cls(examples.n_features, encoders) if encoders else None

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
        return replace(
            examples,
            values=self.transform(examples.frame),
            categorical=(*kept, *made),
            typed={},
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

    def known_share(self, frame: Frame) -> dict[int, Annotated[Floats, "rows"]]:
        """For each text feature, the share of each row's words that training met; NaN for none."""
        return {
            encoder.feature: encoder.terms.known_share(_texts(frame, encoder))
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
