"""Rows as a Python program holds them: frames, arrays and lists, for the library and the client.

No frame library is imported until one of its frames is given or asked for.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from importlib import import_module
from typing import Any, NamedTuple, get_args

from labelset.errors import RequestError
from labelset.fields import Data, FrameLibrary
from labelset.files import is_path
from labelset.label_list import as_descriptions
from labelset.replies import Document

COLUMN_FIELDS = ("label_columns", "ignore_columns", "keep_columns")


class Call(NamedTuple):
    """A call's arguments, sorted as a request has them."""

    table: Data
    """A path, or rows in memory that are read as a file is. None if `fields` holds the rows."""
    fields: Document
    """In JSON's types."""
    names: Sequence[str] | None = None
    """Of the columns of a table whose rows are arrays."""


def sort_arguments(data: Data, fields: Mapping[str, Any], *, labelled: bool) -> Call:
    """`labelled` says that each row's labels are needed. A field that is None is not given."""
    given = {name: value for name, value in fields.items() if value is not None}
    if "features" in given and data is not None:
        raise RequestError("Give the rows once: as the first argument, or as `features`.")
    data = _as_rows(given.pop("features", data))
    if "label_descriptions" in given:
        given["label_descriptions"] = as_descriptions(given["label_descriptions"])
    xml = {"labels_xml": given.pop("labels_xml")} if "labels_xml" in given else {}
    # A table holds its own labels, or other columns than features.
    is_table = any(name in given for name in COLUMN_FIELDS) or (
        "labels" not in given and (labelled or library_of(data) is not None)
    )
    if not is_path(data) and (data is None or not is_table):
        return Call(None, _with_rows(data, given | xml))
    if "labels" in given:
        raise RequestError(
            "`labels` holds the labels of rows in memory. To say which columns of a table hold "
            "them, use `label_columns`."
        )
    names = None if is_path(data) else given.pop("feature_names", None)
    return Call(data, plain(given) | xml, names)


def _as_rows(data: Data) -> Data:
    if type(data).__name__ == "LazyFrame":
        return data.collect()
    if type(data).__name__ == "RecordBatch":
        return import_module("pyarrow").Table.from_batches([data])
    if data is None or is_path(data) or library_of(data) or getattr(data, "ndim", 1) != 1:
        return data
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise RequestError("Give the rows as a path, a frame or a list. One row is written [row].")
    rows = list(data)
    # Texts alone are the rows of a table with one column.
    are_texts = any(isinstance(row, str) for row in rows)
    return [[row] for row in rows] if are_texts else rows


def _with_rows(data: Data, fields: Document) -> Any:
    body = fields if data is None else fields | {"features": data}
    for rows, names in (("features", "feature_names"), ("labels", "label_names")):
        if library_of(table := body.get(rows)):
            body = {names: _column_names(table), **body, rows: _frame_rows(table)}
    return plain(body)


def records(data: Data, names: Iterable[str] | None = None) -> list[Document]:
    """Rows in memory, each as a mapping from column to value."""
    if library_of(data := _as_rows(data)):
        names, data = _column_names(data), _frame_rows(data)
    found = []
    for number, row in enumerate(data, start=1):
        if not isinstance(row, Mapping):
            keys = list(names or map(str, range(len(row))))
            if len(keys) != len(row):
                raise RequestError(f"Row {number} must be a dict, or have a value for each column.")
            row = dict(zip(keys, row, strict=True))
        found.append(dict(row))
    return found


