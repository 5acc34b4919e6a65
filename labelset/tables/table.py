"""The typed columns of a source, before any is known to be a feature or a label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csc_array

from core.arrays import Bools, Floats
from labelset.errors import InvalidDataError
from labelset.messages import cell_error
from labelset.tables.spelling import as_text

TextKind = Literal["loose", "string", "category", "flag"]
"""What the format says of a text. A "loose" one, as in CSV, may be a number or a missing value. So
may a "string", as in Parquet, but its NA is a word. A "category" is only ever itself."""

JSON = pa.json_(pa.large_string())
"""The type of a column of objects, or of lists that have no one type."""

ROW_WEIGHT = "{weight}"
"""The column that holds the weights which an ARFF file gives its rows."""

_KINDS: dict[bytes, TextKind] = {b"string": "string", b"category": "category", b"flag": "flag"}
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class TextColumn:
    """A column in a form that lets each distinct text be judged once."""

    name: str
    words: Sequence[str]
    kind: TextKind
    codes: NDArray[np.intp]
    """Each row's position in `words`; -1 where the cell is missing."""
    first_row: int = 0
    evidence: Sequence[str] = ()
    """Both as in `Table`."""

    @property
    def is_loose(self) -> bool:
        return self.kind in ("loose", "string")

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of rows that hold each word, for the words that occur."""
        counts: dict[str, int] = {}
        tally = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:].tolist()
        for word, rows in zip(self.words, tally, strict=True):
            if rows:
                counts[word] = counts.get(word, 0) + rows
        return counts

    def translate(self, meanings: Mapping[str, float]) -> Floats:
        """Each row's number; NaN where its word has none."""
        lookup = [meanings.get(word, np.nan) for word in self.words]
        return np.array([*lookup, np.nan])[self.codes]

    def error(self, words: Sequence[str], problem: str) -> InvalidDataError:
        """Blame the first row that holds one of `words`."""
        row = int(np.argmax(self.translate(dict.fromkeys(words, 1)) == 1))
        return cell_error(self.first_row + row, self.name, self.words[self.codes[row]], problem)


@dataclass(frozen=True)
class Table:
    format: str
    names: Sequence[str]
    arrow: pa.Table
    """The columns by name, less those in `sparse`. One that nothing needs holds nulls."""
    sparse: csc_array | None = None
    """Numbers, with a place for every name."""
    decimal: str | None = None
    """The decimal mark that the source as a whole appears to use."""
    tags: tuple[list[list[str] | None], list[str]] | None = None
    """The labels of each row and their order, if the format keeps them apart from its columns."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, if the source says."""
    first_row: int = 0
    """How many rows of the file come before these."""
    evidence: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """In a batch, the cells of the whole file that decide how a column is read: the 1,5 that makes
    1,234 a fraction, or the 25/04/2021 that puts the day first."""

    def __len__(self) -> int:
        return int(self.arrow.num_rows if self.sparse is None else self.sparse.shape[0])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def arrays(self) -> dict[int, pa.ChunkedArray]:
        """The columns of `arrow`, by position."""
        places = map(self.positions.__getitem__, self.arrow.column_names)
        return dict(zip(places, self.arrow.columns, strict=True))

    def is_numeric(self, position: int) -> bool:
        return position not in self.arrays or is_number(self.arrays[position].type)

    def is_nested(self, position: int) -> bool:
        return position in self.arrays and is_nested(self.arrays[position].type)

    def is_duration(self, position: int) -> bool:
        return position in self.arrays and pa.types.is_duration(self.arrays[position].type)

    def numbers(self, position: int, most: int | None = None) -> Floats:
        """A numeric column, or one of durations in seconds, up to `most` rows. NaN is missing."""
        column = self._column(position)[:most]
        if pa.types.is_duration(column.type):
            counts = column.cast(pa.int64()).cast(pa.float64(), safe=False)
            column = pc.divide(counts, float(_UNITS_PER_SECOND[column.type.unit]))
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())

    def objects(self, position: int) -> list[Any] | None:
        """The cells of a column of lists or objects; None for any other column."""
        return python_cells(self.arrays[position]) if self.is_nested(position) else None

    def text(self, position: int, kept: Bools | None = None) -> TextColumn:
        """Any column as text. Rows outside `kept` count as missing, so row numbers hold."""
        name, coded = self.names[position], self.encoded(position)
        words = coded.dictionary.cast(pa.large_string()).to_numpy(zero_copy_only=False).tolist()
        kind = "loose" if self.is_numeric(position) else text_kind(self.arrow.field(name))
        if pa.types.is_floating(coded.dictionary.type):
            words = [as_text(float(word)) for word in words]  # Arrow writes 1e+10 for a long id
        elif kind in ("loose", "string"):
            words = [word.strip() for word in words]
        codes = np.asarray(coded.indices.fill_null(-1), np.intp)
        codes = codes if kept is None else np.where(kept, codes, -1)
        return TextColumn(name, words, kind, codes, self.first_row, self.evidence.get(name, ()))

    def encoded(self, position: int) -> pa.DictionaryArray:
        """A column as its distinct values, and each row's place among them."""
        column = self._column(position)
        if is_nested(column.type):
            column = pa.chunked_array([json_array(python_cells(column)).storage])
        elif pa.types.is_null(column.type):
            column = column.cast(pa.large_string())
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        return column.dictionary_encode().combine_chunks()

    def _column(self, position: int) -> pa.ChunkedArray:
        if position in self.arrays:
            return self.arrays[position]
        assert self.sparse is not None
        stored = slice(*self.sparse.indptr[position : position + 2])
        column = np.zeros(len(self), self.sparse.dtype)
        column[self.sparse.indices[stored]] = self.sparse.data[stored]
        return pa.chunked_array([column])


def arrow_table(columns: Mapping[str, Any], kinds: Mapping[str, TextKind]) -> pa.Table:
    """The kinds are kept with the fields, so that they last through a Parquet file."""
    fields = [
        pa.field(name, column.type, metadata={"kind": kinds.get(name, "loose")})
        for name, column in columns.items()
    ]
    return pa.table(list(columns.values()), pa.schema(fields))


def text_kind(column: pa.Field) -> TextKind:
    return _KINDS.get((column.metadata or {}).get(b"kind", b""), "loose")


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(
        types.is_floating(kind) or types.is_integer(kind) or kind in (pa.bool_(), pa.null())
    )


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        pa.types.is_map(kind)
    )


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or kind == JSON)


def python_cells(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    return [cell and orjson.loads(cell) for cell in cells] if column.type == JSON else cells


def json_array(cells: Sequence[object]) -> pa.Array:
    texts = [None if cell is None else orjson.dumps(cell, default=str) for cell in cells]
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.large_string()))
