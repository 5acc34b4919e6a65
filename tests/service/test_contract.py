"""Every algorithm of the registry, through the same routes."""

import math

import pytest

from core.registry import ALGORITHMS, DEFAULT_ALGORITHM
from tests.service.support import ROWS, answers, problem

FEATURES, LABELS = ROWS["features"], ROWS["label_names"]


@pytest.fixture(scope="module", params=ALGORITHMS)
def name(request, service):
    service.train(request.param, algorithm=request.param, seed=7, **ROWS)
    return request.param


def test_answers_as_the_core_does(service, name):
    model = ALGORITHMS[name](seed=7).fit(FEATURES, ROWS["labels"]).model_
    expected = model.answer(FEATURES[:10])
    predictions = service.predict(name, FEATURES[:10])["predictions"]

    assert [
        [label in p["labels"] for label in LABELS] for p in predictions
    ] == expected.sets.tolist()
    assert [p["log_probability"] for p in predictions] == pytest.approx(
        expected.log_probability, abs=1e-4
    )
    assert [p["exact"] for p in predictions] == expected.exact.tolist()
    assert ("log_joint" in predictions[0]) == model.predictor.generative
    assert ("confidence" in predictions[0]) == (model.held_out is not None)
    assert ("probability" in predictions[0]["estimated"]) == expected.probability_estimated[0]


def test_answers_every_query(service, name):
    query = {"top_k": 3, "marginals": True, "known_labels": [{"label0": True, "label1": False}]}
    (answer,) = service.predict(name, [[None, *FEATURES[0][1:]]], **query)["predictions"]

    assert answer["probability"] == pytest.approx(math.exp(answer["log_probability"]))
    assert answer["marginals"]["label0"] == pytest.approx(1)
    assert answer["marginals"]["label1"] == pytest.approx(0)
    assert len(answer["alternatives"]) <= 2
    for found in (answer, *answer["alternatives"]):
        assert found["labels"][0] == "label0"
        assert "label1" not in found["labels"]


def test_survives_export_and_import(service, http, name):
    file = http.get(f"/models/{name}/file").content
    assert http.put(f"/models/{name}-copy/file", content=file).status_code == 201

    assert answers(service, f"{name}-copy", FEATURES) == answers(service, name, FEATURES)
    described = service.describe(f"{name}-copy")
    assert (described["algorithm"], described["seed"]) == (name, 7)


def test_has_typed_params(service, http, name):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    (schema,) = [s for s in schemas.values() if f"params of `{name}`" in s.get("description", "")]
    # A model lists fine_tune only if it was asked for.
    assert schema["properties"].keys() - {"fine_tune"} == service.describe(name)["params"].keys()

    body = {"name": "typo", "algorithm": name, "params": {"calibrat": True}, **ROWS}
    detail = problem(http.post("/train", json=body), 422, "invalid_request")
    assert "params.calibrat " in detail
    assert "Did you mean 'calibrate'?" in detail


def test_the_default_is_the_registry_s(service):
    assert service.describe("demo")["algorithm"] == DEFAULT_ALGORITHM
