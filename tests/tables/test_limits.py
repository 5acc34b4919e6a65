import bz2
import gzip
import tracemalloc

import pytest

from labelset.errors import LimitExceededError
from labelset.limits import MIB, Limits
from labelset.tables import parse_json
from labelset.tables.formats import source
from tests.tables.support import read, refusal
from tests.tables.writers import as_parquet, as_shared_xlsx, as_xlsx, unzipped, workbook, zipped

TABLE = {"x": [3, 4] * 10, "y": [1, 2] * 10, "t": ["a|b", "c"] * 10}


def exceeded(content, labels="t", **limits):
    return refusal(content, labels=labels, limits=Limits(**limits), error=LimitExceededError)


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("max_rows", 19),
        ("max_features", 1),
        ("max_labels", 2),
        ("max_memory_bytes", 100),
        ("max_decompressed_bytes", 50),
    ],
)
def test_each_limit_is_named(write, limit, value):
    assert f"LABELSET_{limit.upper()}" in exceeded(write(TABLE), **{limit: value})


def test_a_file_at_the_limits_is_read(write):
    limits = Limits(max_rows=20, max_features=2, max_labels=3)
    assert len(read(write(TABLE), labels="t", limits=limits)) == 20


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_compressed_bomb_is_refused_in_little_memory(compress):
    bomb = compress(b"x,t\n") + compress((b"1" * 1021 + b",a\n") * 256) * 4_000
    tracemalloc.start()
    try:
        message = exceeded(bomb, max_decompressed_bytes=32 * MIB)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "MAX_DECOMPRESSED_BYTES" in message
    assert peak < 16 * MIB


def test_endless_blank_lines_are_refused():
    assert "MAX_ROWS" in exceeded(gzip.compress(b"\n" * 2 * MIB), max_rows=10)


def test_an_endless_line_is_refused(monkeypatch, small_batches):
    monkeypatch.setattr(source, "LONGEST_LINE", 1_000)
    assert "A line is longer" in exceeded("x" * 2_000)


def test_a_far_corner_of_a_sheet_is_refused_before_it_is_allocated():
    rows = [["x", "t"], *[[]] * 20_000, {"XFD": 1}]
    assert "MAX_MEMORY_BYTES" in exceeded(workbook(data=rows))


def test_a_stray_cell_far_below_a_table_is_named():
    parts, sheet = (
        unzipped(workbook(data=[["x", "t"], [1, "a"], {"T": 1}])),
        "xl/worksheets/sheet1.xml",
    )
    parts[sheet] = parts[sheet].replace(b'r="3"', b'r="1048576"').replace(b'"T3"', b'"T1048576"')
    assert "'T1048576'" in exceeded(zipped(parts))


@pytest.mark.parametrize("row", ["[1]", '{"a,\\"[": [1, 2]}', "null"])
def test_too_many_rows_of_json_are_refused_before_they_are_parsed(row):
    def body(count):
        rows = ",".join([row] * count)
        return f'{{"labels": [{rows}], "features": [{rows}]}}'.encode()

    limits = Limits(max_rows=120_000)
    assert len(parse_json(body(120_000), limits)["features"]) == 120_000
    with pytest.raises(LimitExceededError, match="MAX_ROWS"):
        parse_json(body(120_001), limits)


def test_one_long_text_in_many_cells_is_counted_each_time():
    table = {"x": ["long" * 5_000] * 200, "t": ["a"] * 200}
    assert "MAX_MEMORY_BYTES" in exceeded(as_xlsx(table), max_memory_bytes=MIB)
    assert "MAX_MEMORY_BYTES" in exceeded(as_shared_xlsx(table), max_memory_bytes=MIB)
    assert "MAX_DECOMPRESSED_BYTES" in exceeded(as_parquet(table), max_decompressed_bytes=MIB)


@pytest.mark.parametrize(
    ("counts", "limit"),
    [("99999999999 2 2", "ROWS"), ("1 99999999999 2", "FEATURES"), ("1 2 99999999999", "LABELS")],
)
def test_declared_counts_are_checked_first(counts, limit):
    assert f"LABELSET_MAX_{limit}" in exceeded(f"{counts}\n0 1:1\n", labels=())


@pytest.mark.parametrize("depth", [40, 5_000])
def test_deep_json_lines_are_refused(depth):
    assert "MAX_NESTING" in exceeded('{"t": ["a"], "x": ' + "[" * depth + "]" * depth + "}")


def test_defaults_admit_wide_sparse_data_with_many_labels():
    lines = (f"{n} " + " ".join(f"{100 * n + i}:1" for i in range(100)) for n in range(1_000))
    dataset = read("\n".join(lines))
    assert (dataset.values.shape, dataset.values.nnz) == ((1_000, 100_000), 100_000)
    assert dataset.labels.shape == (1_000, 1_000)
