"""Where the rows of a request come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.data import FileOptions, Purpose, read_file, read_rows
from app.data.dataset import Dataset, Schema
from app.limits import Limits


@dataclass(frozen=True)
class InlineRows:
    fields: Mapping[str, Any]
    """Parsed JSON: the rows, their labels and the options for reading them."""

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> Dataset:
        return read_rows(self.fields, limits, purpose, schema)


@dataclass(frozen=True)
class UploadedFile:
    path: Path
    options: FileOptions

    def read(self, limits: Limits, purpose: Purpose, schema: Schema | None = None) -> Dataset:
        return read_file(self.path, self.options, limits, purpose, schema)


Source = InlineRows | UploadedFile
