"""Rows as users bring them, read into one `Dataset`."""

from pathlib import Path

from app.data.context import Context, FileOptions, Purpose
from app.data.dataset import Dataset, Schema
from app.data.formats.json_rows import read_rows
from app.data.formats.json_text import parse_json
from app.limits import Limits

__all__ = ["FileOptions", "Purpose", "parse_json", "read_file", "read_rows"]


def read_file(
    path: Path,
    options: FileOptions,
    limits: Limits,
    purpose: Purpose,
    schema: Schema | None = None,
) -> Dataset:
    """Read a file of any supported format. Except in training, `schema` is the model's."""
    # Imported late, so that a process that serves only JSON never loads pyarrow.
    from app.data.formats.detection import read_any

    return read_any(path, Context(options, limits, purpose, schema))
