"""Labelled rows for the benchmarks that call the core directly."""

from pathlib import Path

import numpy as np

from benchmarks.data import DataFolder
from core.examples import Examples
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import read_file
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema


def read_table(data: Path, name: str, schema: Schema | None = None) -> ParsedRows:
    """The training file; with its schema, the test file."""
    side, purpose = ("train", "train") if schema is None else ("test", "evaluate")
    path, options = data / "tables" / f"{name}-{side}.csv.gz", FileOptions(label_columns=("tags",))
    return read_file(path, options, Limits(), purpose, schema)


def load(data: Path, name: str) -> Examples:
    """A set of raw/, or the training file of a table."""
    if name in DataFolder(data).names("raw"):
        return DataFolder(data).load("raw", name).examples
    return read_table(data, name).examples()


def shuffled(examples: Examples, seed: int, most_rows: int | None = None) -> Examples:
    return examples.take(np.random.default_rng(seed).permutation(len(examples))[:most_rows])
