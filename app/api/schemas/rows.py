"""The fields by which a request brings its rows, which each route joins with its own options."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import Field, WithJsonSchema

from app.services.sources import InlineRows, UploadedFile
from labelset.errors import RequestError
from labelset.tables import FileOptions
from labelset.tables.schema import FeatureType
from labelset.validation import Strict

_CELL = {"type": ["number", "boolean", "string", "array", "null"]}
_NAMES = {"type": "array", "items": {"type": "string"}}
_FLAGS = {"type": "array", "items": {"enum": [0, 1, False, True, None]}}
_TYPES = {"type": "object", "additionalProperties": {"enum": list(get_args(FeatureType))}}
_FILE = WithJsonSchema({"type": "string", "format": "binary"})


def _rows_of(*shapes: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "minItems": 1, "items": {"anyOf": list(shapes)}})


class _Dates(Strict):
    date_order: Literal["DMY", "MDY", "YMD"] | None = None
    """How to read dates such as 03/04/05."""


class _Roles(Strict):
    ignore_columns: list[str] | None = None
    """Columns that are neither features nor labels."""
    label_values: dict[str, Literal["on", "off", "unknown"]] | None = None
    """What the cells of label columns mean, such as {"": "off", "-1": "unknown"}."""
    id_column: str | None = None
    """Rows with one id are one item. In a dataset, a later item replaces an earlier one."""
    group_column: str | None = None
    """Rows of one group never fall on both sides of a validation split."""
    time_column: str | None = None
    """Validation is on later rows than training."""
    weight_column: str | None = None
    """A row's weight in training."""


class Rows(_Dates):
    # Typed for the schema alone: the readers check these as whole arrays, and name the cell.
    features: Annotated[
        Any,
        _rows_of(
            {"type": "array", "items": _CELL}, {"type": "object", "additionalProperties": _CELL}
        ),
    ] = None
    """A row is an array, or an object keyed by feature name. null is a missing value."""
    sparse_features: Annotated[
        Any, _rows_of({"type": "object", "additionalProperties": {"type": "number"}})
    ] = None
    """In place of `features`: a row maps feature names to numbers, and absent means 0."""
    feature_names: Annotated[Any, WithJsonSchema(_NAMES)] = None
    """The names of the values in rows that are arrays."""
    feature_types: Annotated[Any, WithJsonSchema(_TYPES)] = None
    """The type of a feature, where its values would mislead."""

    @property
    def row_count(self) -> int:
        rows = self.sparse_features if self.features is None else self.features
        return len(rows) if isinstance(rows, list | np.ndarray) else 0

    def sent(self) -> InlineRows:
        return InlineRows({name: getattr(self, name) for name in self.model_fields_set})


class LabelledRows(_Roles, Rows):
    labels: Annotated[Any, _rows_of(_NAMES, _FLAGS)] = None
    """For each row, a list of names, or a 0/1 vector in which null is unknown."""
    label_names: Annotated[Any, WithJsonSchema(_NAMES)] = None
    """The names of the places in 0/1 vectors."""


class _File(Strict):
    file: Annotated[Path | None, _FILE] = None
    """CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or LIBSVM, told from the content."""
    label_columns: tuple[str, ...] = ()
    """The columns that hold labels: 0/1 columns, or one of tags. `NR-*` is a pattern."""
    keep_columns: tuple[str, ...] = ()
    """Columns to copy beside the predictions; `*` is all of them."""
    feature_types: dict[str, FeatureType] = Field(default_factory=dict)
    """The type of a column, where its content would mislead."""
    labels_xml: Annotated[bytes | None, _FILE] = None
    """A Mulan file that names the label columns."""
    header: bool | None = None
    """False for a file without one. Its columns are then "0", "1", ..."""
    delimiter: str | None = None
    """The character between the cells of a CSV file, or "tab"."""
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    encoding: str | None = None
    """The encoding of a text file, such as "cp1251"."""
    sheet: str | None = None
    """The name of the workbook's sheet to read."""
    tag_separator: str | None = None
    """The text between the tags of one cell."""


class Upload(_Roles, _Dates, _File):
    @property
    def options(self) -> FileOptions:
        given = {field.name: getattr(self, field.name) for field in fields(FileOptions)}
        given["ignore_columns"] = tuple(self.ignore_columns or ())
        return FileOptions(**{name: value for name, value in given.items() if value is not None})

    def sent(self) -> UploadedFile:
        return UploadedFile(required_file(self.file), self.options)


def required_file(file: Path | None) -> Path:
    if file is None:
        raise RequestError("Send exactly one file, in the form field named file.")
    return file
