"""What is particular to workbooks, Parquet and JSON Lines, whose cells have types."""

import datetime
import json
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.tables.support import columns, label_sets, read, refusal, warned
from tests.tables.writers import as_json_lines, as_parquet, as_xlsx, workbook

SHEET = [["x", "t"], [1, "a"], [2, "b"]]


@pytest.mark.parametrize("write", [as_json_lines, as_parquet])
def test_lists_are_tags_and_null_is_unknown(write):
    dataset = read(write({"x": [1, 2, 3], "t": [["a|b", "c"], [], None]}), labels="t")
    assert (label_sets(dataset), dataset.rows_left_out) == ([{"a|b", "c"}, set()], 1)


@pytest.mark.parametrize("write", [as_json_lines, as_parquet])
@pytest.mark.parametrize("kind", [int, bool, float])
def test_binary_lists_are_vectors(write, kind):
    vectors = [[*map(kind, row)] for row in ([0, 0, 1], [1, 1, 0])]
    assert label_sets(read(write({"x": [1, 2], "t": vectors}), labels="t")) == [{"2"}, {"0", "1"}]


@pytest.mark.parametrize("write", [as_json_lines, as_parquet])
def test_objects_are_no_features(write):
    content = write({"x": [1, 2], "o": [{"k": 1}, {"k": 2}], "t": ["a", "b"]})
    assert warned(read(content, labels="t"), "Left out", "'o'")


@pytest.mark.parametrize("write", [as_json_lines, as_xlsx])
def test_a_stray_word_among_typed_numbers_is_named(write):
    content = write({"x": [1, 2.5, "oops"], "t": ["a", "b", "a"]})
    assert "Row 3, column 'x': 'oops'" in refusal(content, labels="t")


@pytest.mark.parametrize("write", [as_json_lines, as_xlsx])
def test_a_decimal_comma_in_text_does_not_change_typed_numbers(write):
    table = {"x": [2.125, "1,5"], "y": ["4.087", "3"], "t": ["a", "b"]}
    assert columns(read(write(table), labels="t")) == {"x": [2.125, 1.5], "y": [4087, 3]}


@pytest.mark.parametrize("write", [as_parquet, as_xlsx])
def test_booleans_and_dates_read_as_in_csv(write):
    table = {"ok": [True, False], "day": [datetime.date(2024, 3, 1), None], "t": ["a", "b"]}
    assert columns(read(write(table), labels="t")) == {"ok": [1, 0], "day": [1_709_251_200, None]}


def test_rarer_parquet_types():
    table = {
        "price": [Decimal("1.10"), None],
        "hue": pa.array(["red", "blue"]).dictionary_encode(),
        "blob": [b"\xff", b"\xfe"],
        "nothing": pa.nulls(2),
        "t": [["a"], ["b"]],
    }
    assert columns(read(as_parquet(table, row_group_size=1), labels="t")) == {
        "price": [1.1, None],
        "hue": ["red", "blue"],
        "blob": ["ff", "fe"],
        "nothing": [None, None],
    }


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_encodings(encoding):
    options = {"use_dictionary": False, "column_encoding": {"t": encoding}}
    content = as_parquet({"x": [1, 2], "t": ["a", "b"]}, **options)
    assert label_sets(read(content, labels="t")) == [{"a"}, {"b"}]


def test_an_absent_key_is_missing_with_a_warning():
    dataset = read('{"x": 1, "t": ["a"]}\n\n{"t": ["b"], "y": 2}\n', labels="t")
    assert columns(dataset) == {"x": [1, None], "y": [None, 2]}
    assert warned(dataset, "'x', 'y'")


def test_nan_in_a_file_is_missing():
    objects = [{"x": float("nan"), "s": 'a "NaN" b', "t": ["a"]}, {"x": 1, "s": "c", "t": ["b"]}]
    for content in (json.dumps(objects), "\n".join(map(json.dumps, objects))):
        assert columns(read(content, labels="t")) == {"x": [None, 1], "s": ['a "NaN" b', "c"]}


def test_one_array_of_objects():
    content = json.dumps([{"x": 1, "t": ["a"]}, {"x": 2, "t": []}], indent=2)
    assert label_sets(read(content, labels="t")) == [{"a"}, set()]


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ('{"x": Infinity}', "'x', on line 2"),
        ('{"x": 1', "Line 2"),
        ("[1]", "Line 2"),
        ("{x}", "line 2"),
    ],
)
def test_a_faulty_json_line_is_named(line, fragment):
    assert fragment in refusal('{"x": 1, "t": ["a"]}\n' + line, labels="t")


def test_titles_blank_rows_and_margins_of_a_sheet():
    rows = [["Report"], [], *([None, *row] for row in SHEET), [" "], [None, 3, "a"]]
    assert columns(read(workbook(data=rows), labels="t")) == {"x": [1, 2, 3]}


def test_the_sheet_with_the_named_columns_is_chosen():
    dataset = read(workbook(notes=[["About", "this"]], empty=[], data=SHEET), labels="t")
    assert warned(dataset, "sheet 'data'")


def test_rival_sheets_need_a_choice():
    content = workbook(train=SHEET, test=SHEET[:2])
    assert "'train', 'test'. Set `sheet`" in refusal(content, labels="t")
    assert len(read(content, labels="t", sheet="test")) == 1
    assert "no sheet 'other'" in refusal(content, labels="t", sheet="other")


@pytest.mark.parametrize("cell", ["#DIV/0!", "=1+1"])
def test_a_cell_without_a_result_is_reported(cell):
    dataset = read(workbook(data=[*SHEET, [cell, "a"]]), labels="t")
    assert columns(dataset) == {"x": [1, 2, None]}
    assert warned(dataset, "1 cell", "'A4'")


def test_the_index_that_pandas_writes_is_left_out():
    content = as_parquet({"x": [1, 2], "t": ["a", "b"], "__index_level_0__": [0, 0]})
    assert list(columns(read(content, labels="t"))) == ["x"]
