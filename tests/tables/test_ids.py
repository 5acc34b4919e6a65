"""Ids and groups are compared exactly, or refused if they come rounded."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.tables.support import read, read_body, refusal, warned
from tests.tables.writers import as_arff, as_csv, as_json_lines, as_parquet, as_xlsx

KEYS = pytest.mark.parametrize("role", ["id_column", "group_column"])


def table(keys):
    size = range(len(keys))
    return {"key": keys, "x": [n / 2 for n in size], "tags": ["ab"[n % 2] for n in size]}


def body(keys, role):
    rows = [{"key": key, "x": n / 2} for n, key in enumerate(keys)]
    return json.dumps({"features": rows, "labels": [["a"]] * len(keys), role: "key"}).encode()


def assert_apart(rows, keys, role):
    assert len(rows) == len(keys)
    if role == "id_column":
        assert rows.ids == list(map(str, map(int, keys)))
    else:
        assert len(set(rows.groups)) == len(keys)


@KEYS
@pytest.mark.parametrize("first", [1234567890123456700, 2**63 + 5, -(2**60)])
def test_long_integers_stay_apart_in_every_format(role, first):
    keys = [first + n for n in range(100)]
    exact = pa.array(keys, pa.int64() if first < 2**63 else pa.uint64())
    files = [write(table(keys)) for write in (as_csv, as_json_lines, as_arff)]
    files += [as_parquet(table(exact)), as_parquet(table(list(map(Decimal, keys))))]
    for content in files:
        assert_apart(read(content, labels="tags", **{role: "key"}), keys, role)
    assert_apart(read_body(body(keys, role)), keys, role)


@KEYS
def test_long_integers_stay_apart_after_floats(role, small_batches):
    keys = [1.0, 2.0, *range(2**60, 2**60 + 6)]
    assert_apart(read(as_json_lines(table(keys)), labels="tags", **{role: "key"}), keys, role)


@KEYS
@pytest.mark.parametrize(
    "content",
    [
        as_csv(table(["7", "1.79403E+18", "1.79403E+18"])),
        as_csv(table(["7", "1,79E+11", "1,79E+11"]), delimiter=";"),
        as_xlsx(table([7, 1234567890123456, 1234567890123457])),
        as_parquet(table([7.0, 2.0**53, 2.0**53])),
        as_parquet(table(pa.array([7.0, 2.0**24, 2.0**24], pa.float32()))),
        as_json_lines(table([7, 10**25 + 1, 10**25 + 2])),
    ],
    ids=["csv", "csv with commas", "xlsx", "float64", "float32", "past 64 bits in JSON"],
)
def test_rounded_keys_are_refused(role, content):
    message = refusal(content, labels="tags", **{role: "key"})
    assert message.startswith("Row 2, column 'key'")
    assert "rounded" in message


def test_ids_that_end_in_zeros_after_fifteen_digits_get_a_warning():
    rounded = [1794030472427830000, 1794030472427840000]
    assert warned(read(as_csv(table(rounded)), labels="tags", id_column="key"), "15 digits")
    whole = [1794030472427830000, 1794030472427840001]
    assert not read(as_csv(table(whole)), labels="tags", id_column="key").warnings
