"""What holds for a table whichever format it comes in."""

import subprocess
import sys

import pytest

from tests.tables.support import assert_same, columns, label_sets, read, refusal, warned
from tests.tables.writers import as_csv

TABLE = {
    "size": [1.5, None, -3.0, 0.0],
    "hue": ["red", "blue", None, "red"],
    "sea": [1, 0, 1, 0],
    "sun": [1, 1, 0, 0],
}
LABELS = ("sea", "sun")


@pytest.fixture(scope="module")
def schema():
    return read(as_csv(TABLE), labels=LABELS).schema


def test_a_table_is_read_as_written(write):
    dataset = read(write(TABLE), labels=LABELS[::-1])
    assert columns(dataset) == {"size": TABLE["size"], "hue": TABLE["hue"]}
    assert dataset.schema.labels == LABELS
    assert label_sets(dataset) == [{"sea", "sun"}, {"sun"}, {"sea"}, set()]
    assert dataset.warnings == ()


def test_batches_change_nothing(write, request):
    table = {
        "code": ["007", "12", "12", "007", "b", "c", "b", "c", "b", "c"],
        "late": [None] * 6 + ["x", "y", "x", "y"],
        "size": [0.5 * n for n in range(10)],
        "tags": ["b|a", "c"] * 5,
    }
    whole = read(write(table), labels="tags")
    request.getfixturevalue("small_batches")
    assert_same(read(write(table), labels="tags"), whole)
    assert columns(whole)["code"] == table["code"]


def test_constant_and_duplicate_columns_are_named(write):
    table = TABLE | {"flat": [7] * 4, "copy": TABLE["size"], "on": [1] * 4, "off": [0] * 4}
    dataset = read(write(table | {"ocean": TABLE["sea"]}), labels=(*LABELS, "on", "off", "ocean"))
    assert dataset.warnings == (
        "Labels that are always on: 'on'.",
        "Labels that are never on: 'off'.",
        "Duplicate labels: 'ocean' repeats 'sea'.",
        "Constant features: 'flat'.",
        "Duplicate features: 'copy' repeats 'size'.",
    )


def test_one_label_only(write):
    dataset = read(write(TABLE), labels="sea", ignore_columns=("sun",))
    assert label_sets(dataset) == [{"sea"}, set(), {"sea"}, set()]
    assert [column.column for column in dataset.columns_left_out] == ["sun"]


def test_more_labels_than_rows(write):
    assert read(write({"x": [1, 2], "t": ["a|b|c", "d"]}), labels="t").labels.shape == (2, 4)


@pytest.mark.parametrize("labels", [LABELS, "sun"])
def test_a_label_of_two_is_refused(write, labels):
    message = refusal(write(TABLE | {"sun": [0, 1, 2, 0]}), labels=labels)
    assert message.startswith("Row 3, column 'sun': '2' is not a label value")


def test_a_row_without_a_known_label_is_left_out(write):
    table = TABLE | {"sea": [1, None, 1, 0], "sun": [1, None, 0, 0], "hue": ["a", "b", "c", "a"]}
    dataset = read(write(table), labels=LABELS)
    assert columns(dataset) == {"size": [1.5, -3, 0], "hue": ["a", "c", "a"]}
    assert dataset.schema.features[1].categories == ("a", "c")
    assert (dataset.rows_left_out, dataset.source_rows.tolist()) == (1, [0, 2, 3])
    assert warned(dataset, "Left out 1 row", "row 2")


def test_without_known_labels_rows_predict_but_do_not_train(write, schema):
    content = write(TABLE | {"sea": [None] * 4, "sun": [None] * 4})
    assert "No row has all of its labels known" in refusal(content, labels=LABELS)
    assert len(read(content, "predict", schema)) == 4


def test_an_identifier_is_left_out_and_copied_on_request(write):
    table = {"ref": [f"r{n}" for n in range(12)], "x": [*range(12)], "t": ["a", "b"] * 6}
    trained = read(write(table), labels="t")
    assert list(columns(trained)) == ["x"]
    assert warned(trained, "identifier", "'ref'")
    table["number"] = [123456789012 + n for n in range(12)]
    predicted = read(write(table), "predict", trained.schema, keep_columns=("number", "ref"))
    assert predicted.identifiers == {"number": [*map(str, table["number"])], "ref": table["ref"]}


