"""Rules and partly known labels, from the request to the answers."""

import numpy as np
import pytest

from core.query.types import ALL_OBJECTIVES
from tests.service.support import generated, problem

NAMES = ["sea/calm", "sea/rough", "sun", "fog"]
RULES = {
    "hierarchy_separator": "/",
    "exclusive": [["sun", "fog"]],
    "min_labels": 1,
    "max_labels": 3,
}
BODY = {**generated(), "label_names": NAMES}
ROWS = BODY["features"][:30]


def obeys(labels):
    has_parents = "sea" in labels or not {"sea/calm", "sea/rough"} & set(labels)
    return has_parents and not {"sun", "fog"} <= set(labels) and 1 <= len(labels) <= 3


@pytest.fixture(scope="module")
def job(service):
    hidden = np.where(np.random.default_rng(0).random((120, 4)) < 0.2, None, BODY["labels"])
    body = BODY | {"labels": hidden.tolist(), "params": {"effort": "fast"}}
    return service.train("ruled", rules=RULES, **body)


def test_the_job_counts_the_rows_that_break_a_rule(service, job):
    assert "rules are broken by" in str(job)
    assert service.describe("ruled")["rules"]["implies"] == [
        ["sea/calm", "sea"],
        ["sea/rough", "sea"],
    ]


@pytest.mark.parametrize("objective", ALL_OBJECTIVES)
def test_every_answer_and_alternative_obeys_the_rules(service, job, objective):
    reply = service.predict("ruled", ROWS, objective=objective, top_k=32)
    for prediction in reply["predictions"]:
        listed = [prediction, *prediction["alternatives"]]
        assert all(obeys(entry["labels"]) for entry in listed)
        assert sum(entry["probability"] for entry in listed) == pytest.approx(1, abs=1e-4)


def test_known_labels_bring_what_they_imply_or_are_refused(service, job):
    reply = service.predict("ruled", ROWS[:1], known_labels=[{"sea/calm": True}], marginals=True)
    assert reply["predictions"][0]["marginals"]["sea"] == pytest.approx(1)

    known = [{}, {"sea/calm": True, "sea": False}]
    body = {"model": "ruled", "features": ROWS[:2], "known_labels": known}
    assert "row 2" in problem(service.http.post("/predict", json=body), 422, "invalid_data")


def test_rows_to_score_gain_their_implied_labels(service, job):
    result = service.finish(service.submit("/evaluate", model="ruled", **BODY))["result"]
    assert result["scores"]["f1"] > 0.6


@pytest.mark.parametrize(
    "rules", [{"implies": [["sun", "rain"]]}, {"exclusive": [NAMES], "min_labels": 2}]
)
def test_rules_that_cannot_hold_are_refused_at_once(http, rules):
    response = http.post("/train", json={"name": "never", "rules": rules, **BODY})
    assert "rules" in problem(response, 422, "invalid_request")
