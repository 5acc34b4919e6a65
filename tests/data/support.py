"""Reading bytes as an upload, and looking at the result."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from app.data import FileOptions, parse_json, read_file, read_rows
from app.errors import InvalidDataError
from app.limits import Limits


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
    """Each feature's cells as numbers or category names, with None where they are missing."""

    def cell(value, categories):
        if np.isnan(value):
            return None
        return float(str(value)) if categories is None else categories[int(value)]

    return {
        feature.name: [cell(value, feature.categories) for value in values]
        for feature, values in zip(dataset.schema.features, dense(dataset).T, strict=True)
    }


def label_sets(dataset):
    return [{dataset.schema.labels[i] for i in np.flatnonzero(row)} for row in dataset.labels]


def warned(dataset, *fragments):
    return any(all(part in warning for part in fragments) for warning in dataset.warnings)


def assert_same(actual, expected):
    assert actual.schema == expected.schema
    assert actual.values.dtype == np.float32
    np.testing.assert_array_equal(dense(actual), dense(expected))
    np.testing.assert_array_equal(actual.labels, expected.labels)
