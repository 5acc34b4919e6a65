"""The options of training, and the warnings that its jobs give."""

import json

import numpy as np
import pytest

from tests.service.support import QUICK, ROWS, generated, problem

FEATURES = ROWS["features"]
ANIMALS = [["animal/cat" if row[0] > 0 else "animal/dog"] for row in FEATURES]


def test_rules_complete_the_rows_and_bind_every_answer(service, http):
    rules = {"hierarchy_separator": "/", "exclusive": [["animal/cat", "animal/dog"]]}
    lines = [f"{row[0]},{row[1]},{tags[0]}" for row, tags in zip(FEATURES, ANIMALS, strict=True)]
    file = "\n".join(["x,y,tags", *lines, "0,0,animal/cat|animal/dog"])
    form = {
        "name": "ruled-by-form",
        "algorithm": "br",
        "label_columns": "tags",
        "tag_separator": "|",
    }
    job = http.post(
        "/train?wait=60", data=form | {"rules": json.dumps(rules)}, files={"file": file}
    ).json()
    (answer,) = service.predict("ruled-by-form", [[0, 0]], top_k=8)["predictions"]

    assert "animal" in job["data"]["labels"]
    assert any("broken by 1 training row" in warning for warning in job["warnings"])
    assert ["animal/cat", "animal"] in service.describe("ruled-by-form")["rules"]["implies"]
    for each in (answer, *answer["alternatives"]):
        assert "animal" in each["labels"]
        assert len(each["labels"]) <= 2


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"implies": [["label0", "label9"]]}, "'label9'"),
        ({"min_labels": 3, "max_labels": 2}, "No set"),
        ({"at_most": 2}, "at_most"),
    ],
)
def test_bad_rules_are_refused_before_any_job(http, rules, cause):
    response = http.post("/train", json={"name": "unruly", "rules": rules, **QUICK})
    assert cause in problem(response, 422, "invalid_request")
    assert "job" not in response.json()


def test_weights_and_unknown_cells_reach_the_fit(service):
    rows = [{"x": 0, "w": 9}, {"x": 0, "w": 1}, {"x": 0, "w": 50}] * 20
    labels = [[1, 1], [0, 1], [None, 0]] * 20
    service.train("weighed", algorithm="br", features=rows, labels=labels, weight_column="w")
    (answer,) = service.predict("weighed", [{"x": 0}], marginals=True, allow_empty=True)[
        "predictions"
    ]
    assert list(answer["marginals"].values()) == pytest.approx([0.9, 1 / 6], abs=0.02)


def test_a_version_that_would_break_callers_says_so(service):
    def train(names, labels):
        body = {**QUICK, "feature_names": names, "label_names": labels}
        return " ".join(service.train("changing", **body)["warnings"])

    assert train([*"abcde"], [*"wxyz"]) == train([*"abcde"], [*"wxyz"]) == ""
    warnings = train([*"abcdf"], [*"vxyz"])
    assert "needs columns that changing@2 does not: 'f'" in warnings
    assert "lacks labels that changing@2 has: 'w'" in warnings
    assert "another order" in train([*"bacdf"], [*"vxyz"])


def test_a_column_that_gives_the_labels_away_is_named(service):
    rows = generated(400)
    features = [
        [*row, "set" + "".join(map(str, flags))]
        for row, flags in zip(rows["features"], rows["labels"], strict=True)
    ]
    job = service.train("leaky", algorithm="br", **rows | {"features": features})
    assert any("'5'" in text and "ignore_columns" in text for text in job["warnings"])
    assert service.describe("leaky")["warnings"] == job["warnings"]


def test_an_audit_finds_swapped_labels_and_suggests_the_right_ones(service):
    values = np.random.default_rng(0).choice([-1, 1], (200, 2)) * np.linspace(1, 2, 200)[:, None]
    labels = [["up" if x > 0 else "down", "left" if y > 0 else "right"] for x, y in values]
    truths = list(labels)
    for row in (17, 80, 150):
        labels[row] = [name for name in ("up", "down") if name not in labels[row]]
    labels[3] = None  # left out, which must not shift the numbers of the later rows
    features = [{"key": f"k{n}", "x": x, "y": y} for n, (x, y) in enumerate(values.tolist())]
    body = {"features": features, "labels": labels, "id_column": "key", "limit": 2}
    job = service.finish(service.submit("/audit", algorithm="br", **body))
    first, second = job["result"]["suspects"]

    assert job["kind"] == "audit"
    assert first["score"] >= second["score"]
    for suspect in (first, second):
        row = suspect["row"] - 1
        assert row in (17, 80, 150)
        assert (suspect["id"], suspect["given"]) == (f"k{row}", labels[row])
        assert {*suspect["suggested"]} == {*truths[row]}


def test_typed_columns_survive_the_job_the_store_and_an_import(service, http):
    def row(n):
        return {
            "note": f"ticket {n} asks for {'a refund of the fee' if n % 2 else 'a new password'}",
            "opened": f"2024-01-{1 + n % 28:02}",
            "cast": [f"actor {n % 3}", f"extra {n % 5}"],
            "place": [n % 7 / 7, n % 4 - 1.5, 0.25 * n],
        }

    labels = [["billing" if n % 2 else "login"] + ["famous"] * (n % 3 == 0) for n in range(90)]
    job = service.train(
        "typed-rows", algorithm="cc", features=[*map(row, range(90))], labels=labels
    )
    file = http.get("/models/typed-rows/file").content
    http.put("/models/typed-copy/file", content=file).raise_for_status()
    answers = service.predict("typed-copy", [row(93), row(94)], explain=True)["predictions"]

    assert [*job["data"]["feature_types"].values()] == ["text", "date", "list", "vector"]
    assert [{*answer["labels"]} for answer in answers] == [{"billing", "famous"}, {"login"}]
    assert answers[0]["explanation"]["labels"]["famous"]["for"][0]["value"] == "actor 0"
