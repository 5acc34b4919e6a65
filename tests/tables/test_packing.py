"""Files that are zipped, joined or without a header."""

import gzip

import pytest

from labelset.errors import LimitExceededError
from labelset.limits import Limits
from tests.tables.support import assert_same, columns, label_sets, read, refusal, warned
from tests.tables.writers import as_csv, workbook, zipped

TABLE = {"x": [1.5, 2.5], "hue": ["red", "blue"], "t": ["a|b", "b"]}
CSV = as_csv(TABLE)


def test_the_one_data_file_of_an_archive_is_read(write):
    clutter = {"data/": b"", "__MACOSX/data/._rows": b"\0", ".DS_Store": b"\0", "README.md": b"#"}
    content = zipped(clutter | {"data/rows": write(TABLE)})
    assert_same(read(content, labels="t"), read(CSV, labels="t"))


def test_an_archive_of_several_files_or_none_is_explained():
    assert "'a.csv', 'b.csv'" in refusal(zipped({"a.csv": CSV, "b.csv": CSV}), labels="t")
    assert "no data file" in refusal(zipped({"README": b"#"}), labels="t")


def test_an_archive_is_measured_before_it_is_unpacked():
    options = {"limits": Limits(max_decompressed_bytes=10), "error": LimitExceededError}
    assert "MAX_DECOMPRESSED_BYTES" in refusal(zipped({"a.csv": CSV}), labels="t", **options)


@pytest.mark.parametrize(
    "content",
    [
        CSV + CSV,
        CSV + b'\xef\xbb\xbf"x","hue","t"' + CSV[CSV.index(b"\r") :],
        gzip.compress(CSV, mtime=0) * 2,
        workbook(data=[list(TABLE), *zip(*TABLE.values(), strict=True)] * 2),
    ],
    ids=["plain", "marked", "gzip", "xlsx"],
)
def test_the_header_of_a_joined_file_is_skipped(content):
    dataset = read(content, labels="t")
    assert columns(dataset) == {"x": TABLE["x"] * 2, "hue": TABLE["hue"] * 2}
    assert warned(dataset, "repeat the header")


def test_joined_files_must_agree_on_their_order():
    assert "another order" in refusal(CSV + as_csv(dict(reversed(TABLE.items()))), labels="t")


@pytest.mark.parametrize(
    "content",
    ["1.5,1,a|b\n1,0,b\n", workbook(data=[[1.5, 1, "a|b"], [1, 0, "b"]])],
    ids=["csv", "xlsx"],
)
def test_a_file_without_a_header(content):
    for labels in ("tags", "1", "2", ()):
        assert "`header=false`" in refusal(content, labels=labels)
    dataset = read(content, labels="2", header=False)
    assert columns(dataset) == {"0": [1.5, 1], "1": [1, 0]}
    assert label_sets(dataset) == [{"a", "b"}, {"b"}]
    assert "`header=false`" in refusal(content, "predict", dataset.schema)
    assert len(read(content, "predict", dataset.schema, header=False)) == 2


def test_words_without_a_header_get_the_same_advice():
    assert "`header=false`" in refusal("red,a\nblue,b\n", labels="1")


@pytest.mark.parametrize(("header", "labels"), [("0,1,2", "2"), ("400.5,300,t", "t")])
def test_numbers_may_name_columns(header, labels):
    assert len(read(f"{header}\n1.5,2,0\n3,4,1\n", labels=labels)) == 2
