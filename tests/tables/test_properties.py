"""Generated tables survive being written and read; damaged input yields a dataset or a refusal."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelset.errors import RequestError
from tests.tables.support import columns, dense, read, read_body
from tests.tables.writers import WRITERS, rows, unzipped, zipped

# Letters at both ends keep a word from being a number, a gap or padding.
WORDS = st.text("ab ,;|\t\n'\"\\%{}?é語", max_size=5).map("w{}w".format)
NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False).map(
    lambda number: float(str(np.float32(number)))
)
LABELS = ("sea", "sun")
ROUNDS = 100


@st.composite
def tables(draw):
    height = draw(st.integers(1, 8))

    def column(cells):
        return draw(st.lists(cells, min_size=height, max_size=height))

    names = draw(st.lists(WORDS, min_size=1, max_size=4, unique=True))
    features = {name: column(st.none() | draw(st.sampled_from([WORDS, NUMBERS]))) for name in names}
    return features, {label: column(st.integers(0, 1)) for label in LABELS}


def categories(features):
    """Declared, since words with spaces and separators could as well be text or lists."""
    return {name: "categorical" for name, cells in features.items() if str in map(type, cells)}


def assert_holds(dataset, features, labels):
    assert columns(dataset) == features
    assert dataset.labels.tolist() == [[*map(bool, row)] for row in rows(labels)]


@pytest.mark.parametrize("format", WRITERS)
@settings(max_examples=20)
@given(tables())
def test_a_written_table_is_read_back(format, table):
    features, labels = table
    content = WRITERS[format](features | labels)
    trained = read(content, labels=LABELS, feature_types=categories(features))
    assert_holds(trained, features, labels)
    assert_holds(read(content, "evaluate", trained.schema), features, labels)


@settings(max_examples=50)
@given(tables())
def test_a_json_body_is_read_back(table):
    features, labels = table
    body = {"features": rows(features), "feature_names": [*features], "labels": rows(labels)}
    raw = json.dumps(body | {"label_names": LABELS, "feature_types": categories(features)}).encode()
    trained = read_body(raw)
    assert_holds(trained, features, labels)
    assert_holds(read_body(raw, "evaluate", trained.schema), features, labels)


TABLE = {
    "0": [1.5, None, 3.0],
    "1": ["a, b", "c", "c"],
    "2": ["May 3, 2020 1:00", "2020-01-02", None],
    "3": ["[1.5, 2]"] * 3,
    "t": ["p|q", "q", "p"],
}
BODY = {"features": [[1.5, "a"], [None, "c"]], "labels": [["p"], ["q"]]}
SAMPLES = {name: write(TABLE) for name, write in WRITERS.items()} | {
    "libsvm": b"0,2 0:0.5 7:1\n1 2:3\n 1:2\n",
    "xmc": b"3 8 3\n0,2 0:0.5 7:1\n1 2:3\n 1:2\n",
}
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\xc3\n\r\t ,;:|'\"\\%{}[]?#@-.0<>"),
    *(b"9" * 30, b"1e999", b"nan", b"null", b"[]", b"\\ud800", "²\N{NO-BREAK SPACE}".encode()),
]


def damaged(content, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        piece = chance.choice([*SPLINTERS, b"", chance.randbytes(1), content[start : start + 9]])
        length = chance.choice([0, len(piece), len(piece), 5])
        content = content[:start] + piece + content[start + length :]
    return content


def survives(reader, content, chance, schema, **options):
    purpose = chance.choice(["train", "train", "evaluate", "predict"])
    try:
        dataset = reader(content, purpose, None if purpose == "train" else schema, **options)
    except RequestError as error:
        assert len(str(error).encode()) < 1_500  # noqa: PT017
        return
    assert dataset.values.shape == (len(dataset), len(dataset.schema.features))
    assert not np.isinf(dense(dataset)).any()
    if purpose != "predict":
        assert dataset.labels.shape == (len(dataset), len(dataset.schema.labels))


@pytest.mark.parametrize("format", SAMPLES)
def test_damaged_files(format):
    chance = random.Random(format)
    labels = () if format in ("libsvm", "xmc") else "t"
    schema = read(SAMPLES[format], labels=labels).schema
    for _ in range(ROUNDS):
        survives(read, damaged(SAMPLES[format], chance), chance, schema, labels=labels)


def test_damaged_parts_of_a_workbook():
    chance = random.Random(0)
    schema = read(SAMPLES["xlsx"], labels="t").schema
    parts = unzipped(SAMPLES["xlsx shared"])
    for _ in range(ROUNDS):
        name = f"xl/{chance.choice(['worksheets/sheet1', 'sharedStrings', 'workbook'])}.xml"
        content = zipped(parts | {name: damaged(parts[name], chance)})
        survives(read, content, chance, schema, labels="t")


def test_damaged_mulan_files():
    chance = random.Random(0)
    xml = b'<?xml version="1.0" encoding="utf-8"?><labels><label name="t"/></labels>'
    schema = read(SAMPLES["arff"], labels="t").schema
    for _ in range(ROUNDS):
        survives(read, SAMPLES["arff"], chance, schema, labels_xml=damaged(xml, chance))


def test_damaged_json_bodies():
    chance = random.Random(0)
    raw = json.dumps(BODY).encode()
    schema = read_body(raw).schema
    for _ in range(10 * ROUNDS):
        survives(read_body, damaged(raw, chance), chance, schema)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "0", "1", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("01a"), inner),
    max_leaves=6,
)
KEYS = ["features", "sparse_features", "labels", "feature_names", "label_names", "feature_types"]


@settings(max_examples=ROUNDS)
@given(st.sampled_from(KEYS), JSON | st.lists(JSON, min_size=2, max_size=2), st.randoms())
def test_any_json_may_stand_anywhere_in_a_body(key, value, chance):
    schema = read_body(json.dumps(BODY).encode()).schema
    body = BODY | ({"features": None} if key == "sparse_features" else {}) | {key: value}
    survives(read_body, json.dumps(body).encode(), chance, schema)
