"""Where rows come from, and the fields by which a request or a call brings them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
import orjson
from pydantic import Field, WithJsonSchema, create_model

from labelset.errors import RequestError
from labelset.fields import Data
from labelset.files import is_path, open_file, readable
from labelset.limits import Limits
from labelset.options import FileOptions, reading_options
from labelset.rows import COLUMN_FIELDS, sort_arguments, to_arrow, to_json_lines
from labelset.tables import Purpose, read_batches, read_file, read_rows, read_table
from labelset.tables.body import body_options
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema
from labelset.validation import Strict, validate

Options = TypeVar("Options", bound=Strict)

_FIRST_OPTIONS = 17  # the fields of FileOptions up to weight_column


@dataclass(frozen=True)
class InlineRows:
    fields: Mapping[str, Any]
    """Parsed JSON: the rows, their labels and the options for reading them."""

    @property
    def options(self) -> FileOptions:
        return body_options(self.fields)

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        return read_rows(self.fields, limits, purpose, schema)

    def read_batches(self, limits: Limits, schema: Schema) -> Iterator[ParsedRows]:
        yield self.read(limits, "predict", schema)

    def digest(self) -> str:
        return hashlib.sha256(orjson.dumps(self.fields, option=orjson.OPT_SORT_KEYS)).hexdigest()


@dataclass(frozen=True)
class UploadedFile:
    path: Path
    options: FileOptions

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        return read_file(self.path, self.options, limits, purpose, schema)

    def read_batches(self, limits: Limits, schema: Schema) -> Iterator[ParsedRows]:
        return read_batches(self.path, self.options, limits, schema)

    def digest(self) -> str:
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        # Datasets store this, so an option from a later release counts only where it is given.
        options = [(field.name, getattr(self.options, field.name)) for field in fields(FileOptions)]
        later = [(n, v) for n, v in options[_FIRST_OPTIONS:] if v != getattr(FileOptions(), n)]
        given = ", ".join(f"{name}={value!r}" for name, value in options[:_FIRST_OPTIONS] + later)
        digest.update(f"FileOptions({given})".encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class ArrowRows:
    table: Any
    options: FileOptions

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        return read_table(self.table, self.options, limits, purpose, schema)

    def read_batches(self, limits: Limits, schema: Schema) -> Iterator[ParsedRows]:
        yield self.read(limits, "predict", schema)


SentRows = InlineRows | UploadedFile


# The fields

_CELL = {"type": ["number", "boolean", "string", "array", "null"]}
_NAMES = {"type": "array", "items": {"type": "string"}}
_FLAGS = {"type": "array", "items": {"enum": [0, 1, False, True, None]}}

if TYPE_CHECKING:
    _ForAnyRows = Strict
    _ForLabelledRows = Strict
    _ForFiles = Strict
else:
    _ForAnyRows, _ForLabelledRows = reading_options("any"), reading_options("any", "labelled")
    _ForFiles = reading_options("any", "labelled", "file")


def _rows_of(*shapes: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"type": "array", "minItems": 1, "items": {"anyOf": list(shapes)}})


class FeaturesBody(_ForAnyRows):
    # Typed for the schema alone: the readers check these as whole arrays, and name the cell.
    features: Annotated[
        Any,
        _rows_of(
            {"type": "array", "items": _CELL}, {"type": "object", "additionalProperties": _CELL}
        ),
    ] = Field(
        default=None,
        description="A row is an array, or an object keyed by feature name. null is a "
        "missing value.",
    )
    sparse_features: Annotated[
        Any, _rows_of({"type": "object", "additionalProperties": {"type": "number"}})
    ] = Field(
        default=None,
        description="In place of `features`: a row maps feature names to numbers, and "
        "absent means 0.",
    )
    feature_names: Annotated[Any, WithJsonSchema(_NAMES)] = Field(
        default=None, description="The names of the values in rows that are arrays."
    )

    @property
    def row_count(self) -> int:
        rows = self.sparse_features if self.features is None else self.features
        return len(rows) if isinstance(rows, list | np.ndarray) else 0

    def sent(self) -> InlineRows:
        return InlineRows({name: getattr(self, name) for name in self.model_fields_set})


class RowsBody(FeaturesBody, _ForLabelledRows):
    labels: Annotated[Any, _rows_of(_NAMES, _FLAGS)] = Field(
        default=None,
        description="For each row, a list of names, or a 0/1 vector in which null is unknown.",
    )
    label_names: Annotated[Any, WithJsonSchema(_NAMES)] = Field(
        default=None, description="The names of the places in 0/1 vectors."
    )


class RowsForm(_ForFiles):
    file: Annotated[Path | None, WithJsonSchema({"type": "string", "format": "binary"})] = Field(
        default=None,
        description="CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or LIBSVM, told from the content.",
    )

    def sent(self) -> UploadedFile:
        return UploadedFile(required_file(self.file), FileOptions.of(self))


def required_file(file: Path | None) -> Path:
    if file is None:
        raise RequestError("Send exactly one file, in the form field named file.")
    return file


# The library's calls


@contextmanager
def open_rows(
    data: Data, fields: Mapping[str, Any], kind: type[Options], *, labelled: bool
) -> Iterator[tuple[SentRows | ArrowRows, Options]]:
    """A call's rows and its other options, checked as the same request from the client would be."""
    table, given, names = sort_arguments(data, fields, labelled=labelled)
    if table is None:
        request = validate(_joined(RowsBody if labelled else FeaturesBody, kind), given)
        yield request.sent(), request
        return
    given |= {name: [given[name]] for name in COLUMN_FIELDS if isinstance(given.get(name), str)}
    if "labels_xml" in given:
        with open_file(given["labels_xml"]) as xml:
            given["labels_xml"] = xml.read()
    request = validate(_joined(_ForFiles, kind), given)
    options = FileOptions.of(request)
    if is_path(table):
        yield UploadedFile(readable(table), options), request
    elif (arrow := to_arrow(table)) is not None:
        yield ArrowRows(arrow, options), request
    else:
        with TemporaryDirectory(prefix="labelset-") as folder:
            path = Path(folder, "rows")
            path.write_bytes(to_json_lines(table, names))
            yield UploadedFile(path, options), request


@cache
def _joined(rows: type[Strict], options: type[Strict]) -> Any:
    return rows if options is Strict else create_model("Call", __base__=(rows, options))
