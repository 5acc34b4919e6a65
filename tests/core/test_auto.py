from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array, random_array
from sklearn.linear_model import Ridge

from benchmarks.data import DataFolder
from core import ALGORITHMS, Query
from core.algorithms.auto.experts import kernel, neural, svm
from core.algorithms.auto.experts.base import Batch, Correlations
from core.algorithms.auto.experts.neural import train_neural
from core.algorithms.auto.experts.random_trees import train_trees
from core.algorithms.auto.experts.svm import Machines, Rows, fit_in_row_space, fit_machines
from core.examples import Examples
from core.model import Model
from tests.core.support import (
    all_sets,
    distribution,
    generated,
    generated_text,
    habits,
    index_of,
    make,
    problem_of,
    rings,
    scores_of,
)

Auto = ALGORITHMS["auto"]


def exact_match(truth, predicted):
    return (truth == predicted).all(axis=1).mean()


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


def test_held_out_scores_foretell_unseen_rows():
    values, labels = generated(3000, features=20, labels=5, noise=1)
    model = Auto().fit(values[:800], labels[:800]).model_
    answers = model.answer(values[800:])
    accuracy = exact_match(labels[800:], answers.sets)
    assert model.held_out.scores.exact_match == pytest.approx(accuracy, abs=0.05)
    assert answers.confidence.mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(("rows", "folds"), [(9_000, 3), (21_000, 2), (39_000, 1)])
def test_folds_stop_once_enough_sparse_rows_are_held_out(rows, folds):
    random = np.random.default_rng(0)
    values = random_array((rows, 3_000), density=0.002, format="csr", rng=random)
    problem = problem_of(values, random.random((rows, 2)) < 0.3)
    assert len(problem.splits) == len(problem.few_splits) == folds


def test_claims_nothing_on_noise():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(600, 300)), random.random((600, 2)) < 0.5
    model = Auto().fit(values[:300], labels[:300]).model_
    assert model.answer(values[300:]).confidence.mean() == pytest.approx(0.25, abs=0.07)


def test_random_trees_judge_rows_that_they_did_not_see():
    values, labels = rings(1200)
    whole = problem_of(values, labels)
    problem = replace(problem_of(values[:600], labels[:600]), matrix=whole.matrix[:600])
    expert, held_out, *_ = train_trees(problem, samples=50_000)
    errors = np.abs(expert.predict(Batch(values, whole.matrix)).shares - labels)
    held_out_error = np.abs(held_out.shares - labels[:600]).mean()
    assert held_out_error == pytest.approx(errors[600:].mean(), rel=0.2)
    assert errors[:600].mean() < 0.8 * held_out_error < 0.2


def test_random_trees_find_nothing_in_wide_noise():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(90, 20_000)), random.random((90, 1)) < 0.5
    shares = train_trees(problem_of(values, labels), samples=120_000).held_out.shares
    assert np.corrcoef(shares[:, 0], labels[:, 0])[0, 1] < 0.3


def test_a_mixture_is_chosen_where_it_helps_and_agrees_with_enumeration():
    values, labels = habits(400)
    model = Auto().fit(values, labels).model_
    assert {"common sets", "mixture"} <= chosen(model)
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


def test_the_kernel_ridge_fits_the_known_cells_of_its_weighted_training_rows():
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(60, 4)), random.random((60, 2)) < 0.5
    inputs[:4] = np.eye(4)  # centres that are unlike each other need no whitening
    weights, known = random.uniform(0.5, 2, 60), random.random((60, 2)) < 0.7
    ridge = kernel.Ridge(inputs.astype(np.float32), np.arange(4), targets, 2, weights, known)
    predicted = ridge.predict(np.arange(45), np.arange(45, 60))
    for label in range(2):
        rows = np.flatnonzero(known[:45, label])
        expected = Ridge(2).fit(inputs[rows], targets[rows, label], weights[rows])
        np.testing.assert_allclose(predicted[:, label], expected.predict(inputs[45:]), atol=2e-3)


@pytest.mark.parametrize("in_rows", [False, True])
def test_a_support_vector_machine_comes_near_the_least_loss(in_rows):
    counts, labels = generated_text(400)
    matrix, signs = np.c_[counts, np.ones(400)], np.where(labels.T, 1, -1)
    random = np.random.default_rng(0)
    cases = random.integers(3, size=signs.shape).astype(np.float32)
    variances = random.uniform(0.5, 2, (4, 61)).astype(np.float32)
    start = Machines(np.zeros_like(variances), np.zeros_like(cases))
    task = Rows(csr_array(counts)), labels.T, cases, variances, 3
    fitted = fit_in_row_space(*task) if in_rows else fit_machines(*task, start)
    np.testing.assert_allclose(fitted.scores, fitted.weights @ matrix.T - 1, atol=1e-4)

    def loss(weights, label):
        slack = np.maximum(1 - signs[label] * (matrix @ weights - 1), 0)
        return cases[label] @ slack**2 + 3 * (weights**2 / variances[label]).sum()

    for label, weights in enumerate(fitted.weights):
        assert loss(weights, label) < 1.01 * minimize(loss, weights, label, "L-BFGS-B").fun


@pytest.mark.parametrize("in_rows", [False, True])
def test_folds_that_are_fitted_together_do_not_see_their_own_labels(in_rows, monkeypatch):
    monkeypatch.setattr(svm, "_best_penalty", lambda *_: 3)
    problem = problem_of(*generated_text(400))
    problem = replace(problem, plan=replace(problem.plan, solves_in_rows=in_rows))
    test, flipped = problem.splits[1].test, problem.labels.copy()
    flipped[test] ^= True
    other = replace(problem, examples=replace(problem.examples, targets=flipped))
    before, after = (svm.train_svm(own, focus=1).held_out.logits for own in (problem, other))
    # In the rows' space all folds stop together, so the others' labels can add a step.
    assert abs(before - after)[test].mean() < 0.05 * abs(before - after).mean()


