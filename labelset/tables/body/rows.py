"""The `features` or `sparse_features` of a body, checked for their shape."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import count, listing, show
from labelset.tables.context import NO_ROWS, Context, check_sparse
from labelset.tables.formats.sparse import sparse_matrix
from labelset.tables.json import values as json_values


@dataclass(slots=True)
class Rows:
    rows: Any
    """A list of arrays or objects; or a matrix, from a request that was parsed into one."""
    names: list[str] | None
    are_sparse: bool

    @classmethod
    def of(cls, body: Mapping[str, Any], limits: Limits) -> "Rows":
        dense, sparse = body.get("features"), body.get("sparse_features")
        if (dense is None) == (sparse is None):
            both = "" if dense is None else ", not both"
            raise InvalidDataError(f"Give the rows as features or as sparse_features{both}.")
        key = "sparse_features" if dense is None else "features"
        rows = dense if isinstance(dense, np.ndarray) else json_values.array(body, key, "rows")
        if not len(rows):
            raise InvalidDataError(NO_ROWS)
        limits.check("max_rows", len(rows), "rows")
        return cls(rows, json_values.names(body, "feature_names"), dense is None)

    def ordered(self, wanted: list[str]) -> list[list[Any]]:
        """The cells of each row for `wanted`, which `names` must cover if any row is an array."""
        rows = self.rows.tolist() if isinstance(self.rows, np.ndarray) else self.rows
        names = wanted if self.names is None else self.names
        ordered = []
        for index, row in enumerate(rows):
            if isinstance(row, list):
                if len(row) != len(names):
                    raise wrong_length(index, len(row), names)
                if names != wanted:
                    row = dict(zip(names, row, strict=True))
            ordered.append(row if isinstance(row, list) else _by_name(row, index, wanted))
        return ordered

    def sparse(self, context: Context) -> tuple[Collection[str], csr_array]:
        places = {name: place for place, name in enumerate(self.names or ())}
        row_ends: list[int] = []
        columns: list[int] = []
        values: list[float] = []
        for index, row in enumerate(self.rows):
            if not isinstance(row, dict):
                raise InvalidDataError(
                    f"Row {index + 1} of sparse_features is {show(row)}. Write it as an object of "
                    "feature name to number."
                )
            check_sparse(context.limits, len(self.rows), len(values) + len(row))
            for name, value in row.items():
                columns.append(places.setdefault(name, len(places)))
                values.append(json_values.number(value, index, name, context.limits))
            row_ends.append(len(values))
        return sparse_matrix(places, row_ends, columns, values, context)

    def require_features(self, context: Context) -> None:
        """Objects are checked one by one, but arrays rely on `names`."""
        has_arrays = self.names is not None and not all(isinstance(r, dict) for r in self.rows)
        if context.schema and has_arrays:
            context.schema.require_features(self.names or (), "feature_names")


def wrong_length(index: int, length: int, names: list[str]) -> InvalidDataError:
    return InvalidDataError(
        f"Row {index + 1} of features has {count(length, 'value')} instead of {len(names):,}. "
        f"Give one for each of {listing(names) or 'the features'}, with null for a missing value."
    )


def _by_name(row: object, index: int, names: list[str]) -> list[Any]:
    if not isinstance(row, dict):
        raise InvalidDataError(
            f"Row {index + 1} of features is {show(row)}. A row is an array or an object: "
            "a single row is written [[1, 2]]."
        )
    try:
        return [row[name] for name in names]
    except KeyError:
        missing = [name for name in names if name not in row]
        raise InvalidDataError(
            f"Row {index + 1} of features lacks {listing(missing)}. Write null for a "
            "missing value, or use sparse_features if absent means 0."
        ) from None
