"""Labelled rows, checked once on their way into the core."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Floats, Ints, Matrix, to_dense, to_sparse
from core.errors import CoreError
from core.frame import Column, Dates, Frame, Lists, Texts, Vectors
from core.state import Arrays, State

MOST_CATEGORIES = 256
"""A feature with more categories is encoded as a sparse block, like the words of a text."""

_OPTIONAL_ARRAYS = ("known", "weights", "groups", "times", "copies", "fair")
# Rough bounds on what an encoding makes of a typed column.
_TERMS_PER_LETTER, _MOST_TERMS = 3, 120_000
_DATE_COLUMNS = 1 + 7 + 12 + 24


class Size(NamedTuple):
    """What the memory of a fit depends on."""

    rows: int
    features: int
    columns: int
    """Features, counting each category and each term as one."""
    labels: int
    stored: int
    """Values held: all of a dense matrix's, the non-zeros of a sparse one's."""
    terms: int = 0
    """The columns that are terms: of texts, of lists, and of features with many categories."""
    letters: int = 0
    """Of all texts."""
    is_declared: bool = False
    """Whether the labels come with descriptions, even empty ones."""


class Block(NamedTuple):
    """Adjacent columns of an encoded matrix that are scaled as one. Terms are scaled already."""

    kind: Literal["vector", "terms"]
    start: int
    stop: int


@dataclass(frozen=True)
class Examples:
    values: Annotated[Matrix, "rows features"]
    targets: Annotated[Bools | csr_array, "rows labels"]
    """Off where a label is unknown. Sparse targets stay so until `labels` is read."""
    categorical: tuple[int, ...] = ()
    """The features whose values are category codes."""
    typed: Mapping[int, Column] = field(default_factory=dict)
    """As in a frame. Encoding replaces them with `blocks`."""
    known: Annotated[Bools, "rows labels"] | None = None
    weights: Annotated[Floats, "rows"] | None = None
    groups: Annotated[Ints, "rows"] | None = None
    times: Annotated[Floats, "rows"] | None = None
    copies: Annotated[Ints, "rows"] | None = None
    """An id that copies and near copies share, noted before encoding hides the texts."""
    blocks: tuple[Block, ...] = ()
    """They follow the numbers and categories: vectors first, then terms."""

    ruled_labels: tuple[int, ...] = ()
    """Those that a few rules touch. A chain that starts with them can obey the rules exactly."""
    source: Frame | None = None
    """After encoding, the typed rows that were encoded."""
    label_names: tuple[str, ...] = ()
    label_descriptions: tuple[str, ...] = ()
    """Like the names, empty or one for each label. Neither is part of the state."""
    unlabelled: Frame | None = None
    """Further rows, never encoded or split, for an expert that can learn from them."""
    fair: Annotated[Bools, "rows"] | None = None
    """Those that are a random sample, if the others were chosen, say for being hard."""

    @classmethod
    def checked(
        cls, rows: Any, labels: Any, categorical: Iterable[int] = (), weights: Any = None
    ) -> "Examples":
        """`rows` is a matrix or a frame. NaN among the labels is unknown."""
        frame, columns = Frame.of(rows), tuple(sorted(set(categorical)))
        targets, known = _checked_labels(labels, len(frame))
        if 0 in targets.shape or not frame.n_features:
            raise CoreError("Training needs at least one row, one feature and one label.")
        if not all(0 <= column < frame.n_features for column in columns):
            raise CoreError("categorical must hold column numbers of the features.")
        weights = None if weights is None else _checked_weights(weights, len(frame))
        return cls(frame.values, targets, columns, frame.typed, known, weights)

    def __len__(self) -> int:
        return int(self.targets.shape[0])

    @property
    def frame(self) -> Frame:
        return Frame(self.values, self.typed)

    @cached_property
    def labels(self) -> Annotated[Bools, "rows labels"]:
        targets = self.targets
        return targets if isinstance(targets, np.ndarray) else targets.astype(bool).toarray()

    @cached_property
    def sparse_labels(self) -> Annotated[csr_array, "rows labels"]:
        """As single-precision ones, ready for products."""
        ones: csr_array = to_sparse(self.targets).astype(np.float32, copy=False)
        return ones

    @cached_property
    def case_weights(self) -> Annotated[Floats, "rows labels|1"] | None:
        """What each label of each row counts for in a loss: its row's weight, or 0 if unknown."""
        if self.weights is None:
            return None if self.known is None else self.known.astype(np.float64)
        return self.weights[:, None] * (1 if self.known is None else self.known)

    @property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def n_labels(self) -> int:
        return int(self.targets.shape[1])

    @property
    def has_empty_set(self) -> bool:
        """Whether some row has no label that is known to be on."""
        if not len(self):
            return self.n_labels == 1  # or a lone label would always be on
        return not self.targets.sum(axis=1).all()

    @property
    def declared_only(self) -> Annotated[Bools, "labels"]:
        """Where labels were declared, those that no row has."""
        is_absent: Bools = self.targets.sum(axis=0) == 0
        return is_absent & bool(self.label_descriptions)

    @property
    def size(self) -> Size:
        """Before encoding, this is an estimate of the size after it."""
        highest = np.fmax.reduce(
            to_dense(self.values[:, list(self.categorical)]), axis=0, initial=0
        )
        levels = np.nan_to_num(highest).clip(0, len(self))
        sizes = [_encoded_size(column, len(self)) for column in self.typed.values()]
        dense, terms, cells = map(int, np.sum([(0, 0, 0), *sizes], axis=0))
        columns = self.n_features + int(levels.sum()) + dense + terms
        terms += int(levels[levels >= MOST_CATEGORIES].sum())
        terms += sum(block.stop - block.start for block in self.blocks if block.kind == "terms")
        stored = int(self.values.size) + cells
        typed = self.typed if self.source is None else self.source.typed
        letters = sum(sum(map(len, c.strings)) for c in typed.values() if isinstance(c, Texts))
        shape = len(self), self.n_features, columns, self.n_labels
        return Size(*shape, stored, terms, letters, bool(self.label_descriptions))

    def take(self, rows: Ints) -> "Examples":
        frame, arrays = self.frame[rows], self._optional_arrays()
        chosen: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        chosen["source"] = None if self.source is None else self.source[rows]
        return replace(
            self, values=frame.values, targets=self.targets[rows], typed=frame.typed, **chosen
        )

    def split(self, held_out: Annotated[Bools, "rows"]) -> tuple["Examples", "Examples"]:
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))

    def to_state(self) -> State:
        document, arrays = self.frame.to_state()
        targets = self.targets
        if isinstance(targets, np.ndarray):
            arrays["labels"] = targets
        else:
            arrays |= {"labels.indices": targets.indices, "labels.indptr": targets.indptr}
        return State(document, arrays | self._optional_arrays())

    @classmethod
    def from_state(
        cls, state: State, n_features: int, n_labels: int, categorical: tuple[int, ...]
    ) -> "Examples":
        frame, arrays = Frame.from_state(state, n_features), state.arrays
        targets: Bools | csr_array
        if "labels" in arrays:
            targets = arrays["labels"]
        else:
            indices, starts = arrays["labels.indices"], arrays["labels.indptr"]
            ones = np.ones(len(indices), bool)
            targets = csr_array((ones, indices, starts), (len(frame), n_labels))
        optional: dict[str, Any] = {name: arrays.get(name) for name in _OPTIONAL_ARRAYS}
        return cls(frame.values, targets, categorical, frame.typed, **optional)

    def _optional_arrays(self) -> Arrays:
        return {n: array for n in _OPTIONAL_ARRAYS if (array := getattr(self, n)) is not None}


