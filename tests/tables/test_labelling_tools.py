"""What labelling tools, trackers and forms export is read as it comes."""

import json

import pyarrow as pa
import pytest

from labelset.limits import Limits
from labelset.tables import FileOptions, read_table, stored
from tests.tables.support import label_sets, read, read_body, refusal, warned
from tests.tables.writers import as_csv, as_json_lines, as_parquet, as_xlsx

TEXTS = [f"Message number {n} is about one thing or about another" for n in range(6)]


def json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def annotation(*choices, cancelled=False):
    values = [{"choices": list(choices)}] * bool(choices) + [{"text": ["a note"]}, {"rating": 3}]
    results = [{"from_name": "topic", "value": value} for value in values]
    return {"id": 1, "was_cancelled": cancelled, "result": results, "prediction": {}}


@pytest.mark.parametrize("write", [json.dumps, json_lines])
def test_label_studio_tasks(write):
    annotations = [
        [annotation("b", cancelled=True)],
        [],
        [annotation()],
        [annotation("b", cancelled=True), annotation("a")],
        [annotation("a", "b"), annotation("b", "a")],
        [annotation("a"), annotation("b")],
    ]
    tasks = [
        {"id": n, "annotations": own, "data": {"text": TEXTS[n]}, "comment_count": n % 2}
        for n, own in enumerate(annotations)
    ]
    rows = read(write(tasks), labels="annotations")
    assert rows.schema.names == ["data.text"]
    assert label_sets(rows) == [set(), {"a"}, {"a", "b"}, {"a", "b"}]
    assert warned(rows, "Left out 2 rows")
    assert warned(rows, "1 item disagree")
    assert label_sets(read(write(tasks), "evaluate", rows.schema)) == label_sets(rows)
    for new in (as_csv({"text": TEXTS}), write([{"data": {"text": text}} for text in TEXTS])):
        assert len(read(new, "predict", rows.schema)) == 6


@pytest.mark.parametrize("write", [as_csv, as_xlsx])
def test_label_studio_rows(write):
    export = {
        "annotation_id": [None, 1, 2, 3, 4],
        "annotator": [None, 1, 2, 1, 1],
        "created_at": [None, *["2025-03-03T09:00:41Z"] * 4],
        "id": [1, 2, 2, 3, 4],
        "lead_time": [None, 1.5, 2.5, 3.5, 4.5],
        "text": [TEXTS[n] for n in (0, 1, 1, 2, 3)],
        "topic": [None, "a", '{"choices":["a","Food, drink"]}', "Food, drink", None],
    }
    rows = read(write(export), labels="topic")
    assert rows.schema.names == ["text"]
    assert label_sets(rows) == [{"a", "Food, drink"}, {"Food, drink"}, set()]
    assert warned(rows, "Joined 5 rows into 4 items")
    assert warned(rows, "1 item disagree")
    kept = read(write(export), labels="topic", feature_types={"annotator": "categorical"})
    assert kept.schema.names == ["annotator", "text"]


@pytest.mark.parametrize(
    ("labels", "disagree"),
    [
        ({"tags": ["a", "b", "a", "b"]}, False),  # the long format
        ({"tags": ["a|b", "b|a", "a", "b|a"]}, True),
        ({"tags": ["a", "a", "a", "b"]}, True),
        ({"a": [1, 1, 0, 1], "b": [0, 0, 1, 1]}, True),
        ({"a": [1, "?", 0, 0], "b": ["?", 1, 1, 1]}, False),
    ],
)
def test_joined_rows_are_counted_and_so_are_disagreements(labels, disagree):
    content = as_csv({"key": list("ppqq"), "x": [1, 1, 2, 2], **labels})
    rows = read(content, labels=tuple(labels), id_column="key")
    assert warned(rows, "Joined 4 rows into 2 items")
    assert warned(rows, "1 item disagree") is disagree


@pytest.mark.parametrize("hashes", [{}, {"_input_hash": [7, 8, 9, 10], "_timestamp": [1, 2, 3, 5]}])
def test_prodigy_choices_count_only_if_accepted(hashes):
    export = {
        "text": TEXTS[:4],
        "accept": [["a"], [], ["b"], ["a", "b"]],
        "answer": ["accept", "ignore", "reject", "accept"],
    }
    rows = read(as_json_lines(export | hashes), labels="accept")
    assert rows.schema.names == ["text"]
    assert label_sets(rows) == [{"a"}, {"a", "b"}]
    assert warned(rows, "'answer'")
    assert len(read(as_json_lines(export | hashes), "evaluate", rows.schema)) == 2


