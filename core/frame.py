"""Rows whose columns keep their types until a fitted encoding reads them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from core.arrays import Bools, Floats, Floats32, Ints, Matrix, stack_rows
from core.errors import CoreError
from core.state import Arrays, State

Objects = NDArray[np.object_]
Selection = slice | Ints | Bools
States = Annotated[NDArray[np.floating[Any]], "tokens size"]
TokenReader = Callable[[Sequence[str]], Sequence[States]]

_CSR_PARTS = ("data", "indices", "indptr")


class Column:
    """Base of the typed columns. Each field is an array with an entry for each row, or None."""

    def __getitem__(self, rows: Selection) -> Self:
        return type(self)(*(None if a is None else a[rows] for a in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in fields))

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**arrays)


@dataclass(frozen=True)
class Numbers(Column):
    """Numbers that single precision would blur, such as epoch seconds. NaN is missing."""

    values: Annotated[Floats, "rows"]


@dataclass(frozen=True)
class Dates(Column):
    seconds: Annotated[Floats, "rows"]
    """Since the start of 1970. NaN is missing."""


@dataclass(frozen=True)
class Vectors(Column):
    values: Annotated[Floats32, "rows size"]
    """A row of NaN is missing."""


@dataclass(frozen=True)
class Texts(Column):
    strings: Annotated[Objects, "rows"]
    """An empty string is missing."""
    embeddings: Annotated[Floats32, "rows size"] | None = None
    """From a pretrained encoder."""
    reader: TokenReader | None = None
    """That encoder's token states for any texts. They are too large to hold for every row."""

    def __getitem__(self, rows: Selection) -> Self:
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return type(self)(self.strings[rows], embeddings, self.reader)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined = super().concatenate([replace(part, reader=None) for part in parts])
        return replace(joined, reader=parts[0].reader)

    def to_arrays(self) -> Arrays:
        extra = {} if self.embeddings is None else {"embeddings": self.embeddings}
        return _pack(self.strings) | extra

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(objects(_unpack(arrays)), arrays.get("embeddings"))


