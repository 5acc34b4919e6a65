"""A file in batches, a pipe and a table in memory all give what the whole file does."""

import datetime
import decimal
import io
import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelset.errors import InvalidDataError, LimitExceededError
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import read_batches, read_file, read_table
from labelset.tables.schema import Feature, Reading, Schema
from tests.tables.support import assert_same, columns, read
from tests.tables.writers import as_csv, as_json_lines, as_parquet

STREAMED = pytest.mark.parametrize("writer", [as_csv, as_json_lines, as_parquet])
FEATURES = {
    "x": Feature("x"),
    "hue": Feature("hue", ("blue", "red")),
    "note": Feature("note", reading=Reading("text")),
    "day": Feature("day", reading=Reading("date")),
}


def schema_of(*names):
    return Schema(tuple(FEATURES[name] for name in names), ("a", "b"))


@pytest.fixture
def batches(tmp_path, small_batches):
    def batches(content, schema, limits=None, **options):
        path = tmp_path / "rows"
        path.write_bytes(content)
        return list(read_batches(path, FileOptions(**options), limits or Limits(), schema))

    return batches


def joined(parts, get):
    return {name: [cell for part in parts for cell in get(part)[name]] for name in get(parts[0])}


def test_batches_hold_the_rows_of_the_whole_file(write, batches):
    table = {
        "key": [f"00{n}" for n in range(12)],
        "x": [n / 4 for n in range(12)],
        "hue": [hue for n in range(4) for hue in ("red", "blue", f"new{n}")],
        "note": [f"note number {n}" for n in range(12)],
    }
    schema, content = schema_of("x", "hue", "note"), write(table)
    whole = read(content, "predict", schema, keep_columns=("key",))
    parts = batches(content, schema, keep_columns=("key",))
    assert joined(parts, columns) == columns(whole)
    assert joined(parts, lambda part: part.identifiers) == {"key": table["key"]}
    (warning,) = (warning for part in parts for warning in part.warnings)
    assert "'new0'" in warning


@STREAMED
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("name", "doubtful", "telling", "value"),
    [
        ("x", "1,234", "1,5", 1.234),
        ("x", "1.234", "1.234,5", 1234),
        ("x", "1,234", "1.5", 1234),
        ("day", "02/01/1970", "25/01/1970", 86_400),
        ("note", "-", "+", "-"),
    ],
)
def test_a_cell_in_another_batch_decides_the_reading(
    writer, batches, order, name, doubtful, telling, value
):
    cells = [*[doubtful] * 210, *[telling] * 9][::order]
    content = writer({name: cells, "other": ["a"] * len(cells)})
    parts = batches(content, schema_of(name))
    assert len(parts) > 1
    assert joined(parts, columns)[name][100] == value
    assert joined(parts, columns) == columns(read(content, "predict", schema_of(name)))


@STREAMED
@pytest.mark.parametrize(("name", "cell"), [("x", "1"), ("day", "2021-09-24")])
def test_an_error_names_the_row_of_the_file(writer, batches, name, cell):
    with pytest.raises(InvalidDataError, match=f"Row 31, column '{name}': 'soon'"):
        batches(writer({name: [*[cell] * 30, "soon"]}), schema_of(name))


@STREAMED
def test_the_limit_on_rows_bounds_a_batch_and_not_the_file(writer, batches):
    content, limits = writer({"x": list(range(100))}), Limits(max_rows=20)
    assert sum(map(len, batches(content, schema_of("x"), limits))) == 100
    with pytest.raises(LimitExceededError):
        read(content, "predict", schema_of("x"), limits=limits)


def test_a_pipe_is_read_as_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = b"x,tags\n1,a\n2,b\n"
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    rows = read_file(pipe, FileOptions(label_columns=("tags",)), Limits(), "train")
    assert_same(rows, read(content, labels="tags"))


def test_an_arrow_table_is_read_as_its_parquet_file():
    moments = [datetime.datetime(2021, 9, day, 13, 45) for day in (24, 25)]
    table = pa.table(
        {
            "seconds": pa.array(moments, pa.timestamp("s")),
            "day": pa.array([moment.date() for moment in moments], pa.date64()),
            "time": pa.array([1, 2], pa.time32("s")),
            "wait": pa.array([1, 2], pa.duration("s")),
            "price": [decimal.Decimal("1.50"), None],
            "half": pa.array([0.5, 1.5]).cast(pa.float16()),
            "hue": pa.array(["red", "NA"]).dictionary_encode(),
            "view": pa.array(["a", "b"], pa.string_view()),
            "vector": pa.array([[0.5, 1], [2, 3]], pa.list_(pa.float32(), 2)),
            "nothing": [None, None],
            "tags": [["a"], ["a", "b"]],
        }
    )
    table = pa.concat_tables([table[:0], table, table])
    pq.write_table(table, file := io.BytesIO())
    options = {"label_columns": ("tags",), "keep_columns": ("*",)}
    rows = read_table(table, FileOptions(**options), Limits(), "train")
    expected = read(file.getvalue(), labels="tags", keep_columns=("*",))
    assert_same(rows, expected)
    assert (columns(rows), rows.identifiers) == (columns(expected), expected.identifiers)
    assert (rows.format, rows.warnings) == (expected.format, expected.warnings)
    with pytest.raises(InvalidDataError, match="no rows"):
        read_table(table[:0], FileOptions(**options), Limits(), "train")