def test_prodigy_asks_of_one_label_at_a_time():
    answers = ["accept", "reject", "ignore", "accept", "reject", "reject"]
    export = [
        {"text": TEXTS[n // 2], "label": "AB"[n % 2], "_input_hash": -(n // 2), "answer": answer}
        for n, answer in enumerate(answers)
    ]
    rows = read(json_lines(export), labels="label")
    assert rows.schema.names == ["text"]
    assert label_sets(rows) == [{"A"}, {"B"}, set()]
    assert rows.known.tolist() == [[True, True], [False, True], [True, True]]


def test_other_answers_are_features():
    rows = read(as_csv({"answer": ["accept", "maybe"], "label": ["a", "b"]}), labels="label")
    assert (rows.schema.names, len(rows)) == (["answer"], 2)


CLASSES = {"names": ["billing", "login", "bug"], "_type": "ClassLabel"}


@pytest.mark.parametrize(
    ("feature", "cells", "expected"),
    [
        ({"feature": CLASSES}, [[2], [0, 1], []], [{"bug"}, {"billing", "login"}, set()]),
        ([CLASSES], [[1], [2], [1, 2]], [{"login"}, {"bug"}, {"login", "bug"}]),
        ([CLASSES], [[0, 0, 1], [1, 1, 0], [0, 0, 0]], [{"bug"}, {"billing", "login"}, set()]),
        (CLASSES, [1, -1, 2], [{"login"}, {"bug"}]),
    ],
)
def test_hugging_face_class_names(feature, cells, expected):
    metadata = {"huggingface": json.dumps({"info": {"features": {"y": feature}}})}
    table = pa.table({"text": TEXTS[:3], "y": cells}, metadata=metadata)
    rows = read(as_parquet(table), labels="y")
    assert label_sets(rows) == expected
    assert (
        label_sets(read_table(table, FileOptions(), Limits(), "evaluate", rows.schema)) == expected
    )


def test_a_model_that_learned_class_numbers_is_scored_by_them():
    table = pa.table({"text": TEXTS[:2], "y": [[2], [0, 1]]})
    schema = read(as_parquet(table), labels="y").schema
    metadata = {"huggingface": json.dumps({"info": {"features": {"y": [CLASSES]}}})}
    named = as_parquet(table.replace_schema_metadata(metadata))
    assert label_sets(read(named, "evaluate", schema)) == [{"2"}, {"0", "1"}]


def test_a_header_repeated_for_each_tag():
    content = "x,Labels,Labels,Labels\n1,a,,\n2,b,a,\n3,c,b,a\n"
    expected = [{"a"}, {"a", "b"}, {"a", "b", "c"}]
    rows = read(content, labels="Labels")
    assert (label_sets(rows), rows.schema.names) == (expected, ["x"])
    assert label_sets(read(content, "evaluate", rows.schema)) == expected

    numbered = content.replace("Labels,Labels\n", "Labels.1,Labels.2\n")
    assert warned(read(numbered, labels="Labels"), "'Labels.1', 'Labels.2'", "`label_columns`")
    assert label_sets(read(numbered, labels=("Labels", "Labels.1", "Labels.2"))) == expected


@pytest.mark.parametrize("option", ["Invoices, refunds and fees", "Paris, Texas"])
def test_an_option_with_a_comma_in_a_form(option):
    def form(separator, name):
        cells = [name, f"{name}{separator}Login", f"Bug{separator}{name}", "Login"]
        return read(as_csv({"x": [1, 2, 3, 4], "t": cells}), labels="t")

    assert warned(form(", ", option), repr(option), "comma")
    for mended in (form("|", option), form(", ", f'"{option}"')):
        assert (mended.schema.labels, mended.warnings) == ((option, "Login", "Bug"), ())


@pytest.mark.parametrize(
    "line", ["__label__a __label__b Hi, it broke", "__label__a it broke", "it broke __label__a"]
)
def test_fasttext_is_named(line):
    assert "fastText" in refusal(f"{line}\n" * 3)


def test_columns_may_be_named_as_fasttext_names_labels():
    assert len(read("x, __label__a, __label__b\n1,0,1\n2,1,0\n", labels="__label__*")) == 2


def test_a_row_for_each_finding_suggests_the_id():
    findings = {
        "image_id": [f"scan{n % 10}" for n in range(40)],
        "x_min": [n * 7.5 for n in range(40)],
        "finding": ["ab"[n // 30] for n in range(40)],
    }
    assert warned(read(as_csv(findings), labels="finding"), "'image_id'", "`id_column`")
    joined = read(as_csv(findings), labels="finding", id_column="image_id")
    assert label_sets(joined) == [{"a", "b"}] * 10
    messages = findings | {"text": [f"{TEXTS[0]} {n}" for n in range(40)]}
    assert not warned(read(as_csv(messages), labels="finding"), "`id_column`")


def test_tags_that_give_every_label_its_value():
    cells = ["0_0,1_0,2_1", "0_1,1_0,2_0", "0_0,1_1,2_1"]
    assert warned(read(as_csv({"x": [1, 2, 3], "t": cells}), labels="t"), "Values are read as part")
    levels = ["tier_1|zone_1", "tier_2", "zone_2"]
    assert not warned(read(as_csv({"x": [1, 2, 3], "t": levels}), labels="t"), "Values are")


@pytest.mark.parametrize("spell", [list, json.dumps])
@pytest.mark.parametrize(
    "names", [("sign", "in", "sign-in", "sign in"), ("bug-ui", "bug-api", "docs-ui", "docs-api")]
)
def test_listed_names_may_hold_hyphens(names, spell):
    table = {"x": [1, 2, 3, 4], "t": [spell([name]) for name in names]}
    assert read(as_json_lines(table), labels="t").warnings == ()


def test_a_pattern_skips_columns_with_a_type_or_a_role():
    content = as_csv({"ID": [1, 2], "TITLE": ["it", "broke"], "a": [0, 1], "b": [1, 0]})
    rows = read(content, labels="*", feature_types={"TITLE": "text"}, id_column="ID")
    assert (rows.schema.labels, rows.schema.names) == (("a", "b"), ["TITLE"])


@pytest.mark.parametrize(
    "labels",
    [
        {"a": [0.6666667, 0.3, 0.7, 0], "b": [0, 0.7, 0.69, 1]},
        {"y": [[0.6666667, 0], [0.3, 0.7], [0.7, 0.69], [0, 1]]},
        {"y": [{"a": a, "b": b} for a, b in [(0.6666667, 0), (0.3, 0.7), (0.7, 0.69), (0, 1)]]},
    ],
    ids=["columns", "vectors", "objects"],
)
@pytest.mark.parametrize("write", [as_csv, as_json_lines, as_parquet])
def test_shares_of_votes_need_a_threshold(labels, write):
    content = write({"x": [1, 2, 3, 4], **labels})
    assert "`label_threshold=0.5`" in refusal(content, labels=tuple(labels))
    rows = read(content, labels=tuple(labels), label_threshold=0.7)
    assert rows.labels.tolist() == [[False, False], [False, True], [True, False], [False, True]]
    again = read(content, "evaluate", rows.schema, labels=tuple(labels))
    assert again.labels.tolist() == rows.labels.tolist()


def test_shares_of_votes_in_a_body():
    body = {"features": [[1], [2]], "labels": [[0.5, 0.2], [None, 0.9]], "label_threshold": 0.5}
    rows = read_body(json.dumps(body).encode())
    assert (label_sets(rows), rows.known.sum()) == ([{"0"}, {"1"}], 3)


def test_a_dataset_keeps_no_bookkeeping(tmp_path):
    export = {"id": [1, 1], "annotator": [1, 2], "annotation_id": [7, 8], "text": TEXTS[:1] * 2}
    (path := tmp_path / "export").write_bytes(as_csv(export | {"topic": ["a", "b"]}))
    added = stored.read_table(path, FileOptions(label_columns=("topic",)), Limits())
    assert added.table.to_pylist() == [{"text": TEXTS[0], "labels": ["a", "b"]}]
