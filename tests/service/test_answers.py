"""What a prediction can be asked to add, and the jobs that its promises rest on."""

import csv
import io
import json

import numpy as np
import pytest

from tests.service.support import ROWS, generated, problem

_ALL = generated(1400, 4, 3, seed=5)
LABELS = _ALL["label_names"]
TRAINING, FRESH = (
    {**_ALL, "features": _ALL["features"][rows], "labels": _ALL["labels"][rows]}
    for rows in (slice(0, 900), slice(900, None))
)
NEW = FRESH["features"][:40]


@pytest.fixture(scope="module")
def ask(service):
    service.train("judged", algorithm="cc", params={"calibrate": True}, **TRAINING)
    return lambda rows=NEW, **query: service.predict("judged", rows, **query)


def test_thresholds_choose_labels_by_their_marginals(ask):
    for answer in ask(thresholds={"label0": 0.05}, marginals=True)["predictions"]:
        least = {"label0": 0.05, "label1": 0.5, "label2": 0.5}
        assert answer["labels"] == [n for n, p in answer["marginals"].items() if p >= least[n]]


def test_top_labels_ranks_the_marginals(ask):
    ranked = ask(top_labels=2)["predictions"]
    for answer, other in zip(ranked, ask(marginals=True)["predictions"], strict=True):
        best = sorted(other["marginals"].items(), key=lambda pair: -pair[1])[:2]
        assert "marginals" not in answer
        assert [entry["label"] for entry in answer["ranked"]] == [label for label, _ in best]
        assert answer["ranked"][0]["probability"] == pytest.approx(best[0][1])
    assert len(ask(top_labels=10**9)["predictions"][0]["ranked"]) == len(LABELS)


@pytest.mark.parametrize("objective", ["micro_f1", "macro_f1"])
def test_a_pooled_objective_answers_a_row_alike_in_any_batch(ask, objective):
    together = ask(objective=objective)["predictions"][:5]
    alone = [ask([row], objective=objective)["predictions"][0] for row in NEW[:5]]
    assert [a["labels"] for a in alone] == [a["labels"] for a in together]


def test_accepted_rows_and_coverage_keep_their_promises(ask):
    answers = ask(FRESH["features"], accept=0.8, coverage=0.9)["predictions"]
    truths = [{n for n, on in zip(LABELS, row, strict=True) if on} for row in FRESH["labels"]]
    pairs = list(zip(answers, truths, strict=True))
    right = [set(answer["labels"]) == truth for answer, truth in pairs if answer["accepted"]]
    covered = [{*a["sure"]} <= truth <= {*a["sure"], *a["possible"]} for a, truth in pairs]

    assert 50 < len(right) < len(answers)
    assert np.mean(right) > 0.77
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)
    assert not any({*answer["sure"]} & {*answer["possible"]} for answer in answers)


def test_a_level_out_of_reach_accepts_nothing_and_names_the_best(ask):
    reply = ask(accept=0.9999)
    assert not any(answer["accepted"] for answer in reply["predictions"])
    assert "The best level" in reply["warnings"][-1]


@pytest.mark.parametrize("repeats", [1, 200], ids=["on the loop", "in the pool"])
def test_an_unfamiliar_row_is_never_accepted_and_its_column_is_named(ask, repeats):
    reply = ask([[0.1, 0.2, 900, 0.3], [0.1, 0.2, 0.3, 0.4]] * repeats, accept=0.5)
    odd, usual = reply["predictions"][:2]
    assert (odd["unfamiliar"], odd["accepted"], usual["unfamiliar"]) == (True, False, False)
    (warning,) = reply["warnings"]
    assert f"{repeats} row" in warning
    assert "'2'" in warning


def test_csv_keeps_its_columns_and_appends_what_was_asked(ask, http):
    def post(**fields):
        rows = "0.1,0.2,900,0.3\n"
        form = {"model": "judged", "header": "false", **fields}
        return http.post(
            "/predict", data=form, files={"file": rows}, headers={"Accept": "text/csv"}
        )

    assert post().text.splitlines()[0] == "labels,probability,confidence,exact"
    response = post(accept=0.5, coverage=0.9, top_labels=1)
    (row,) = csv.DictReader(io.StringIO(response.text))
    added = ["accepted", "unfamiliar", "sure", "possible", "ranked_1", "ranked_1_probability"]
    assert list(row)[4:] == added
    assert (row["accepted"], row["unfamiliar"]) == ("false", "true")
    assert "'2'" in json.loads(response.headers["Labelset-Warnings"])[0]
    assert post(thresholds=json.dumps(dict.fromkeys(LABELS, 0))).text.count("|") == 2


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"accept": 0.9}, "calibrate"),
        ({"coverage": 0.9}, "calibrate"),
        ({"objective": "macro_f1"}, "calibrate"),
        ({"accept": 90}, "accept"),
        ({"thresholds": {"label00": 0.1}}, "Did you mean 'label0'"),
        ({"thresholds": {}, "objective": "f1"}, "not both"),
    ],
)
def test_what_a_model_cannot_honour_is_refused(http, query, cause):
    body = {"model": "plain", "features": ROWS["features"][:1], **query}
    assert cause in problem(http.post("/predict", json=body), 422, "invalid_request")


def test_calibration_adds_a_version_with_guarantees_and_a_retry_adds_none(service, http):
    def calibrate(rows, **headers):
        return http.post("/models/later/calibration?wait=60", json=rows, headers=headers)

    service.train("later", algorithm="br", **TRAINING)
    assert "trained on 900" in problem(calibrate(TRAINING), 422, "invalid_data")
    job, retried = (calibrate(FRESH, **{"Idempotency-Key": "later"}).json() for _ in range(2))
    before = service.predict("later@1", NEW)["predictions"]
    after = service.predict("later", NEW, accept=0.6)["predictions"]

    assert (job["kind"], job["model"]["version"], retried["id"]) == ("calibrate", 2, job["id"])
    assert [a["probability"] for a in after] == pytest.approx([a["probability"] for a in before])
    assert any(answer["accepted"] for answer in after)


def test_drift_names_the_column_that_moved(ask, service):
    def check(rows):
        return service.finish(service.submit("/drift", model="judged", features=rows))["result"]

    moved = check(np.add(FRESH["features"], [0, 1.5, 0, 0]).tolist())
    assert [column["name"] for column in moved["columns"] if column["drifted"]] == ["1"]
    assert moved["columns"][0]["name"] == "1"
    assert {label["name"] for label in moved["labels"]} == {*LABELS}
    assert not any(column["drifted"] for column in check(FRESH["features"])["columns"])