def to_json_lines(data: Data, names: Iterable[str] | None) -> bytes:
    def exact(cell: object) -> object:
        """A parser would round an integer that has more than 64 bits."""
        return str(cell) if isinstance(cell, int) and cell.bit_length() > 63 else cell

    rows = (
        {name: exact(cell) for name, cell in plain(row).items()} for row in records(data, names)
    )
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def plain(value: Any) -> Any:
    """The same value in JSON's types, with None for NaN."""
    match value:
        case float() if math.isinf(value):
            raise RequestError("A value is infinite. Give None for a missing one.")
        case float():
            return None if math.isnan(value) else value
        case None | str() | int():
            return value
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case _ if type(value).__name__ in ("NAType", "NaTType"):
            return None
        case _ if type(value).__name__ in ("Interval", "Period", "UUID"):
            return str(value)
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal() if value.is_finite() and value == value.to_integral_value():
            return int(value)  # it may be an id, which a float would round
        case Decimal():
            return plain(float(value))
        case _ if type(value).__name__ == "datetime64":  # as nanoseconds it would become an int
            return plain(value.astype("datetime64[us]").item())
        case _ if hasattr(value, "tolist"):  # numpy's arrays and scalars, and pandas' series
            return plain(value.tolist())
        case Iterable() if not isinstance(value, bytes) and not hasattr(value, "tocsr"):
            return [plain(item) for item in value]
    raise RequestError(f"A value of type {type(value).__name__} cannot be read.")


# Frames


def library_of(data: object) -> FrameLibrary | None:
    """None for anything but a frame or an Arrow table."""
    if not hasattr(type(data), "columns"):  # a lazy frame would work its columns out
        return None
    if hasattr(data, "iloc"):
        return "pandas"
    if hasattr(data, "column_names") and hasattr(data, "schema"):
        return "pyarrow"
    return "polars" if hasattr(data, "collect_schema") else None


def _column_names(frame: Any) -> list[str]:
    is_arrow = library_of(frame) == "pyarrow"
    names = [str(name) for name in (frame.column_names if is_arrow else frame.columns)]
    if len(set(names)) < len(names):
        raise RequestError("Two of the frame's columns have the same name. Rename one.")
    return names


def _frame_rows(frame: Any) -> list[Any]:
    """Each row's values, with None for all kinds of missing value."""
    match library_of(frame):
        case "pandas":
            return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())
        case "polars":
            return list(frame.rows())
    return list(zip(*(column.to_pylist() for column in frame.columns), strict=True))


def to_arrow(data: Data) -> Any:
    """None unless it is a frame whose columns each have one type that Arrow can hold."""
    if (library := library_of(data)) != "pandas":
        return data.to_arrow() if library == "polars" else data if library else None
    import pyarrow as pa

    # Arrow would hold the ends of an interval, as from `pd.cut`, and the number of a period.
    frame = data.set_axis(_column_names(data), axis="columns")
    kinds = {name: getattr(dtype, "categories", dtype) for name, dtype in frame.dtypes.items()}
    named = [name for name, kind in kinds.items() if _is_span(getattr(kind, "dtype", kind))]
    try:
        frame = frame.astype(dict.fromkeys(named, "string")) if named else frame
        return pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, TypeError, OverflowError):
        return None


def _is_span(dtype: object) -> bool:
    return str(dtype).startswith(("interval", "period"))


def to_frame(rows: Sequence[Document], columns: list[str], library: FrameLibrary) -> Any:
    if library not in get_args(FrameLibrary):
        raise RequestError(f"`as_frame` is 'pandas', 'polars' or 'pyarrow', not {library!r}.")
    by_column = {name: [row.get(name) for row in rows] for name in columns}
    if library == "pyarrow":
        return _arrow_table(by_column)
    options = {"strict": False} if library == "polars" else {}
    return import_module(library).DataFrame(by_column, **options)


def _arrow_table(by_column: dict[str, list[Any]]) -> Any:
    """Batches of predictions must agree in their types, even where one has only empty cells."""
    import pyarrow as pa

    def typed(name: str, cells: list[Any]) -> Any:
        if name.endswith("explanation"):  # its keys are labels, which vary from row to row
            cells = [json.dumps(cell) if isinstance(cell, dict) else cell for cell in cells]
        array = pa.array(cells)
        if array.type == pa.null() and name.endswith(("probability", "confidence")):
            return array.cast(pa.float64())
        is_unknown = array.type in (pa.null(), pa.list_(pa.null()))
        return array.cast(pa.list_(pa.string())) if is_unknown else array

    return pa.table({name: typed(name, cells) for name, cells in by_column.items()})
