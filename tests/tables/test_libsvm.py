import io

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from sklearn.datasets import dump_svmlight_file

from tests.tables.support import assert_same, columns, dense, label_sets, read, refusal, warned

ROWS = "10,2 3:0.5 20:1\n 3:2 # no labels\n2\n"


def test_features_and_labels_are_named_as_written():
    dataset = read("# a comment\n" + ROWS + "\n   \n")
    assert isinstance(dataset.values, csr_array)
    assert columns(dataset) == {"3": [0.5, 2, 0], "20": [1, 0, 0]}
    assert dataset.schema.labels == ("2", "10")
    assert label_sets(dataset) == [{"2", "10"}, set(), {"2"}]


def test_other_indices_shift_nothing_in_prediction():
    dataset = read("0:9 20:4\n", "predict", read(ROWS).schema)
    assert columns(dataset) == {"3": [0], "20": [4]}
    assert warned(dataset, "ignored", "'0'")


def test_a_model_with_named_features_is_refused():
    assert "'size'" in refusal(ROWS, "predict", read("size,t\n1,a\n", labels="t").schema)


def test_counts_declare_every_feature_and_label():
    dataset = read("3 3 2\n1 1:5\n\n1 2:1\n\n")
    assert dataset.format == "xmc"
    assert columns(dataset) == {"0": [0, 0, 0], "1": [5, 0, 0], "2": [0, 0, 1]}
    assert dataset.labels.tolist() == [[False, True], [False, False], [False, True]]


def test_counts_may_number_from_one():
    assert list(columns(read("1 2 1\n0 2:5\n"))) == ["1", "2"]


@pytest.mark.parametrize("seed", range(5))
def test_files_written_by_scikit_learn(seed):
    random = np.random.default_rng(seed)
    values = random_array((60, 5), density=0.25, rng=random, dtype=np.float32).toarray()
    labels = random.random((60, 3)) < 0.25
    buffer = io.BytesIO()
    dump_svmlight_file(values, labels.astype(int), buffer, multilabel=True)
    dataset = read(buffer.getvalue())
    np.testing.assert_array_equal(dense(dataset), values)
    np.testing.assert_array_equal(dataset.labels, labels)
    assert_same(read(b"60 5 3\n" + buffer.getvalue()), dataset)


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("0 1:1\n0 1:x\n", "Line 2: 'x'"),
        ("0 1:1e99\n", "'1e99' is not a finite number"),
        ("0 1:1 1:2\n", "twice"),
        ("0 1:1 2\n", "'2' is out of place"),
        ("-1 1:1\n", "'-1' is out of place"),
        ("0 qid:3 1:1\n", "'qid:3'"),
        ("1:1\n2:1\n", "No row has"),
        ("2 2 1\n0 1:1\n", "declares 2 rows, but 1 follow"),
        ("1 2 1\n0 1:1\n0 1:1\n", "Line 3"),
        ("1 2 1\n0 5:1\n", "has feature 5"),
        ("1 2 1\n4 1:1\n", "has label 4"),
    ],
)
def test_a_fault_is_named(content, fragment):
    assert fragment in refusal(content)
