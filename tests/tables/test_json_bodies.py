import json

import numpy as np
import pytest
from scipy.sparse import csr_array

from labelset.errors import LimitExceededError
from labelset.limits import Limits
from labelset.tables import read_rows
from tests.tables.support import columns, label_sets, read_body, refusal, warned

BODY = {
    "features": [[0.5, True, "red"], [None, False, "blue"]],
    "feature_names": ["size", "ok", "hue"],
    "labels": [["sea", "sun"], []],
}


def send(body, *arguments):
    return read_body(json.dumps(body).encode(), *arguments)


def test_arrays_with_names():
    dataset = send(BODY)
    assert columns(dataset) == {"size": [0.5, None], "ok": [1, 0], "hue": ["red", "blue"]}
    assert label_sets(dataset) == [{"sea", "sun"}, set()]


def test_positions_name_what_has_no_name():
    dataset = send({"features": [[1, 2], [3, 4], [5, 6]], "labels": [[0, 1], [1, 0], None]})
    assert columns(dataset) == {"0": [1, 3], "1": [2, 4]}
    assert (label_sets(dataset), dataset.rows_left_out) == ([{"1"}, {"0"}], 1)


def test_sparse_rows_stay_sparse():
    dataset = send({"sparse_features": [{"a": 2}, {"b": 1}], "labels": [["x"], ["y"]]})
    assert isinstance(dataset.values, csr_array)
    predicted = send({"sparse_features": [{"b": 3, "new": 1}]}, "predict", dataset.schema)
    assert columns(predicted) == {"a": [0], "b": [3]}
    assert warned(predicted, "'new'")


def test_objects_are_matched_by_name():
    row = {"hue": "green", "extra": 1, "ok": True, "size": 2}
    dataset = send({"features": [row], "labels": [["fog"]]}, "evaluate", send(BODY).schema)
    assert columns(dataset) == {"size": [2], "ok": [1], "hue": [None]}
    assert dataset.schema.labels == ("sea", "sun", "fog")
    assert warned(dataset, "'green'")
    assert warned(dataset, "'fog'")


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"labels": ["sea", "sun"]}, "Row 1 of labels is 'sea'"),
        ({"labels": [[0, 2], [1, 0]]}, "Integers are never indices"),
        ({"labels": [["sea"]]}, "labels for 1"),
        ({"features": [[1, 2, 3], [1, 2]]}, "Row 2 of features has 2 values"),
        ({"features": [[1, 2, 3], {"size": 1, "ok": 1}]}, "lacks 'hue'"),
        ({"features": [[1, 2, 3], ["oops", 2, 3]]}, "Row 2, column 'size': 'oops'"),
        ({"features": [[1, 2, 3], [1e39, 2, 3]]}, "Row 2, column 'size'"),
        ({"sparse_features": [{}, {}]}, "not both"),
        ({"feature_types": {"hues": "numeric"}}, "Did you mean 'hue'?"),
    ],
)
def test_a_fault_is_named(change, fragment):
    assert fragment in refusal(BODY | change, reader=send)


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_placed(number):
    message = refusal(f'{{"features": [[1, 2], [3, {number}]]}}'.encode(), reader=read_body)
    assert f"row 2, column 2, on line 1: {number} is not a finite number" in message


@pytest.mark.parametrize("key", ["features", "params"])
def test_deep_nesting_is_refused(key):
    raw = f'{{"labels": [["a"]], "{key}": {"[" * 40}{"]" * 40}}}'.encode()
    assert "MAX_NESTING" in refusal(raw, reader=read_body, error=LimitExceededError)


def test_a_row_to_predict_may_have_gaps_of_every_kind():
    dataset = send(
        {"features": [[None, "yes", None], [None, 0, "new"]]}, "predict", send(BODY).schema
    )
    assert columns(dataset) == {"size": [None, None], "ok": [1, 0], "hue": [None, None]}


def test_rows_to_predict_may_be_a_matrix():
    def predict(matrix, **fields):
        return read_rows({"features": np.array(matrix)} | fields, Limits(), "predict", schema)

    schema = send({"features": [[1, 2], [3, 4]], "labels": [["a"], ["b"]]}).schema
    assert columns(predict([[1, np.nan]])) == {"0": [1], "1": [None]}
    assert columns(predict([[1, 2, 3]], feature_names=["z", "1", "0"])) == {"0": [3], "1": [2]}
    assert "has 1 value instead of 2" in refusal([[1]], reader=predict)
    assert "Row 2, column '1'" in refusal([[1, 2], [3, 1e39]], reader=predict)


def test_a_body_must_be_an_object():
    assert "Send an object" in refusal([[1, 2]], reader=send)
