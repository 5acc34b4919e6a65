"""Whatever labelset writes, it reads back the same."""

from io import BytesIO
from itertools import compress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from core.arrays import to_dense
from labelset import RequestError
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import read_file
from labelset.tables.spelling import normal_form
from labelset.writers import write_table

FORMATS = ["csv", "tsv", "jsonl", "parquet", "xlsx"]
AWKWARD = ["Food, drink", "a|b", "x;y", "=1+1", "-", "NA", "None", "[a", "b]", "#N/A"]
AWKWARD += [
    "[a]",
    "'q'",
    '"q"',
    "<a>",
    "(a)",
    "c(a)",
    "{a}",
    "a;=b",
    "@x",
    "C++",
    "a...",
    "é",
]
NAMES = st.one_of(
    st.sampled_from(AWKWARD),
    st.text("ab ,|;:='\"[]<>()?-_./\\", min_size=1, max_size=5).map(normal_form),
).filter(lambda name: name not in ("", "?"))  # a question mark means unknown, and is no name


def written(format, rows, labels=()):
    write_table(file := BytesIO(), format, [rows[:1], rows[1:]], labels)
    return file.getvalue()


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=60)
@given(st.lists(st.lists(NAMES, unique=True, max_size=3), min_size=2, max_size=4).filter(any))
@example([["Food, drink"], []])
@example([["1"], []])
@example([["y"], ["no"]])
@example([["0"], ["2", "1"], ["1"]])
def test_sets_of_labels_read_back_the_same(tmp_path_factory, format, sets):
    rows = [{"size": n % 3, "labels": tags} for n, tags in enumerate(sets * 3)]
    path = tmp_path_factory.getbasetemp() / "written"
    path.write_bytes(written(format, rows, {tag for tags in sets for tag in tags}))

    read = read_file(path, FileOptions(label_columns=("labels",)), Limits(), "train")

    found = [set(compress(read.schema.labels, row)) for row in to_dense(read.labels)]
    assert found == [set(row["labels"]) for row in rows]


def test_ordinary_labels_are_joined_with_bars():
    labels = [
        "bug",
        "feature-request",
        "a/b",
        "New York",
        "C++",
        "Q&A",
        "401.9",
        "0",
        "[b]bug",
        "日本",
    ]
    assert written("csv", [{"t": labels}], labels).decode().splitlines()[1] == "|".join(labels)


def test_a_workbook_holds_ids_and_formulas_as_text():
    row = {"id": "1794030000000000001", "code": "007", "text": "=1+1", "p": 0.5, "ok": True}
    _, cells = load_workbook(BytesIO(written("xlsx", [row]))).active.rows
    assert [cell.value for cell in cells] == list(row.values())
    assert [cell.data_type for cell in cells] == ["s", "s", "s", "n", "b"]


def test_a_text_too_long_for_a_workbook_is_refused_and_not_cut():
    with pytest.raises(RequestError, match="32,767 characters"):
        written("xlsx", [{"text": "a" * 40_000}])