@dataclass(frozen=True)
class Lists(Column):
    items: Annotated[Objects, "rows"]
    """A tuple of strings for each row."""

    def to_arrays(self) -> Arrays:
        return _pack(chain.from_iterable(self.items)) | {"rows": _starts(self.items)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        flat = tuple(_unpack(arrays))
        return cls(objects(flat[start:end] for start, end in pairwise(arrays["rows"].tolist())))


_COLUMN_TYPES: dict[str, type[Column]] = {
    "numbers": Numbers,
    "dates": Dates,
    "vectors": Vectors,
    "texts": Texts,
    "lists": Lists,
}


@dataclass(frozen=True)
class Frame:
    values: Annotated[Matrix, "rows features"]
    """Numbers and category codes. The place of a typed column holds 0."""
    typed: Mapping[int, Column] = field(default_factory=dict)
    """By the feature's position."""

    @classmethod
    def of(cls, rows: Any) -> "Frame":
        """A frame as it is, or else any matrix of numbers, checked."""
        return rows if isinstance(rows, Frame) else cls(as_matrix(rows))

    @classmethod
    def concatenate(cls, frames: Sequence["Frame"]) -> "Frame":
        typed = {
            position: column.concatenate([frame.typed[position] for frame in frames])
            for position, column in frames[0].typed.items()
        }
        return cls(stack_rows([frame.values for frame in frames]), typed)

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def __getitem__(self, rows: Selection) -> "Frame":
        return Frame(self.values[rows], {p: column[rows] for p, column in self.typed.items()})

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    def to_state(self) -> State:
        """Without typed columns, the document is empty and the arrays are the matrix's."""
        values, names = self.values, {kind: name for name, kind in _COLUMN_TYPES.items()}
        arrays: Arrays = (
            {"values": values}
            if isinstance(values, np.ndarray)
            else {part: getattr(values, part) for part in _CSR_PARTS}
        )
        for position, column in self.typed.items():
            arrays |= {f"{position}.{name}": array for name, array in column.to_arrays().items()}
        types = {str(position): names[type(column)] for position, column in self.typed.items()}
        return State({"typed": types} if types else {}, arrays)

    @classmethod
    def from_state(cls, state: State, n_features: int) -> "Frame":
        document, arrays = state
        typed = {}
        for position, kind in document.get("typed", {}).items():
            prefix = f"{position}."
            own = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
            typed[int(position)] = _COLUMN_TYPES[kind].from_arrays(own)
        if "values" in arrays:
            return cls(arrays["values"], typed)
        data, indices, starts = (arrays[part] for part in _CSR_PARTS)
        return cls(csr_array((data, indices, starts), (len(starts) - 1, n_features)), typed)


def objects(cells: Iterable[object]) -> Objects:
    """One entry for each cell, where `np.array` would take tuples for a second axis."""
    return np.fromiter(cells, object)


def as_matrix(values: Any) -> Matrix:
    is_ready = type(values) is np.ndarray and values.dtype == np.float32
    matrix: Matrix = values if is_ready else _converted(values)
    if matrix.ndim != 2:
        raise CoreError("Features must be a matrix: a row for each example.")
    if np.count_nonzero(np.isinf(matrix if isinstance(matrix, np.ndarray) else matrix.data)):
        raise CoreError("Features must be finite as 32-bit floats; use NaN for a missing value.")
    return matrix


def _converted(values: Any) -> Matrix:
    _refuse_dates(values)
    try:
        with np.errstate(over="ignore"):
            if not issparse(values):
                return np.asarray(values, np.float32)
            matrix = csr_array(cast(Any, values)).astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise CoreError("Features must be a matrix of numbers.") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _refuse_dates(values: Any) -> None:
    """numpy would turn them into ticks since 1970, in whatever unit the column happens to have."""
    names = column_names(values) if hasattr(values, "dtypes") else ()
    dtypes = values.dtypes if names else [getattr(values, "dtype", None)]
    for place, dtype in enumerate(dtypes):
        if str(dtype).lower().startswith(("date", "timestamp")):
            raise CoreError(
                f"{f'The column {names[place]!r}' if names else 'The matrix'} holds dates, and "
                "core reads only numbers. Use labelset.fit, which reads dates, or convert them "
                "to numbers, such as the weekday and the days since a fixed date."
            )


def _starts(parts: Iterable[Sequence[Any]]) -> Ints:
    return np.append(0, np.fromiter(map(len, parts), np.int64).cumsum())


def _pack(strings: Iterable[str]) -> Arrays:
    listed = list(strings)
    letters = "".join(listed).encode(errors="surrogatepass")
    return {"letters": np.frombuffer(letters, np.uint8), "starts": _starts(listed)}


def _unpack(arrays: Arrays) -> Iterable[str]:
    letters = arrays["letters"].tobytes().decode(errors="surrogatepass")
    return (letters[start:end] for start, end in pairwise(arrays["starts"].tolist()))


# Data frames, such as those of pandas and Polars, whose columns are matched by name.


def column_names(table: Any) -> tuple[str, ...]:
    """Empty for anything but a data frame."""
    return tuple(map(str, getattr(table, "columns", ())))


def in_order(table: Any, names: Sequence[str]) -> Any:
    """A data frame's columns of these names. Where either side has none, places count."""
    given = column_names(table)
    if not names or not given or given == tuple(names):
        return table
    by_name = dict(zip(given, table.columns, strict=True))
    if len(by_name) < len(given) or len(set(names)) < len(names):
        raise CoreError("Columns are matched by name, so no name may be repeated.")
    if missing := [name for name in names if name not in by_name]:
        if all(map(str.isdigit, given)) or all(map(str.isdigit, names)):
            return table  # a frame that was made from an array has numbers for names
        raise CoreError(f"Training had a column {missing[0]!r}, which these rows lack.")
    return table[[by_name[name] for name in names]]
