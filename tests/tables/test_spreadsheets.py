"""Files that a spreadsheet or a careless writer has changed: no row vanishes, no value collides."""

import csv
import json
import random

import pytest

from tests.tables.support import columns, label_sets, read, refusal, warned
from tests.tables.writers import as_csv, as_json_lines, as_parquet, as_xlsx, workbook

TEXT = {"feature_types": {"text": "text"}}
MAY_20_2025 = 1_747_699_200


@pytest.fixture(params=["whole", "in blocks"])
def any_blocks(request):
    if request.param == "in blocks":
        request.getfixturevalue("small_batches")


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize("last", ['a screen of 15"', "no other quote", '"also open'])
def test_stray_quotes_in_a_tsv_are_text(text_first, last):
    texts = ["one", '"it broke', "three", last, "five"]
    rows = [("text", "tags"), *zip(texts, "ababa", strict=True)]
    content = "".join("\t".join(row if text_first else row[::-1]) + "\n" for row in rows)
    found = read(content, labels="tags", **TEXT)
    assert columns(found) == {"text": texts}
    assert warned(found, "quote", "line 3")


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("order", [("text", "tags"), ("tags", "text")])
def test_cells_of_several_lines_stay_whole_and_unremarked(delimiter, order):
    table = {"text": ["Hi,\nthanks, Sam", "two\n\nlines", 'a "quote"'], "tags": list("aba")}
    content = as_csv({name: table[name] for name in order}, delimiter=delimiter)
    found = read(content, labels="tags", **TEXT)
    assert (columns(found), found.warnings) == ({"text": table["text"]}, ())


def test_a_quote_that_swallows_rows_of_a_csv_is_counted():
    content = 'text,tags\none,a\n"it broke,b\nthree,a\na screen of 15",b\n'
    assert warned(read(content, labels="tags"), "line 3", "3 lines")
    assert len(read(content.replace('"it broke', '"""it broke"'), labels="tags")) == 4


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(("kind", "cell", "empty"), [("text", "hi", ""), ("numeric", 7, None)])
def test_an_empty_cell_in_a_file_of_one_column(kind, cell, empty):
    schema = read("x,t\n1,a\n2,b\n", labels="t", feature_types={"x": kind}).schema
    found = read(f'x\n{cell}\n""\n{cell}\n""\n\n', "predict", schema)
    assert (columns(found), found.warnings) == ({"x": [cell, empty, cell, empty]}, ())
    found = read(f"x\n{cell}\n\n \n{cell}\n\n", "predict", schema)
    assert len(found) == 2
    assert warned(found, "2 blank rows")


@pytest.mark.parametrize(
    "content",
    ["x,y\n1,2\n,\n3,4\n,\n,\n", workbook(data=[["x", "y"], [1, 2], [], [3, 4], [" "]])],
    ids=["csv", "xlsx"],
)
def test_blank_rows_between_rows_to_predict_are_counted(content):
    schema = read("x,y,t\n1,2,a\n3,5,b\n", labels="t").schema
    assert warned(read(content, "predict", schema), "1 blank row,")