def test_columns_to_predict_are_matched_by_name(write, schema):
    table = {"sea": [7, 8], "hue": ["red", "green"], "note": ["a", "b"], "size": [2, 4]}
    dataset = read(write(table), "predict", schema)
    assert (dataset.schema, dataset.labels) == (schema, None)
    assert columns(dataset) == {"size": [2, 4], "hue": ["red", None]}
    assert warned(dataset, "'hue'", "not met in training", "'green'")


def test_a_missing_feature_is_named(write, schema):
    message = refusal(write({"hue": ["red"], "sizes": [1]}), "predict", schema)
    assert "lacks 1 feature of the model: 'size'" in message
    assert "Did you mean 'sizes'?" in message


def test_evaluation_finds_the_label_columns_of_the_model(write, schema):
    reversed_table = dict(reversed(TABLE.items()))
    assert_same(read(write(reversed_table), "evaluate", schema), read(as_csv(TABLE), labels=LABELS))


def test_evaluation_finds_tags_and_appends_new_labels(write, schema):
    table = {"note": ["p", "q"], "size": [1, 2], "hue": ["red"] * 2, "t": ["fog|sun", "sun"]}
    dataset = read(write(table), "evaluate", schema)
    assert dataset.schema.labels == ("sea", "sun", "fog")
    assert label_sets(dataset) == [{"fog", "sun"}, {"sun"}]
    assert warned(dataset, "never met", "'fog'")


def test_evaluation_needs_every_label_column(write, schema):
    table = {name: cells for name, cells in TABLE.items() if name != "sun"}
    assert "labels of the model: 'sun'" in refusal(write(table), "evaluate", schema)
    del table["sea"]
    assert "label_columns" in refusal(write(table), "evaluate", schema)


def test_numbers_can_be_declared_categories(write):
    table = {"zone": [3, 10, 3], "t": ["a", "b", "a"]}
    dataset = read(write(table), labels="t", feature_types={"zone": "categorical"})
    assert columns(dataset) == {"zone": ["3", "10", "3"]}


def test_a_number_past_float32_is_refused(write):
    message = refusal(write(TABLE | {"size": [1.0, 2.0, 1e39, 4.0]}), labels=LABELS)
    assert message.startswith("Row 3, column 'size'")


@pytest.mark.parametrize("option", ["ignore_columns", "keep_columns"])
def test_an_option_that_names_no_column_is_refused(write, option):
    assert f"`{option}` names 'hues'" in refusal(write(TABLE), labels=LABELS, **{option: ("hues",)})


def test_labels_must_be_named(write):
    assert "label_columns" in refusal(write(TABLE))


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        (b"x,tags\n10\0,a\n2,b\n", "NUL byte"),
        (b"x,tags\n100\0,a\n2,b\n", "NUL byte"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "xlsx"),
        (b"\x1f\x8b\x08\0", "cut short"),
        (b"PAR1\x15\x04", "cut short"),
        (b"PK\x03\x04", "cut short"),
    ],
)
def test_other_files_are_explained(content, fragment):
    assert fragment in refusal(content, labels="t")


def test_a_prediction_from_json_does_not_load_pyarrow(pytestconfig):
    script = """
import sys
from labelset.tables import read_rows
from labelset.tables.schema import Feature, Reading, Schema
from labelset.limits import Limits

cells = {"text": "hi", "date": "May 3, 2020", "list": "a;b", "vector": [1, 2], "duration": "1:00"}
typed = [Feature(kind, reading=Reading(kind, size=2)) for kind in cells]
schema = Schema((Feature("x"), Feature("hue", ("red",)), *typed), ("a",))
dataset = read_rows({"features": [[1, "red", *cells.values()]]}, Limits(), "predict", schema)
sys.exit(len(dataset.frame.typed) != 5 or "pyarrow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)