def _checked_labels(labels: Any, n_rows: int) -> tuple[Bools, Bools | None]:
    given = np.asarray(labels.toarray() if hasattr(labels, "toarray") else labels)
    if given.ndim != 2 or len(given) != n_rows:
        raise CoreError("Labels must be a matrix with one row for each row of features.")
    if given.dtype == bool:
        return np.ascontiguousarray(given), None
    known = ~np.isnan(given) if given.dtype.kind == "f" else np.ones(given.shape, bool)
    if not np.isin(given[known], (0, 1)).all():
        raise CoreError("Labels must be 0 or 1, or NaN where they are unknown.")
    return np.ascontiguousarray(given == 1), None if known.all() else np.ascontiguousarray(known)


def _checked_weights(weights: Any, n_rows: int) -> Floats:
    given = np.asarray(weights, np.float64)
    if given.shape != (n_rows,) or not (np.isfinite(given) & (given >= 0)).all() or not given.any():
        raise CoreError("Give each row a finite weight of at least 0, and some row more than 0.")
    return given


def _encoded_size(column: Column, n_rows: int) -> tuple[int, int, int]:
    """Roughly the dense columns, the terms and the stored values that a typed column becomes."""
    match column:
        case Texts(strings, embeddings):
            size = 0 if embeddings is None else embeddings.shape[1]
            cells = sum(map(len, strings)) * _TERMS_PER_LETTER
            return size, min(cells // 2, _MOST_TERMS), cells + size * n_rows
        case Lists(items):
            cells = sum(map(len, items))
            return 1, min(cells, _MOST_TERMS), cells + n_rows
        case Vectors(values):
            return values.shape[1], 0, values.size
        case Dates():
            return _DATE_COLUMNS, 0, _DATE_COLUMNS * n_rows
    return 1, 0, n_rows
