import numpy as np
import pytest
from sklearn import metrics

from core.folds import stratified_folds
from core.registry import ALGORITHMS
from tests.service.support import ROWS, problem

VALUES, TRUTH, LABELS = np.array(ROWS["features"]), np.array(ROWS["labels"]), ROWS["label_names"]


def test_scores_a_stored_model_as_scikit_learn_would(service):
    job = service.finish(service.submit("/evaluate", model="plain", objective="f1", **ROWS))
    predictions = service.predict("plain", ROWS["features"], objective="f1")["predictions"]
    predicted = np.array([[label in p["labels"] for label in LABELS] for p in predictions])
    scores, per_label = job["result"]["scores"], job["result"]["per_label"]

    assert job["model"] == {"name": "plain", "version": 1}
    assert scores["exact_match"] == pytest.approx(metrics.accuracy_score(TRUTH, predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(TRUTH, predicted, average="macro"))
    assert [per_label[label]["precision"] for label in LABELS] == pytest.approx(
        metrics.precision_score(TRUTH, predicted, average=None)
    )
    assert job["data"]["label_cardinality"] == pytest.approx(TRUTH.sum(axis=1).mean())
    assert job["data"]["distinct_label_sets"] == len(np.unique(TRUTH, axis=0))


def test_a_label_first_met_in_evaluation_is_missed_and_named(service):
    rows = {"features": ROWS["features"][:2], "labels": [["label0", "novel"], []]}
    job = service.finish(service.submit("/evaluate", model="plain", **rows))
    assert job["result"]["per_label"]["novel"]["recall"] == 0
    assert "novel" in job["warnings"][0]


def test_ranks_algorithms_on_the_same_folds(service):
    crippled = {"algorithm": "br", "params": {"penalty": 1000}}
    options = {"algorithms": [crippled, "cc"], "folds": 3, "seed": 4}
    job = service.finish(service.submit("/evaluate", **options, **ROWS))
    first, second = job["result"]["ranking"]

    folds, expected = stratified_folds(TRUTH.astype(bool), 3, 4), []
    for unseen in (folds == fold for fold in range(3)):
        chain = ALGORITHMS["cc"](seed=4).fit(VALUES[~unseen], TRUTH[~unseen])
        expected.append(metrics.accuracy_score(TRUTH[unseen], chain.predict(VALUES[unseen])))

    assert job["progress"] == {"done": 6, "total": 6}
    assert (first["rank"], first["algorithm"], second["params"]["penalty"]) == (1, "cc", 1000)
    assert [fold["exact_match"] for fold in first["fold_scores"]] == pytest.approx(expected)
    assert first["scores"]["exact_match"] == pytest.approx(np.mean(expected))
    assert first["spread"]["exact_match"] == pytest.approx(np.std(expected, ddof=1))
    assert [first["per_label"][label]["support"] for label in LABELS] == TRUTH.sum(axis=0).tolist()


@pytest.mark.parametrize(
    ("options", "status", "code", "cause"),
    [
        ({}, 422, "invalid_request", "either model"),
        ({"model": "plain", "algorithms": ["br"]}, 422, "invalid_request", "either model"),
        ({"model": "absent"}, 404, "model_not_found", "absent"),
        ({"algorithms": []}, 422, "invalid_request", "algorithms"),
        ({"algorithms": ["br", "svm"]}, 422, "invalid_request", "algorithms.1"),
        ({"algorithms": ["br"], "folds": 9}, 422, "invalid_data", "9 folds"),
    ],
)
def test_a_bad_request_is_told_its_cause(http, options, status, code, cause):
    rows = {**ROWS, "features": ROWS["features"][:8], "labels": ROWS["labels"][:8]}
    assert cause in problem(http.post("/evaluate", json=options | rows), status, code)


def test_ranking_scores_agree_with_scikit_learn_and_training_rows_are_counted(service):
    job = service.finish(service.submit("/evaluate", model="plain", **ROWS))
    predictions = service.predict("plain", ROWS["features"], marginals=True)["predictions"]
    chances = np.array([list(p["marginals"].values()) for p in predictions])
    scores = job["result"]["scores"]

    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(TRUTH, chances), abs=1e-3)
    assert scores["precision_at_1"] == pytest.approx(TRUTH[range(120), chances.argmax(1)].mean())
    assert job["result"]["trained_rows"] == 120
    assert "trained on 120 of these 120 rows" in job["warnings"][0]
    assert "comparison" not in job["result"]


def test_a_baseline_with_other_columns_and_labels_is_compared_on_the_same_rows(service):
    features = [dict(zip("abcde", row, strict=True)) for row in ROWS["features"]]
    tags = [np.array(LABELS)[row > 0].tolist() for row in TRUTH]
    service.train("paired", algorithm="br", features=features, labels=tags)
    poorer = {"features": [{"e": row["e"]} for row in features], "labels": [["old"], *tags[1:]]}
    service.train("paired", algorithm="br", **poorer)

    def result(**models):
        job = service.submit("/evaluate", features=features, labels=tags, **models)
        return service.finish(job)["result"]

    both, alone = result(model="paired@1", baseline="paired"), result(model="paired")
    gain = both["comparison"]["exact_match"]
    assert both["baseline"] == {"name": "paired", "version": 2}
    assert 0 < gain["low"] < gain["difference"] < gain["high"]
    assert gain["difference"] == pytest.approx(
        both["scores"]["exact_match"] - alone["scores"]["exact_match"]
    )


def test_groups_bound_the_folds(service):
    features = [[*row, f"site{number % 3}"] for number, row in enumerate(ROWS["features"])]
    body = {**ROWS, "features": features, "feature_names": [*"abcde", "site"]}
    job = service.finish(
        service.submit("/evaluate", algorithms=["br"], group_column="site", **body)
    )
    assert job["result"]["folds"] == len(job["result"]["ranking"][0]["fold_scores"]) == 3
    assert "3 folds and not 5" in job["warnings"][0]
    assert job["data"]["features"] == 5


def test_a_retry_gets_its_job_though_the_model_has_a_newer_version(service, http):
    def evaluate(**changes):
        body = {"model": "retrained-between", **ROWS, **changes}
        return http.post(
            "/evaluate?wait=60", json=body, headers={"Idempotency-Key": "retrained-between"}
        )

    service.train("retrained-between", algorithm="br", **ROWS)
    first = evaluate().json()
    service.train(
        "retrained-between", algorithm="br", **ROWS | {"features": VALUES[:, :2].tolist()}
    )
    assert evaluate().json() == first
    problem(evaluate(objective="f1"), 422, "idempotency_key_reused")