@pytest.mark.parametrize(("least", "chosen", "refined"), [(8, 6, 8), (11, 18, 11), (200, 54, 54)])
def test_the_svm_s_penalty_falls_between_two_that_were_tried(least, chosen, refined):
    losses = {penalty: 1 + np.log(penalty / least) ** 2 for penalty in (6, 2, 18, 54)}
    assert svm._refined(chosen, losses) == pytest.approx(refined)


def test_a_constant_column_has_no_relevance():
    problem = problem_of(*rings(200))
    matrix = np.hstack([problem.matrix, np.full((200, 1), 0.3, np.float32)])
    assert Correlations(matrix).overall(problem.centred()).argmin() == 3


def test_the_neural_network_learns_a_product():
    values = np.random.default_rng(0).normal(size=(3000, 4))
    labels = values[:, :2] * values[:, 2:] > 0
    held_out = train_neural(problem_of(values, labels), samples=150_000).held_out
    assert ((held_out.logits > 0) == labels).mean() > 0.93


def test_a_network_asks_for_a_second_round_only_while_it_still_learns():
    random = np.random.default_rng(0)
    values = random.normal(size=(1500, 4))
    learnable, noise = values[:, :2] * values[:, 2:] > 0, random.random((1500, 2)) < 0.5
    assert not train_neural(problem_of(values, learnable), samples=10_000).is_complete
    assert train_neural(problem_of(values, noise), samples=100_000).is_complete


def test_a_network_learns_the_same_from_sparse_and_dense_inputs(monkeypatch):
    problem, found = problem_of(*generated_text(400)), []
    for share in (0, 1):
        monkeypatch.setattr(neural, "_DENSE_FROM", share)
        found.append(train_neural(problem, samples=4_000).held_out.logits)
    assert problem.features.is_sparse
    np.testing.assert_allclose(*found, atol=1e-2)


def test_with_many_rows_the_neural_network_ignores_idle_columns():
    values = np.random.default_rng(0).normal(size=(80_000, 12))
    labels = values[:, :2] * values[:, 2:4] + 0.3 * values[:, 10:] > 0
    problem = problem_of(values[:, :10], labels)
    weights = abs(train_neural(problem, samples=450_000).expert.networks[0].layers[0].weights)
    assert np.median(weights[4:]) < 0.01 * weights[:4].mean()


def test_unknown_labels_do_not_count_as_off():
    values, labels = generated(1400)
    hidden = np.where(np.random.default_rng(0).random((600, 4)) < 0.5, np.nan, labels[:600])
    whole, partial = (Auto().fit(values[:600], given) for given in (labels[:600], hidden))
    rates = [auto.predict_proba(values[600:]).mean(axis=0) for auto in (whole, partial)]
    np.testing.assert_allclose(*rates, atol=0.05)
    assert (
        partial.score(values[600:], labels[600:]) > whole.score(values[600:], labels[600:]) - 0.04
    )


def test_a_row_counts_by_its_weight():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(600, 3)), random.random((600, 2)) < 0.5
    auto = Auto().fit(values, labels, sample_weight=np.where(labels[:, 0], 400, 100))
    rates = auto.predict_proba(random.normal(size=(200, 3))).mean(axis=0)
    np.testing.assert_allclose(rates, [0.8, 0.5], atol=0.06)


@pytest.mark.parametrize("role", ["groups", "times"])
def test_no_expert_is_judged_on_an_entity_that_it_has_seen(role):
    random = np.random.default_rng(0)
    entities = np.arange(100).repeat(5)
    values = random.normal(size=(100, 8))[entities] + random.normal(0, 0.01, (500, 8))
    examples = Examples.checked(values, (random.random((100, 2)) < 0.5)[entities])
    roles = {role: entities if role == "groups" else entities.astype(float)}
    assert Auto().fit_examples(examples).held_out.scores.exact_match > 0.9
    assert Auto().fit_examples(replace(examples, **roles)).held_out.scores.exact_match < 0.45


@pytest.mark.parametrize("columns", [31, 32, 200])
def test_amounts_that_are_mostly_zero_meet_no_cliff(columns):
    random = np.random.default_rng(0)
    values = random.lognormal(4, 1, (1800, columns)) * (random.random((1800, columns)) < 0.12)
    labels = (values[:, :3] > 30) & (values[:, :3] < 100)
    assert Auto().fit(values[:1200], labels[:1200]).score(values[1200:], labels[1200:]) > 0.96


def test_irrelevant_indicators_do_not_drown_the_numbers():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(2000, 4))
    labels = numbers @ random.normal(size=(4, 3)) > 0
    scores = [
        Auto().fit(values[:1000], labels[:1000]).score(values[1000:], labels[1000:])
        for values in (numbers, np.c_[numbers, np.eye(60)[random.integers(60, size=2000)]])
    ]
    assert scores[1] > scores[0] - 0.02


@pytest.mark.parametrize(("name", "least"), [("medical", 0.70), ("emotions", 0.33)])
def test_keeps_its_accuracy_on_public_data(data_folder, name, least):
    seen, unseen = DataFolder(data_folder).load("raw", name).splits()[0]
    assert Auto().fit(seen.values, seen.labels).score(unseen.values, unseen.labels) > least
