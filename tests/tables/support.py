"""Reading bytes as an upload, and looking at the result."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import parse_json, read_file, read_rows


def read(content, purpose="train", schema=None, *, labels=(), limits=None, **options):
    options = FileOptions(label_columns=(labels,) if isinstance(labels, str) else labels, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, options, limits or Limits(), purpose, schema)


def read_body(raw, purpose="train", schema=None, limits=None):
    limits = limits or Limits()
    return read_rows(parse_json(raw, limits), limits, purpose, schema)


def refusal(*arguments, error=InvalidDataError, reader=read, **options):
    with pytest.raises(error) as caught:
        reader(*arguments, **options)
    return str(caught.value)


def dense(dataset):
    return dataset.values if isinstance(dataset.values, np.ndarray) else dataset.values.toarray()


def columns(dataset):
    """Each feature's cells as plain values, with None for a missing number, category or vector."""

    def cell(value, categories=None):
        if isinstance(value, str | tuple):
            return value
        if np.isnan(value).all():
            return None
        if isinstance(value, np.ndarray):
            return list(map(cell, value))
        return float(str(value)) if categories is None else categories[int(value)]

    typed = {p: next(iter(vars(column).values())) for p, column in dataset.frame.typed.items()}
    pairs = enumerate(zip(dataset.schema.features, dense(dataset).T, strict=True))
    return {
        feature.name: [cell(value, feature.categories) for value in typed.get(position, values)]
        for position, (feature, values) in pairs
    }


def label_sets(dataset):
    labels = dataset.examples().labels
    return [{dataset.schema.labels[i] for i in np.flatnonzero(row)} for row in labels]


def warned(dataset, *fragments):
    return any(all(part in warning for part in fragments) for warning in dataset.warnings)


def assert_same(actual, expected):
    assert actual.schema == expected.schema
    assert actual.values.dtype == np.float32
    np.testing.assert_array_equal(dense(actual), dense(expected))
    np.testing.assert_array_equal(actual.labels, expected.labels)
