"""Where the rows of a request come from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from labelset.limits import Limits
from labelset.tables import FileOptions, Purpose, read_file, read_rows
from labelset.tables.body import body_options
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema


@dataclass(frozen=True)
class InlineRows:
    fields: Mapping[str, Any]
    """Parsed JSON: the rows, their labels and the options for reading them."""

    @property
    def options(self) -> FileOptions:
        return body_options(self.fields)

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        return read_rows(self.fields, limits, purpose, schema)

    def digest(self) -> str:
        return hashlib.sha256(orjson.dumps(self.fields, option=orjson.OPT_SORT_KEYS)).hexdigest()


@dataclass(frozen=True)
class UploadedFile:
    path: Path
    options: FileOptions

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        return read_file(self.path, self.options, limits, purpose, schema)

    def digest(self) -> str:
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr(self.options).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class StoredDataset:
    reference: str
    options: FileOptions


SentRows = InlineRows | UploadedFile
Source = SentRows | StoredDataset
