"""Which type a column gets, and that its cells are read alike from every format and from JSON."""

import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pytest

from labelset.tables.schema import Feature, Schema
from tests.tables.support import columns, read, read_body, refusal, warned
from tests.tables.writers import as_arff, as_csv, as_json_lines, as_parquet, as_xlsx, rows

CHANCE = random.Random(0)
WORDS = [
    "the",
    "printer",
    "screen",
    "is",
    "very",
    "slow",
    "broken",
    "again",
    "after",
    "my",
    "last",
    "update",
    "please",
    "help",
]
NAMES = [
    f"{a} {b}" for a in ("Ana", "Bo", "Cy", "Di", "Ed", "Flo") for b in ["Li", "Roy", "Ng", "Fox"]
]
MOMENT = datetime(2021, 9, 24, 13, 45, tzinfo=UTC).timestamp()
DAY = datetime(2021, 9, 24, tzinfo=UTC).timestamp()


def draw(make, count=200):
    return [make() for _ in range(count)]


def letters(alphabet, fewest, most):
    return "".join(CHANCE.choices(alphabet, k=CHANCE.randint(fewest, most)))


def labelled(cells, name="c"):
    tags = ["ab"[row % 2] for row in range(len(cells))]
    return {name: cells, "other": [row % 3 for row in range(len(cells))], "t": tags}


def train(cells, write=as_csv, name="c", **options):
    return read(write(labelled(cells, name)), labels="t", **options)


def as_body(table, **fields):
    features = {name: cells for name, cells in table.items() if name != "t"}
    body = {"features": rows(features), "feature_names": [*features]}
    return json.dumps(body | {"labels": [[tag] for tag in table["t"]]} | fields).encode()


def predict(trained, cells, **fields):
    return read_body(as_body(labelled(cells), **fields), "predict", trained.schema)


def type_of(dataset, name="c"):
    return next((f.type for f in dataset.schema.features if f.name == name), None)


