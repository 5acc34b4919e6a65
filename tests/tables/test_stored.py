"""Rows that a dataset keeps as Parquet parts read as the files that they came from."""

import io
import tempfile
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables.context import KnownDataset
from labelset.tables.stored import (
    column_types,
    join_tables,
    label_names,
    read_table,
    to_dataset,
    vector_sizes,
)
from tests.tables.support import columns, label_sets, read, refusal
from tests.tables.writers import as_csv, as_parquet

TABLE = {
    "size": [1.5, None, -3.0],
    "hue": ["red", "blue", None],
    "note": ["the screen is broken again today", "help me with my last update", None],
    "day": ["2021-09-24", None, "2021-09-26"],
    "t": ["sea|sun", "sun", "fog"],
}


def exported(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def part(source, labels=("t",), types=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, bytes):
            content, source = source, Path(folder, "upload")
            source.write_bytes(content)
        known = KnownDataset(types or {})
        stored = read_table(source, FileOptions(label_columns=labels, **options), Limits(), known)
    return pq.read_table(io.BytesIO(exported(stored.table)))


def train(*parts):
    return to_dataset(join_tables(parts), FileOptions(), Limits(), "train")


def test_stored_and_exported_rows_read_as_their_file(write):
    direct, stored = read(write(TABLE), labels="t"), part(write(TABLE))
    for dataset in (train(stored), read(exported(stored), labels="labels")):
        assert columns(dataset) == columns(direct)
        assert label_sets(dataset) == label_sets(direct)
        assert dataset.is_sparse == direct.is_sparse
    assert label_names(stored) == ["sea", "sun", "fog"]


def test_the_types_of_a_stored_table():
    types = column_types(part(as_csv(TABLE)).drop_columns("labels"))
    assert types == {"size": "numeric", "hue": "categorical", "note": "text", "day": "date"}


def test_a_part_is_checked_against_the_types_of_the_others():
    content = b"x,t\n1,a\nlarge,b\n"
    assert len(part(content, types={"x": "categorical", "absent": "numeric"})) == 2
    assert "Row 2, column 'x'" in refusal(content, types={"x": "numeric"}, reader=part)
    assert "Row 2, column 'x'" in refusal(content, types={"x": "vector"}, reader=part)


def test_parts_from_different_sources_are_joined():
    first = b"code;x;day;span;cast;t\n007;1.000,5;03/01/1970;0:01:00;a|b;sea\n"
    second = {"code": ["A1"], "x": [2], "day": ["1970-01-02"], "span": [timedelta(seconds=5)]}
    row = {"code": "B2", "x": None, "day": None, "span": "PT1S", "cast": ["a"]}
    dataset = train(
        part(first, date_order="DMY"),
        part(as_parquet(second | {"cast": [["c"]], "sun": [1]}), labels=("sun",)),
        part({"features": [row], "labels": [["sea", "fog"]]}, labels=()),
    )
    assert columns(dataset) == {
        "code": ["007", "A1", "B2"],
        "x": [1000.5, 2, None],
        "day": [172_800, 86_400, None],
        "span": [60, 5, 1],
        "cast": [("a", "b"), ("c",), ("a",)],
    }
    assert label_sets(dataset) == [{"sea"}, {"sun"}, {"sea", "fog"}]


def test_arrays_join_the_text_that_spells_them():
    row = {"cast": ["a", "b"], "v": [0.5, 1], "ok": True}
    first = part({"features": [row], "labels": [["sea"]]}, labels=())
    second = part(b'cast\tv\tok\tt\n["c"]\t[1,2]\t0\tsea\na|c\t\tfalse\tsun\n')
    expected = {"cast": [("a", "b"), ("c",), ("a", "c")], "v": [[0.5, 1], [1, 2], None]}
    assert columns(train(first, second)) == expected | {"ok": [1, 0, 0]}
    assert vector_sizes(first, {"v": "vector"}) == vector_sizes(second, {"v": "vector"}) == {"v": 2}


@pytest.mark.parametrize(("option", "cell"), [("weight_column", "-1"), ("time_column", "soon")])
def test_a_faulty_weight_or_time_never_enters(option, cell):
    content = f"x,c,t\n1,{cell},a\n".encode()
    assert "Row 1, column 'c'" in refusal(content, reader=part, **{option: "c"})


def test_unknown_labels_stay_unknown():
    partly = part(b"x,a,b\n1,1,?\n2,0,1\n", labels=("a", "b"))
    joined = join_tables([partly, part(b"x,t\n3,b\n")])
    for dataset in (train(joined), read(exported(joined), labels="labels")):
        assert list(columns(dataset)) == ["x"]
        assert dataset.known.tolist() == [[True, False], [True, True], [True, True]]


def test_sparse_parts_may_differ_in_their_features():
    joined = join_tables([part(b"0 1:5\n1 2:1\n", labels=()), part(b"0 3:2\n", labels=())])
    trained = train(joined)
    assert columns(trained) == {"1": [5, 0, 0], "2": [0, 1, 0], "3": [0, 0, 2]}
    scored = to_dataset(joined[2:], FileOptions(), Limits(), "evaluate", trained.schema)
    assert columns(scored) == {"1": [0], "2": [0], "3": [2]}
    assert columns(read(exported(joined), "predict", trained.schema)) == columns(trained)


def test_ids_are_text_and_our_own_output_is_dropped():
    content = b"id,x,labels,probability,exact\n7,1,a|b,0.5,true\n"
    stored = part(content, labels=(), id_column="id")
    assert stored.to_pydict() == {"id": ["7"], "x": [1], "labels": [["a", "b"]]}


@pytest.mark.parametrize("name", ["labels", "sparse_features"])
def test_a_reserved_name_is_refused(name):
    assert f"'{name}'" in refusal(f"{name},t\n1,a\n".encode(), reader=part)