@pytest.mark.parametrize("write", [as_csv, as_json_lines, as_parquet, as_xlsx])
@pytest.mark.parametrize("before", [0, 300])
def test_codes_that_differ_in_leading_zeros_stay_apart(write, before):
    codes = ["389"] * before + ["117", "0117", "420", "117"]
    content = write({"code": codes, "t": ["a", "b"] * (len(codes) // 2)})
    assert columns(read(content, labels="t")) == {"code": codes}
    numeric = read(content, labels="t", feature_types={"code": "numeric"})
    assert (columns(numeric)["code"][-3], numeric.warnings) == (117, ())


def test_padded_numbers():
    def padded(*cells):
        return read(as_csv({"x": cells * 2, "t": ["a", "b"] * len(cells)}), labels="t")

    assert warned(padded("02134", "10001", "94110"), "'02134'", "`feature_types=categorical`")
    hours = padded("07", "7", "13")
    assert (columns(hours)["x"][:3], hours.warnings) == ([7, 7, 13], ())


@pytest.mark.parametrize("write", [as_csv, as_xlsx, as_parquet])
@pytest.mark.parametrize(("name", "rows"), [("opened", 2), ("x", 12)])
def test_dates_as_serial_numbers(write, name, rows):
    content = write({name: [45797 + 7.5 * n for n in range(rows)], "t": list("ab") * (rows // 2)})
    assert warned(read(content, labels="t"), "spreadsheet's dates", "`feature_types=date`")
    dated = read(content, labels="t", feature_types={name: "date"})
    assert columns(dated)[name][:2] == [MAY_20_2025, MAY_20_2025 + 7.5 * 86_400]
    assert columns(read(content, "predict", dated.schema)) == columns(dated)
    assert read(content, labels="t", feature_types={name: "numeric"}).warnings == ()


@pytest.mark.parametrize("serials", [1, 5, 9])
def test_serial_numbers_among_dates(serials):
    cells = ["45797"] * serials + ["2025-05-20"] * (10 - serials)
    found = read(as_csv({"day": cells, "t": list("ab") * 5}), labels="t")
    assert columns(found) == {"day": [MAY_20_2025] * 10}


def test_salaries_are_no_dates():
    table = {"salary": [31_000 + 1_700 * n for n in range(12)], "t": list("ab") * 6}
    assert read(as_csv(table), labels="t").warnings == ()


@pytest.mark.parametrize("second", ["4,15", "2"])
def test_a_first_row_that_holds_the_number_of_the_label_column(second):
    content = f"That game hurt\t1\tx7\nYou do right\t{second}\tx8\nWhat a day\t1,2\tx9\n"
    assert "`header=false`" in refusal(content, labels="1")
    assert label_sets(read(content, labels="1", header=False))[0] == {"1"}


def test_a_doubtful_header_is_named():
    content = "That game hurt\t1\nYou do right\tjoy\nWhat a day\tfear\n"
    assert warned(read(content, labels="1"), "`header=false`")


def test_names_that_differ_in_entities_or_marks_get_a_warning():
    found = read(as_csv({"x": ["café", "caf&#233;"], "t": ['["R&D"]', '["R&amp;D"]']}), labels="t")
    assert warned(found, "'R&D' and 'R&amp;D'")
    assert warned(found, "'caf&#233;', 'café'")


@pytest.mark.parametrize("is_single", [False, True])
def test_fifty_ordinary_rows_give_no_warning(pytestconfig, is_single):
    with (pytestconfig.rootpath / "examples/tickets.csv").open() as file:
        tickets = [row for row in csv.DictReader(file) if row["tags"]]
    for seed in range(40):
        rows = random.Random(seed).sample(tickets, 50)
        table = {name: [row[name] for row in rows] for name in ("text", "channel", "opened")}
        table["tags"] = [row["tags"].split("|")[0] if is_single else row["tags"] for row in rows]
        table["age"] = random.Random(seed).choices(range(18, 80), k=50)
        assert read(as_csv(table), labels="tags").warnings == ()


@pytest.mark.parametrize("case", [str, str.upper, str.title])
@pytest.mark.parametrize(
    "sets",
    [
        [["1"], ["0"]],
        [["y"], []],
        [["a (b"], ["c)"]],
        [["0", "1"], ["1", "0"]],
        [["Food, drink"], ["a|b", "NA"]],
    ],
)
def test_a_review_file_lists_names_whatever_they_look_like(case, sets):
    review = {"x": [1, 2], "labels": list(map(json.dumps, sets)), "probability": [0.5, 0.6]}
    review |= {"exact": [True, True], "": [None, None]}
    found = read(as_csv({case(name): cells for name, cells in review.items()}))
    assert (label_sets(found), found.schema.names) == (list(map(set, sets)), [case("x")])
