"""Columns that are no features: counters, ids, groups, weights, and our own predictions."""

import json
import random

import pandas as pd
import pytest

from labelset.writers import safe_cell
from tests.tables.support import columns, label_sets, read, read_body, refusal, warned
from tests.tables.writers import as_csv, as_parquet, rows

ROWS = 60
CHANCE = random.Random(0)
TABLE = {"x": [CHANCE.random() for _ in range(ROWS)], "t": ["a", "b"] * (ROWS // 2)}
ROLES = {
    "item": ["p", "q", "r", "s"],
    "shop": ["007", "7", "007", None],
    "day": ["1970-01-02", "1970-01-01", "1970-01-03", "1970-01-03"],
    "w": [1, 2.5, 0, 1],
    "x": [5, 6, 7, 9],
    "t": ["a", "b", "a", "b"],
}
OPTIONS = {"id_column": "item", "group_column": "shop", "time_column": "day", "weight_column": "w"}


@pytest.mark.parametrize(
    ("cells", "is_kept"),
    [
        (range(ROWS), False),
        (range(5_001, 5_001 + ROWS), False),
        (CHANCE.sample(range(80), ROWS), False),
        (range(1960, 1960 + ROWS), True),
        (range(1_700_000_000, 1_700_000_000 + ROWS), True),
        (sorted(CHANCE.sample(range(10_000), ROWS)), True),
        (CHANCE.choices(range(ROWS), k=ROWS), True),
        ([n + 0.5 for n in range(ROWS)], True),
    ],
)
def test_a_row_counter_is_told_by_its_values(cells, is_kept):
    content = as_csv({"n": cells} | TABLE)
    dataset = read(content, labels="t")
    assert ("n" in columns(dataset), warned(dataset, "counts the rows")) == (is_kept, not is_kept)
    assert "n" in columns(read(content, labels="t", feature_types={"n": "numeric"}))


def test_a_counter_stays_if_it_is_the_only_feature():
    assert list(columns(read(as_csv(TABLE | {"x": range(ROWS)}), labels="t"))) == ["x"]


@pytest.mark.parametrize("name", [None, "row"])
def test_the_index_of_a_shuffled_frame_is_left_out(name):
    frame = pd.DataFrame(TABLE).sample(frac=0.8, random_state=0).rename_axis(name)
    assert list(columns(read(frame.to_parquet(), labels="t"))) == ["x"]


def assert_roles(dataset):
    assert list(columns(dataset)) == ["day", "x"]
    assert dataset.ids == ROLES["item"]
    examples = dataset.examples()
    assert examples.groups.tolist() == [0, 1, 0, 2]
    assert (examples.times / 86_400).tolist() == [1, 0, 2, 2]
    assert examples.weights.tolist() == ROLES["w"]


def test_role_columns_of_a_file(write):
    assert_roles(read(write(ROLES), labels="t", **OPTIONS))


def test_role_columns_of_a_body():
    features = {name: cells for name, cells in ROLES.items() if name != "t"}
    objects = [dict(zip(features, row, strict=True)) for row in rows(features)]
    body = {"features": objects, "labels": [[tag] for tag in ROLES["t"]]} | OPTIONS
    trained = read_body(json.dumps(body).encode())
    assert_roles(trained)
    assert_roles(read_body(json.dumps(body).encode(), "evaluate", trained.schema))
    assert len(read_body(b'{"features": [["1970-01-05", 3]]}', "predict", trained.schema)) == 1


def test_evaluation_joins_rows_by_the_id_that_training_used():
    content = "item,x,t\np,1,a\np,1,b\nq,2,a\n"
    schema = read(content, labels="t", id_column="item").schema
    assert label_sets(read(content, "evaluate", schema, labels="t")) == [{"a", "b"}, {"a"}]


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"w": [1, -2, 1, 1]}, "Row 2, column 'w': '-2' is not a weight"),
        ({"w": [1, None, 1, 1]}, "Row 2, column 'w'"),
        ({"w": [1, "heavy", 1, 1]}, "Row 2, column 'w': 'heavy'"),
        ({"w": [0] * 4}, "Every weight"),
        ({"day": [1, 2, None, 3]}, "Row 3, column 'day'"),
        ({"day": ["dawn", "noon"] * 2}, "`time_column` needs a date or a number"),
        ({"day": ["01/02/2020"] * 4}, "date_order"),
    ],
)
def test_a_faulty_role_column_is_named(change, fragment):
    assert fragment in refusal(as_csv(ROLES | change), labels="t", **OPTIONS)


@pytest.mark.parametrize("option", OPTIONS)
def test_a_role_needs_a_column_that_is_no_label(option):
    assert f"`{option}` names 'z'" in refusal(as_csv(ROLES), labels="t", **{option: "z"})
    assert "both a label" in refusal(as_csv(ROLES), labels="t", **{option: "t"})


def test_our_own_predictions_are_no_features():
    notes = ["=1+1", "-a;@b"]
    table = {
        safe_cell("@note"): [*map(safe_cell, notes)],
        "confidence": [3, 4],
        "labels": [safe_cell("+a|b"), "b"],
        "probability": [0.5, 0.6],
        "predicted_confidence": [0.7, 0.8],
        "exact": ["true", "false"],
        "alternative_1": ["b", "+a"],
        "alternative_1_probability": [0.1, 0.2],
        "marginal_b": [0.3, 0.4],
    }
    for labels in ("labels", ()):
        dataset = read(as_csv(table), labels=labels)
        assert columns(dataset) == {"@note": notes, "confidence": [3, 4]}
        assert label_sets(dataset) == [{"+a", "b"}, {"b"}]
        assert warned(dataset, "own predictions", "'probability'")


def test_a_user_may_have_a_column_named_like_ours():
    dataset = read("probability,note,labels\n0.5,'=a,sea\n0.6,b,sun\n", labels="labels")
    assert columns(dataset) == {"probability": [0.5, 0.6], "note": ["'=a", "b"]}


def test_every_column_can_be_kept_as_text_that_reads_back():
    table = {
        "size": [1.5, None],
        "cast": [["a", "b"], None],
        "v": [[0.5, 1], [2, 3]],
        "day": pd.to_datetime(["2021-09-24 13:45", None]),
        "span": pd.to_timedelta(["90s", "100ms"]),
        "t": ["a", "b"],
    }
    trained = read(as_parquet(table), labels="t")
    kept = read(as_parquet(table), "predict", trained.schema, keep_columns=("*",))
    assert list(kept.identifiers) == list(table)
    assert columns(kept) == columns(trained)
    assert columns(read(as_csv(kept.identifiers), labels="t")) == columns(trained)
    assert "sparse" in refusal("0 1:1\n", "predict", read("0 1:1\n").schema, keep_columns=("*",))
