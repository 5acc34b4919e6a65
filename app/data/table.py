"""The cells of a source, before anything is known to be a feature or a label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy.sparse import csc_array

from app.data.spelling import as_text
from app.errors import InvalidDataError, LimitExceededError
from app.messages import cell_error, show

TextKind = Literal["loose", "category", "flag", "nested"]
"""What the format says of a text column. Of "loose" text, as in CSV, it says nothing."""

MOST_WORDS = 1 << 24  # float32 counts no further


@dataclass(frozen=True)
class Vocabulary:
    """The distinct texts of a column, whose cells are positions in `words`."""

    words: Sequence[str]
    kind: TextKind

    def __post_init__(self) -> None:
        if len(self.words) > MOST_WORDS:
            raise LimitExceededError(
                f"A column holds more than {MOST_WORDS:,} different texts, such as "
                f"{show(self.words[-1])}. Name it in ignore_columns."
            )


@dataclass(frozen=True)
class TextColumn:
    """A column in a form that lets each distinct text be judged once."""

    name: str
    words: Sequence[str]
    kind: TextKind
    codes: NDArray[np.intp]
    """Each row's position in `words`; -1 where the cell is missing."""

    @property
    def is_loose(self) -> bool:
        return self.kind == "loose"

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of rows that hold each word, for the words that occur."""
        counts: dict[str, int] = {}
        tally = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:].tolist()
        for word, rows in zip(self.words, tally, strict=True):
            if rows:
                counts[word] = counts.get(word, 0) + rows
        return counts

    def translate(self, meanings: Mapping[str, float]) -> NDArray[np.float32]:
        """Each row's number; NaN where its word has none."""
        lookup = [meanings.get(word, np.nan) for word in self.words]
        return np.array([*lookup, np.nan], dtype=np.float32)[self.codes]

    def error(self, words: Sequence[str], problem: str) -> InvalidDataError:
        """Blame the first row that holds one of `words`."""
        row = int(np.argmax(self.translate(dict.fromkeys(words, 1)) == 1))
        return cell_error(row, self.name, self.words[self.codes[row]], problem)


@dataclass(frozen=True)
class Table:
    format: str
    names: Sequence[str]
    cells: NDArray[np.float32] | csc_array
    """Numbers or, in a column with a vocabulary, positions in it. NaN is missing."""
    vocabularies: Mapping[int, Vocabulary] = field(default_factory=dict)
    decimal: str | None = None
    """The decimal mark that the source as a whole appears to use."""

    def __len__(self) -> int:
        return int(self.cells.shape[0])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def is_numeric(self, position: int) -> bool:
        return position not in self.vocabularies

    def objects(self, position: int) -> list[Any] | None:
        """The cells of a column of lists or objects; None for any other column."""
        if self.is_numeric(position) or (column := self.text(position)).kind != "nested":
            return None
        cells = [*(orjson.loads(word.replace("{...}", "{}")) for word in column.words), None]
        return [cells[code] for code in column.codes.tolist()]

    def numbers(self, position: int) -> NDArray[np.float32]:
        if isinstance(self.cells, np.ndarray):
            return self.cells[:, position]
        stored = slice(*self.cells.indptr[position : position + 2])
        column = np.zeros(len(self), dtype=np.float32)
        column[self.cells.indices[stored]] = self.cells.data[stored]
        return column

    def text(self, position: int, kept: NDArray[np.bool_] | None = None) -> TextColumn:
        """Any column as text. Rows outside `kept` count as missing, so row numbers hold."""
        cells = np.ascontiguousarray(self.numbers(position))
        present = ~np.isnan(cells) if kept is None else ~np.isnan(cells) & kept
        if vocabulary := self.vocabularies.get(position):
            codes = np.where(present, cells, -1).astype(np.intp)
        else:
            codes = np.full(len(self), -1, dtype=np.intp)
            distinct, codes[present] = np.unique(cells[present], return_inverse=True)
            # By way of str, so that float32's 0.1 is not named 0.10000000149.
            vocabulary = Vocabulary([as_text(float(str(x))) for x in distinct], "loose")
        words = vocabulary.words
        if vocabulary.kind == "loose":
            words = [word.strip() for word in words]
        return TextColumn(self.names[position], words, vocabulary.kind, codes)