KINDS = {
    "prose": ("text", draw(lambda: " ".join(CHANCE.choices(WORDS, k=9)))),
    "prose with commas": ("text", draw(lambda: "Hello, " + " ".join(CHANCE.choices(WORDS, k=5)))),
    "repeated sentences": ("text", [" ".join(WORDS[n : n + 7]) for n in range(5)] * 40),
    "a few short requests": ("text", ["my card broke", "reset my password", "where is it"]),
    "Chinese": ("text", draw(lambda: letters("公司发布新产品价格上涨下跌裁员", 8, 20))),
    "Russian": (
        "text",
        draw(lambda: " ".join(CHANCE.choices(["мир", "дом", "кот", "и", "да"], k=8))),
    ),
    "titles": ("text", draw(lambda: letters("abcdefghij", 4, 12).title())),
    "SMILES": ("text", draw(lambda: f"CC({letters('CNOc1=', 4, 20)})O")),
    "DNA": ("text", draw(lambda: letters("ACGT", 30, 30))),
    "short ids": (None, [f"s{n}" for n in range(200)]),
    "serial numbers": (None, [f"{'LMH'[n % 3]}{14860 + n}" for n in range(200)]),
    "UUIDs": (None, draw(lambda: str(uuid.UUID(int=CHANCE.getrandbits(128))))),
    "random keys": (None, draw(lambda: letters("abcdefghijKLMNOP_-", 11, 11))),
    "numbered names": (None, [f"Order no. {n}" for n in range(200)]),
    "colours": ("categorical", draw(lambda: CHANCE.choice(["red", "dark green", "blue"]))),
    "a thousand stores": ("categorical", [f"store {n}" for n in range(1000)] * 2),
    "places": ("categorical", draw(lambda: CHANCE.choice(["Waco, TX", "Reno, NV", "Katy, TX"]))),
    "versions": ("categorical", draw(lambda: CHANCE.choice(["1.2.10", "1.3.11", "2.1.12"]))),
    "a cast": ("list", draw(lambda: ", ".join(CHANCE.sample(NAMES, CHANCE.randint(1, 5))))),
    "platforms": ("list", ["windows", "windows;mac", "windows;mac;linux", "windows;linux"] * 5),
    "printed lists": ("list", draw(lambda: repr(CHANCE.sample(NAMES, CHANCE.randint(0, 3))))),
    "lists of ids": ("list", draw(lambda: str(CHANCE.sample(range(30), CHANCE.randint(1, 4))))),
    "embeddings": ("vector", draw(lambda: str(draw(CHANCE.random, 3)))),
    "days": ("date", [f"March {day}, 2020" for day in range(1, 30)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_type_is_told_alike_from_every_source(kind):
    expected, cells = KINDS[kind]
    trained = train(cells)
    assert type_of(trained) == expected
    for other in (train(cells, as_parquet), read_body(as_body(labelled(cells)))):
        assert other.schema == trained.schema
        assert columns(other) == columns(trained)
    assert columns(predict(trained, cells)) == columns(trained)


def test_typed_columns_are_read_from_each_format(write):
    table = {
        "note": ["the screen is broken again today", None, "please help with my last update"],
        "day": ["2021-09-24", "24 Sep 2021 13:45", None],
        "cast": ["['a', 'b c']", "[]", None],
        "place": ["[0.5, 1]", None, "[2 3.5]"],
        "t": ["a", "b", "a"],
    }
    trained = read(write(table), labels="t")
    assert columns(trained) == {
        "note": [table["note"][0], "", table["note"][2]],
        "day": [DAY, MOMENT, None],
        "cast": [("a", "b c"), (), ()],
        "place": [[0.5, 1], None, [2, 3.5]],
    }
    assert trained.warnings == ()
    assert columns(read(write(table), "predict", trained.schema)) == columns(trained)


@pytest.mark.parametrize("source", ["jsonl", "parquet", "body"])
def test_arrays_are_lists_or_vectors(source):
    table = {"cast": [["a", "b"], [], None], "v": [[1.5, 2], None, [3, 4]], "t": ["a", "b", "a"]}
    write = {"jsonl": as_json_lines, "parquet": as_parquet}.get(source)
    trained = read(write(table), labels="t") if write else read_body(as_body(table))
    expected = {"cast": [("a", "b"), (), ()], "v": [[1.5, 2], None, [3, 4]]}
    assert columns(trained) == expected
    assert columns(read_body(as_body(table), "predict", trained.schema)) == expected
    assert columns(read_body(as_body(table), "evaluate", trained.schema)) == expected
    assert columns(read(as_csv(table), "predict", trained.schema)) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "[0.5 -2.\n 3e-1]",
        "0.5;-2;0.3",
        "0.5 -2 0.3",
        "(0.5, -2, 0.3)",
        "{0.5,-2,0.3}",
        "array([0.5, -2. , 0.3], dtype=float32)",
        "[np.float32(0.5), np.float32(-2.0), np.float32(0.3)]",
    ],
)
def test_spellings_of_a_vector(cell):
    assert columns(train([cell, cell]))["c"] == [[0.5, -2, 0.3]] * 2


@pytest.mark.parametrize(
    ("cell", "fragment"),
    [([1.5], "has 1 number"), ("[1.5 ... 2]", "not a vector"), ([1, None], "missing"), (3, "not")],
)
def test_a_faulty_vector_is_named(cell, fragment):
    trained = train(["[0.5, 1]"] * 2)
    message = refusal(trained, [[1, 2], cell], reader=predict)
    assert message.startswith("Row 2, column 'c'")
    assert fragment in message


@pytest.mark.parametrize(
    "cell",
    [
        "2021-09-24T13:45:00Z",
        "2021-09-24 15:45:00.000+02:00",
        "2021-09-24 13:45:00 UTC",
        "20210924T134500Z",
        "2021/9/24 13:45",
        "24.09.2021 13:45:00",
        "9/24/21 1:45 PM",
        "24-Sep-2021 13:45",
        "September 24th, 2021 at 9:45 am EDT",
        "Fri, 24 Sep 2021 19:15:00 +0530",
        "Fri Sep 24 10:15:00 -0330 2021",
        "24. September 2021, 13:45",
        "2021年9月24日 13:45",
        MOMENT,
        int(MOMENT * 1000),
        str(int(MOMENT)),
    ],
)
def test_spellings_of_a_moment(cell):
    trained = train(["2020-01-01", "2020-01-02"])
    assert columns(predict(trained, [cell]))["c"] == [MOMENT]
    assert columns(read(as_csv(labelled([cell])), "predict", trained.schema))["c"] == [MOMENT]


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps_mean_the_same_in_any_unit_and_zone(unit, zone):
    moments = pa.array([int(MOMENT), None], pa.timestamp("s", zone)).cast(pa.timestamp(unit, zone))
    assert columns(train(moments, as_parquet))["c"] == [MOMENT, None]


def test_the_dates_and_times_of_a_workbook():
    moments = [datetime(2021, 9, 24, 13, 45), date(2021, 9, 24)]
    assert columns(train(moments, as_xlsx))["c"] == [MOMENT, DAY]
    assert columns(train([time(1, 30), timedelta(days=2)], as_xlsx))["c"] == [5_400, 172_800]


def test_days_written_as_numbers_are_dates():
    assert columns(train([20210924, None, 19700102]))["c"] == [DAY, None, 86_400]
    assert type_of(train([20210924, 20211324])) == "numeric"


def test_an_ambiguous_date_names_the_way_out():
    cells = ["03/04/2021", "05/04/2021"]
    unsettled = train(cells)
    assert type_of(unsettled) == "categorical"
    assert warned(unsettled, "Row 1", "'03/04/2021'", "date_order")
    assert "date_order" in refusal(cells, reader=train, feature_types={"c": "date"})
    assert "date_order" in refusal(train(["2020-01-01"] * 2), cells, reader=predict)
    day_first, month_first = (columns(train(cells, date_order=o))["c"] for o in ("DMY", "MDY"))
    assert (day_first[1] - day_first[0], month_first[1] - month_first[0]) == (2 * 86400, 61 * 86400)


def test_a_model_keeps_its_order_of_day_and_month():
    trained = train(["03/04/2021", "24/09/2021"])
    assert columns(predict(trained, ["03/04/2021"]))["c"] == columns(trained)["c"][:1]
    assert "date_order" in refusal(trained, ["09/24/2021"], reader=predict)
    assert columns(predict(trained, ["09/24/2021"], date_order="MDY"))["c"] == [DAY]
    assert warned(train(["24/09/2021", "09/24/2021"]), "Row 2", "unlike the rows above")


def test_a_word_among_dates_is_a_gap_only_if_training_had_one():
    days = [f"2021-09-{day}" for day in range(10, 25)]
    assert "Row 1, column 'c': 'soon'" in refusal(train(days), ["soon"], reader=predict)
    trained = train([*days, "TBD"])
    assert warned(trained, "not dates", "'TBD'")
    assert columns(predict(trained, ["soon", days[-1]]))["c"] == [None, DAY]


def test_durations_are_seconds_in_any_unit_or_spelling():
    spans = [timedelta(days=1, seconds=3_723, microseconds=500_000), timedelta(seconds=-30)]
    trained = train(pa.array(spans, pa.duration("ns")), as_parquet)
    expected = {"c": [90_123.5, -30], "other": [0, 1]}
    assert (type_of(trained), columns(trained)) == ("numeric", expected)
    in_microseconds = as_parquet(labelled(pa.array(spans, pa.duration("us"))))
    assert columns(read(in_microseconds, "predict", trained.schema)) == expected
    pandas = ["1 days 01:02:03.500000", "-1 days +23:59:30"]
    for cells in (pandas, [*map(str, spans)], ["P1DT1H2M3.5S", "-PT30S"], expected["c"]):
        assert columns(predict(trained, cells)) == expected
        assert columns(read(as_csv(labelled(cells)), "predict", trained.schema)) == expected


@pytest.mark.parametrize("write", [as_csv, as_xlsx, as_parquet, as_json_lines, as_arff])
def test_epoch_seconds_keep_their_precision(write):
    seconds = [1_700_000_001, 1_700_000_050, None, 1_700_000_002]
    trained = train(seconds, write)
    assert (type_of(trained), columns(trained)["c"]) == ("numeric", seconds)
    assert columns(predict(trained, seconds))["c"] == seconds


@pytest.mark.parametrize(
    "cells", [[298.1, 300.2], [1990, 2020], [5, 123_456_789], [0.1, 0.100000001, 5]]
)
def test_ordinary_numbers_stay_in_the_matrix(cells):
    assert train(cells).frame.typed == {}


@pytest.mark.parametrize(
    ("declared", "cells", "expected"),
    [
        ("text", ["red", 7], ["red", "7"]),
        ("list", ["a;b", "c"], [("a", "b"), ("c",)]),
        ("vector", ["1|2", "3|4"], [[1, 2], [3, 4]]),
        ("date", [20210924, int(MOMENT)], [DAY, MOMENT]),
        ("categorical", ["2021-09-24", "2021-09-25"], ["2021-09-24", "2021-09-25"]),
    ],
)
def test_a_type_can_be_declared(declared, cells, expected):
    types = {"c": declared}
    assert columns(train(cells, feature_types=types))["c"] == expected
    assert columns(read_body(as_body(labelled(cells), feature_types=types)))["c"] == expected


def test_na_is_a_category_where_the_column_is_known_to_be_text():
    cells = ["NA", "EU", None]
    assert columns(train(cells, as_parquet))["c"] == cells
    declared = train(cells, feature_types={"c": "categorical"})
    assert columns(declared)["c"] == cells
    assert columns(read(as_csv(labelled(cells)), "predict", declared.schema))["c"] == cells
    assert columns(train(cells))["c"] == [None, "EU", None]
    assert warned(train(cells), "'NA'", "'c'", "feature_types")
    assert columns(train(["1.5", "NA"], as_parquet))["c"] == [1.5, None]


def test_mixed_currencies_are_pointed_out():
    assert warned(train(["$12", "€12", "¥13"]), "'c'", "currencies")
    assert train(["$12", "$13"]).warnings == ()


def test_unicode_forms_of_a_category_are_one_and_letter_case_is_pointed_out():
    trained = train(["café noir", "cafe\u0301\u00a0noir", "Tea", "tea"])
    assert trained.schema.features[0].categories == ("Tea", "café noir", "tea")
    assert warned(trained, "letter case", "'Tea', 'tea'")
    assert columns(predict(trained, ["cafe\u0301 noir"]))["c"] == ["café noir"]


def test_an_older_model_reads_dates_prose_and_durations_as_it_did():
    table = {
        "day": pa.array([datetime(2021, 9, 24, 13, 45)], pa.timestamp("ms")),
        "note": ["cafe\u0301  is the word that it was taught"],
        "span": pa.array([1_500], pa.duration("ms")),
    }
    day, note = ("2021-09-24 13:45:00.000",), tuple(table["note"])
    schema = Schema((Feature("day", day), Feature("note", note), Feature("span")), ("a",))
    dataset = read(as_parquet(table), "predict", schema)
    np.testing.assert_array_equal(dataset.values, [[0, 0, 1_500]])
    assert warned(dataset, "'span'", "counts of ms")
