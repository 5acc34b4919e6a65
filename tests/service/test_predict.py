import csv
import json
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest

from tests.service.processes import eventually
from tests.service.support import QUICK, ROWS, generated, problem

FEATURES = ROWS["features"]
ROW = FEATURES[0]


def best(reply):
    return [(p["labels"], pytest.approx(p["probability"], rel=1e-4)) for p in reply["predictions"]]


def test_a_plain_answer_has_the_fields_of_the_contract(service):
    reply = service.predict("plain", [ROW])
    (prediction,) = reply.pop("predictions")
    assert reply == {"model": {"name": "plain", "version": 1}, "allow_empty": True, "warnings": []}
    released = {"labels", "probability", "log_probability", "exact", "estimated"}
    assert prediction.keys() == {*released, "unfamiliar"}
    assert (prediction["exact"], prediction["estimated"]) == (True, [])


@pytest.mark.parametrize(("allow_empty", "sets"), [(True, 16), (False, 15)])
def test_alternatives_are_the_other_sets_best_first(service, allow_empty, sets):
    reply = service.predict("plain", [ROW], top_k=1000, allow_empty=allow_empty)
    (answer,) = reply["predictions"]
    listed = [answer, *answer["alternatives"]]
    probabilities = [found["probability"] for found in listed]

    assert reply["allow_empty"] is allow_empty
    assert len({tuple(found["labels"]) for found in listed}) == len(listed) == sets
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)


def test_an_impossible_hamming_optimum_has_no_logarithm(service):
    labels = [[str(row % 6)] for row in range(60)]
    service.train("sixths", algorithm="br", features=[[0]] * 60, labels=labels)
    (answer,) = service.predict("sixths", [[0]], objective="hamming")["predictions"]
    assert (answer["labels"], answer["probability"], answer["log_probability"]) == ([], 0, None)


def test_confidence_is_null_for_a_query_that_it_does_not_cover(service):
    service.train("calibrated", params={"calibrate": True}, **QUICK)
    known = [{}, {"label0": True}, None]
    predictions = service.predict("calibrated", [ROW] * 3, known_labels=known)["predictions"]
    assert [p["confidence"] is None for p in predictions] == [False, True, False]
    assert service.describe("calibrated")["scores"]["hamming"] > 0.7


def test_rows_may_be_named_sparse_or_hold_a_new_category(service, http):
    named = service.predict("demo", [{"hue": "red", "people": 1, "glare": 0.8}])
    assert best(named) == best(service.predict("demo", [[0.8, 1, "red"]]))

    novel = service.predict("demo", [[0.8, 1, "mauve"]])
    assert best(novel) == best(service.predict("demo", [[0.8, 1, None]]))
    assert "mauve" in novel["warnings"][0]

    sparse = http.post("/predict", json={"model": "plain", "sparse_features": [{"1": 2.0}]})
    assert best(sparse.json()) == best(service.predict("plain", [[0, 2, 0, 0, 0]]))


def test_a_row_s_answer_is_the_same_alone_among_others_and_in_bulk(service):
    alone = [best(service.predict("plain", [row]))[0] for row in FEATURES]
    with ThreadPoolExecutor(16) as clients:
        together = list(clients.map(lambda row: service.predict("plain", [row]), FEATURES))
    assert [best(reply)[0] for reply in together] == alone

    # Large enough that both the request and the reply pass through files.
    assert best(service.predict("plain", FEATURES * 1200))[-len(FEATURES) :] == alone
    assert not service.leftovers()


@pytest.mark.parametrize(
    ("change", "status", "code", "cause"),
    [
        ({"model": "absent"}, 404, "model_not_found", "'absent'"),
        ({"model": "plain@9"}, 404, "model_not_found", "no version 9"),
        ({"model": "plain@live"}, 404, "model_not_found", "no alias 'live'"),
        ({"model": "../plain"}, 422, "invalid_request", "name@alias"),
        ({"model": "plain\n"}, 422, "invalid_request", "name@alias"),
        ({"features": [ROW, ROW[:2]]}, 422, "invalid_data", "Row 2"),
        ({"features": []}, 422, "invalid_data", "no rows"),
        ({"top_k": 1001}, 422, "invalid_request", "top_k"),
        ({"top_k": True}, 422, "invalid_request", "top_k"),
        ({"topk": 2}, 422, "invalid_request", "Did you mean 'top_k'?"),
        ({"objective": "best"}, 422, "invalid_request", "jaccard"),
        ({"known_labels": [{}, {}]}, 422, "invalid_request", "for each row"),
        ({"known_labels": [{"Label0": True}]}, 422, "invalid_request", "Did you mean 'label0'?"),
    ],
)
def test_a_bad_request_is_told_its_cause(http, change, status, code, cause):
    response = http.post("/predict", json={"model": "plain", "features": [ROW], **change})
    assert cause in problem(response, status, code)


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"model": "plain", "features": [[NaN]]}'])
def test_a_body_that_is_no_json_object_is_refused(http, body):
    assert http.post("/predict", content=body).status_code == 422


@pytest.mark.parametrize("rows", [2, 40_000])
def test_impossible_known_labels_are_blamed_on_their_row(http, rows):
    known = [None] * (rows - 1) + [dict.fromkeys(ROWS["label_names"], False)]
    body = {"model": "plain", "features": [ROW] * rows, "known_labels": known, "allow_empty": False}
    assert f"row {rows} " in problem(http.post("/predict", json=body), 422, "invalid_data")


def test_csv_keeps_order_and_identifiers_and_holds_no_formula(service, http):
    service.train("hostile", algorithm="br", features=[[0], [9]] * 9, labels=[["=1+1"], ["ok"]] * 9)
    response = http.post(
        "/predict",
        files={"file": b'id,0\n@SUM(A1),0\n-7,9\n"a, b",9\n'},
        data={"model": "hostile", "keep_columns": "id", "marginals": True, "top_k": 2},
        headers={"Accept": "text/csv"},
    )
    records = list(csv.DictReader(StringIO(response.text)))

    assert response.headers["labelset-model"] == "hostile@1"
    assert json.loads(response.headers["labelset-warnings"]) == []
    assert [(record["id"], record["labels"]) for record in records] == [
        ("'@SUM(A1)", '["=1+1"]'),
        ("-7", '["ok"]'),
        ("a, b", '["ok"]'),
    ]
    assert float(records[1]["marginal_ok"]) > 0.5 > float(records[1]["alternative_1_probability"])


def test_small_requests_are_answered_while_a_costly_one_runs_and_its_helper_may_die(service, http):
    wide = generated(200, 5, 174)
    service.train("wide", algorithm="pcc", **wide)
    costly = {"model": "wide", "features": wide["features"] * 3, "top_k": 1000}

    def busiest_helper():
        busy = [h for h in service.children("serving") if h.cpu_percent(0.2) > 20]
        return busy[0] if busy else None

    with ThreadPoolExecutor(1) as background:
        pending = background.submit(http.post, "/predict", json=costly)
        helper = eventually(busiest_helper)
        service.predict("plain", [ROW])
        assert not pending.done()
        helper.kill()
        assert "died" in problem(pending.result(), 503, "unavailable")
    assert len(service.predict("plain", FEATURES * 50)["predictions"]) == 50 * len(FEATURES)
    assert not service.leftovers()
