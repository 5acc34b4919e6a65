"""A call's rows and fields as the body of a request: JSON, or a form with a file."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, BinaryIO

from labelset import frames
from labelset.errors import RequestError
from labelset.fields import Data
from labelset.files import is_path, open_file
from labelset.replies import Document, reference

_COLUMN_FIELDS = ("label_columns", "ignore_columns", "keep_columns")
_REPEATED_FIELDS = (*_COLUMN_FIELDS, "algorithms")


@contextmanager
def request_body(data: Data, fields: Mapping[str, Any], *, labelled: bool) -> Iterator[Document]:
    """Arguments for httpx. `labelled` says that the route needs each row's labels."""
    given = {name: value for name, value in fields.items() if value is not None}
    given |= {name: reference(given[name]) for name in ("model", "baseline") if name in given}
    if "features" in given and data is not None:
        raise RequestError("Give the rows once: as the first argument, or as features.")
    data = given.pop("features", data)
    with ExitStack() as stack:
        # A table that holds its own labels, or other columns than features, goes as a file.
        holds_more = any(name in given for name in _COLUMN_FIELDS)
        is_table = "labels" not in given and (labelled or frames.is_frame(data))
        if is_path(data):
            yield _form(stack.enter_context(open_file(data)), given)
        elif data is not None and (holds_more or is_table):
            yield _form(_table_file(data, given.pop("feature_names", None)), given)
        else:
            yield {"json": _json_body(data, given)}


def records(data: Data, names: Iterable[str] | None = None) -> list[Document]:
    """Rows in memory, each as a mapping from column to value."""
    if frames.is_frame(data):
        names, data = frames.column_names(data), frames.frame_rows(data)
    found = []
    for number, row in enumerate(data, start=1):
        if not isinstance(row, Mapping):
            keys = list(names or map(str, range(len(row))))
            if isinstance(row, str) or len(keys) != len(row):
                raise RequestError(f"Row {number} must be a dict, or have a value for each column.")
            row = dict(zip(keys, row, strict=True))
        found.append(dict(row))
    return found


def _table_file(data: Data, names: Iterable[str] | None) -> bytes:
    if frames.is_frame(data) and (parquet := frames.to_parquet(data)):
        return parquet
    return "".join(f"{json.dumps(_plain(row))}\n" for row in records(data, names)).encode()


def _json_body(data: Data, fields: Document) -> Any:
    body = fields if data is None else fields | {"features": data}
    for rows, names in (("features", "feature_names"), ("labels", "label_names")):
        if frames.is_frame(table := body.get(rows)):
            body = {names: frames.column_names(table), **body, rows: frames.frame_rows(table)}
    return _plain(body)


def _form(file: BinaryIO | bytes, fields: Document) -> Document:
    if "labels" in fields:
        raise RequestError(
            "labels holds the labels of rows in memory. To say which columns of a table hold "
            "them, use label_columns."
        )
    files = {"file": ("data", file)}
    if "labels_xml" in fields:
        with open_file(fields.pop("labels_xml")) as xml:
            files["labels_xml"] = ("labels.xml", xml.read())
    texts = {
        name: list(map(_text, value))
        if name in _REPEATED_FIELDS and isinstance(value, list)
        else _text(value)
        for name, value in _plain(fields).items()
    }
    return {"data": texts, "files": files}


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _plain(value: Any) -> Any:
    """The same value in JSON's types, with None for NaN."""
    match value:
        case float() if math.isinf(value):
            raise RequestError("A value is infinite. Send None for a missing one.")
        case float():
            return None if math.isnan(value) else value
        case None | str() | int():
            return value
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case _ if type(value).__name__ in ("NAType", "NaTType"):
            return None
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return _plain(float(value))
        case _ if type(value).__name__ == "datetime64":  # as nanoseconds it would become an int
            return _plain(value.astype("datetime64[us]").item())
        case _ if hasattr(value, "tolist"):  # numpy's arrays and scalars, and pandas' series
            return _plain(value.tolist())
        case Iterable() if not isinstance(value, bytes) and not hasattr(value, "tocsr"):
            return [_plain(item) for item in value]
    raise RequestError(f"A value of type {type(value).__name__} cannot be sent.")
