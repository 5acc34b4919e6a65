"""An option that a message names does what the message says."""

import re

import pytest

from labelset.errors import InvalidDataError
from tests.tables.support import columns, label_sets, read
from tests.tables.writers import as_json_lines, workbook

CATEGORICAL = {"feature_types": {"x": "categorical"}}
ROWS = [["x", "t"], [1, "a"], [2, "b"]]

# The file, the advice that it gets, the options that follow it, and then its first row.
CASES = [
    ("x,y\n1,a\n2,b\n", "label_columns", {"labels": "y"}, (1, "a")),
    ("1.5,a\n2.5,b\n", "header=false", {"header": False, "labels": "1"}, (1.5, "a")),
    ('x,t\n"1,234",a\n"2,345",b\n', "decimal", {"decimal": "."}, (1234, "a")),
    ("x;t\n1.234;a\n2.345;b\n", "decimal", {"decimal": ","}, (1234, "a")),
    ("x,t\nда,a\nнет,b\n".encode("cp1251"), "encoding", {"encoding": "cp1251"}, ("да", "a")),  # noqa: RUF001
    (workbook(one=ROWS, two=ROWS), "sheet", {"sheet": "two"}, (1, "a")),
    ("x,t\n02/01/1970,a\n03/01/1970,b\n", "date_order", {"date_order": "DMY"}, (86_400, "a")),
    ("x,t\n1,a\n2,b\nmany,a\n", "feature_types=categorical", CATEGORICAL, ("1", "a")),
    ("x,t\nNA,a\nEU,b\n", "feature_types=categorical", CATEGORICAL, ("NA", "a")),
    ("x,t\n1,a#b\n2,a\n3,b\n", "tag_separator", {"tag_separator": "#"}, (1, "a b")),
    ("x,t\n1,3\n2,4\n", "tag_separator", {"tag_separator": "|"}, (1, "3")),
    ("x,t\n1,2\n2,0\n", "label_values", {"label_values": {"2": "on"}}, (1, "t")),
    ("x,t\n1,0.8\n2,0.1\n", "label_threshold=0.5", {"label_threshold": 0.5}, (1, "t")),
]


def messages(content, **options):
    try:
        return " ".join(read(content, **{"labels": "t"} | options).warnings)
    except InvalidDataError as error:
        return str(error)


@pytest.mark.parametrize(
    ("content", "advice", "options", "first"), CASES, ids=[c[1] for c in CASES]
)
def test_advice_that_is_followed_works(content, advice, options, first):
    assert f"`{advice}`" in messages(content)
    assert f"`{advice}`" not in messages(content, **options)
    rows = read(content, **{"labels": "t"} | options)
    (cells,) = columns(rows).values()
    assert (cells[0], " ".join(sorted(label_sets(rows)[0]))) == first


def test_a_column_that_is_left_out_can_be_kept():
    content = "id,t\n" + "".join(f"k{n},{'ab'[n % 2]}\n" for n in range(20))
    assert "`feature_types=categorical`" in messages(content)
    assert read(content, labels="t", feature_types={"id": "categorical"}).schema.names == ["id"]


@pytest.mark.parametrize("types", [{}, {"meta": "text"}])
def test_no_type_is_advised_for_objects(types):
    content = as_json_lines({"meta": [{"a": "b"}] * 2, "t": ["a", "b"]})
    said = messages(content, feature_types=types)
    assert "a column of its own" in said
    assert not re.search("`feature_types", said)
