import numpy as np
import pytest
from sklearn.linear_model import Ridge

from core import ALGORITHMS, Query
from core.algorithms.auto.experts import kernel_ridge
from core.algorithms.auto.experts.random_trees import train_trees
from core.metrics import exact_match
from core.model import Model
from tests.core.support import (
    all_sets,
    distribution,
    generated,
    habits,
    index_of,
    make,
    parities,
    rings,
    scores_of,
)

Auto = ALGORITHMS["auto"]


def chosen(model):
    return {c["name"] for c in model.predictor.describe()["candidates"] if c["chosen"]}


@pytest.mark.parametrize("effort", ["fast", "balanced", "best"])
def test_learns_what_a_linear_chain_cannot(effort):
    (values, labels), (unseen, truth) = rings(400), rings(400, seed=1)
    auto = Auto(effort=effort).fit(values, labels)
    assert exact_match(truth, auto.predict(unseen)) > 0.8
    assert exact_match(truth, make("pcc").fit(values, labels).predict(unseen)) < 0.5
    assert chosen(auto.model_) & {"kernel on standard scores", "boosted trees", "random trees"}


def test_finds_thresholds_among_irrelevant_features():
    values = np.random.default_rng(0).normal(size=(1500, 30))
    above = values > 0.3
    labels = np.column_stack([above[:, 0] & above[:, 1], above[:, 2] ^ above[:, 3], above[:, 4]])
    model = Auto().fit(values[:1000], labels[:1000]).model_
    model = Model.from_state(model.to_state(), 30, 3)
    assert exact_match(labels[1000:], model.answer(values[1000:]).sets) > 0.9
    assert "boosted trees" in chosen(model)


def test_random_trees_judge_rows_that_they_did_not_see():
    (values, labels), (unseen, truth) = rings(600), rings(600, seed=1)
    expert, held_out, _ = train_trees(values, labels, samples=50_000, seed=0)
    on_seen, on_unseen = (expert.opinion(rows, rows).shares for rows in (values, unseen))
    held_out_error = np.abs(held_out.shares - labels).mean()
    assert held_out_error == pytest.approx(np.abs(on_unseen - truth).mean(), rel=0.15)
    assert np.abs(on_seen - labels).mean() < 0.8 * held_out_error < 0.2


def test_held_out_scores_foretell_unseen_rows():
    values, labels = generated(3000, features=20, labels=5, noise=1)
    model = Auto().fit(values[:800], labels[:800]).model_
    answers = model.answer(values[800:])
    accuracy = exact_match(labels[800:], answers.sets)
    assert model.held_out.scores.exact_match == pytest.approx(accuracy, abs=0.05)
    assert answers.confidence.mean() == pytest.approx(accuracy, abs=0.05)


def test_claims_nothing_on_noise():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(600, 300)), random.random((600, 2)) < 0.5
    model = Auto().fit(values[:300], labels[:300]).model_
    assert model.answer(values[300:]).confidence.mean() == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize(
    ("generate", "head"), [(parities, "cutset network"), (habits, "common sets")]
)
def test_a_mixture_is_chosen_where_it_helps_and_agrees_with_enumeration(generate, head):
    values, labels = generate(400)
    model = Auto().fit(values, labels).model_
    assert {head, "mixture"} <= chosen(model)
    model = Model.from_state(model.to_state(), model.n_features, model.n_labels)
    rows = np.where(
        np.random.default_rng(1).random((30, values.shape[1])) < 0.2, np.nan, values[:30]
    )

    answers = model.answer(rows, Query(top_k=15, marginals=True, allow_empty=True))

    truth = distribution(scores_of(model, rows.astype(np.float32)))
    ranked = -np.sort(-truth, axis=1)
    assert answers.exact.all()
    np.testing.assert_allclose(truth[np.arange(30), index_of(answers.sets)], ranked[:, 0])
    np.testing.assert_allclose(
        np.exp(answers.alternative_log_probabilities), ranked[:, 1:15], atol=1e-9
    )
    np.testing.assert_allclose(answers.marginals, truth @ all_sets(model.n_labels), atol=1e-9)


@pytest.mark.parametrize("rows", [1, 2, 6])
def test_a_handful_of_rows_still_trains(rows):
    values, labels = np.eye(6)[:rows], np.eye(3)[np.arange(rows) % 3]
    auto = Auto().fit(values, labels)
    np.testing.assert_array_equal(auto.predict(values), labels)
    assert (auto.model_.held_out is not None) == (rows > 1)


def test_the_closed_form_equals_leaving_each_row_out():
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(20, 4)), random.random((20, 2)) < 0.5
    inputs[:4] = np.eye(4)  # centres that are unlike each other need no whitening
    refitted = [
        Ridge(2).fit(np.delete(inputs, row, 0), np.delete(targets, row, 0)).predict(inputs[[row]])
        for row in range(20)
    ]
    ridge = kernel_ridge.Ridge(inputs.astype(np.float32), np.arange(4), targets, penalty=2)
    np.testing.assert_allclose(ridge.left_out(slice(None)), np.vstack(refitted), atol=1e-3)
