"""The fields by which a request brings its rows, which each route joins with its own options."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from app.data import FileOptions, Purpose, read_file, read_rows
from app.data.dataset import Dataset, Schema
from app.limits import Limits
from app.validation import Strict

_CELL = {"type": ["number", "boolean", "string", "null"]}
_NAMES = {"type": "array", "items": {"type": "string"}}
_FLAGS = {"type": "array", "items": {"enum": [0, 1, False, True, None]}}
_TYPES = {"type": "object", "additionalProperties": {"enum": ["numeric", "categorical"]}}
_FILE = WithJsonSchema({"type": "string", "format": "binary"})


def _rows_of(*shapes: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "minItems": 1, "items": {"anyOf": list(shapes)}})


class Rows(Strict):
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
    """For categories that are coded as numbers."""

    @property
    def row_count(self) -> int:
        rows = self.features or self.sparse_features
        return len(rows) if isinstance(rows, list) else 0

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> Dataset:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return read_rows(given, limits, purpose, schema)


class LabelledRows(Rows):
    labels: Annotated[Any, _rows_of(_NAMES, _FLAGS)] = None
    """For each row, a list of names or a 0/1 vector. Integers are never indices."""
    label_names: Annotated[Any, WithJsonSchema(_NAMES)] = None
    """The names of the places in 0/1 vectors."""


class Upload(Strict):
    file: Annotated[Path, _FILE]
    """CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or LIBSVM, told from the content."""
    label_columns: tuple[str, ...] = ()
    """The columns that hold labels: any number of 0/1 columns, or one column of tags."""
    ignore_columns: tuple[str, ...] = ()
    """Columns that are neither features nor labels."""
    keep_columns: tuple[str, ...] = ()
    """Columns to copy beside the predictions."""
    feature_types: dict[str, Literal["numeric", "categorical"]] = Field(default_factory=dict)
    """The type of a column, where its content would mislead."""
    labels_xml: Annotated[bytes | None, _FILE] = None
    """A Mulan file that names the label columns."""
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

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> Dataset:
        options = {
            f.name: getattr(self, f.name) for f in fields(FileOptions) if hasattr(self, f.name)
        }
        return read_file(self.file, FileOptions(**options), limits, purpose, schema)
