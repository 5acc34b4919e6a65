"""Every query on every model with a closed-form joint, against enumeration."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core import CoreError, Query
from core.query.types import OBJECTIVES
from tests.core.support import (
    CLOSED_FORM,
    all_sets,
    distribution,
    gains,
    generated,
    index_of,
    make,
    scores_of,
)


@cache
def fitted(variant, labels):
    return make(variant).fit(*generated(labels=labels, seed=labels)).model_


def rows_for(labels, seed, missing=0.0, count=6):
    values, _ = generated(labels=labels, seed=labels)
    random = np.random.default_rng(seed)
    values = random.choice(values, count) + random.normal(size=(count, values.shape[1]))
    return np.where(random.random(values.shape) < missing, np.nan, values).astype(np.float32)


@pytest.mark.parametrize("variant", CLOSED_FORM)
@settings(max_examples=40)
@given(
    labels=st.sampled_from([1, 3, 6, 10]),
    seed=st.integers(0, 1000),
    objective=st.sampled_from(OBJECTIVES),
    top_k=st.sampled_from([1, 2, 5, 70]),
    allow_empty=st.booleans(),
    missing=st.sampled_from([0, 0.4]),
    knowing=st.sampled_from([0, 0.3]),
)
def test_answers_agree_with_enumeration(
    variant, labels, seed, objective, top_k, allow_empty, missing, knowing
):
    model, values = fitted(variant, labels), rows_for(labels, seed, missing)
    chances = [knowing / 2, 1 - knowing, knowing / 2]
    known = np.random.default_rng(seed).choice([-1, 0, 1], (len(values), labels), p=chances)
    known[(known < 0).all(axis=1)] = 0
    known = known.astype(np.int8) if knowing else None
    query = Query(
        objective=objective, top_k=top_k, marginals=True, allow_empty=allow_empty, known=known
    )

    answers = model.answer(values, query)

    truth = distribution(scores_of(model, values), known, allow_empty)
    rows, chosen = np.arange(len(values)), index_of(answers.sets)
    assert not answers.probability_estimated.any()
    assert not answers.marginals_estimated.any()
    np.testing.assert_allclose(np.exp(answers.log_probability), truth[rows, chosen], atol=1e-7)
    np.testing.assert_allclose(answers.marginals, truth @ all_sets(labels), atol=1e-7)
    assert objective == "hamming" or (truth[rows, chosen] > 0).all()

    guesses = objective == "exact_match" and variant.split("-")[0] in ("cc", "mcc", "m2cc", "ecc")
    assert answers.exact.all() or guesses
    expected = truth @ gains(objective, labels).T
    shortfall = expected.max(axis=1) - expected[rows, chosen]
    assert (shortfall[answers.exact] < 1e-9).all()

    if top_k > 1:
        listed = np.exp(answers.alternative_log_probabilities)
        of_listed = truth[rows[:, None], index_of(answers.alternatives)]
        np.testing.assert_allclose(listed[listed > 0], of_listed[listed > 0], atol=1e-7)
        truth[rows, chosen] = 0
        others = -np.sort(-np.pad(truth, ((0, 0), (0, top_k))), axis=1)
        np.testing.assert_allclose(listed, others[:, : top_k - 1], atol=1e-7)


@pytest.mark.parametrize("variant", ["pcc", "rcnet", "cnet", "tree_mixture", "ecc-exact", "auto"])
@pytest.mark.parametrize("knowing", [False, True])
def test_beyond_enumeration_proofs_hold_and_estimates_are_near(variant, knowing):
    model, values = fitted(variant, 13), rows_for(13, seed=1, missing=0.2, count=20)
    known = np.zeros((len(values), 13), np.int8)
    known[:, 7] = knowing

    answers = model.answer(values, Query(top_k=3, marginals=True, allow_empty=False, known=known))

    truth = distribution(scores_of(model, values), known, allow_empty=False)
    of_answer = truth[np.arange(len(values)), index_of(answers.sets)]
    assert answers.exact.any()
    np.testing.assert_allclose(of_answer[answers.exact], truth.max(axis=1)[answers.exact])
    errors = np.abs(np.exp(answers.log_probability) - of_answer)
    assert (errors < np.where(answers.probability_estimated, 0.06, 1e-7)).all()
    errors = np.abs(answers.marginals - truth @ all_sets(13)).max(axis=1)
    assert (errors < np.where(answers.marginals_estimated, 0.08, 1e-7)).all()


def test_a_search_that_runs_out_of_budget_claims_no_proof():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(200, 4)), random.random((200, 150)) < 0.4
    model = make("pcc", penalty=50).fit(values, labels).model_

    answers = model.answer(values[:3], Query(top_k=1000, marginals=True))

    assert not answers.exact.any()
    assert answers.marginals_estimated.all()
    assert (np.diff(answers.alternative_log_probabilities) <= 0).all()
    assert len(np.unique(answers.alternatives[0], axis=0)) == 999


@pytest.mark.parametrize("variant", ["br-nb", "rcnet", "pcc-tan", "tree_mixture"])
def test_the_non_empty_rule_survives_an_almost_certain_empty_set(variant):
    labels = np.repeat(np.eye(4, 3, dtype=bool), 50, axis=0)
    flips = np.random.default_rng(0).random((200, 90)) < 0.1
    values = (np.repeat(labels.any(axis=1, keepdims=True), 90, axis=1) ^ flips).astype(np.float32)
    values[:, :60] = np.repeat(labels, 20, axis=1) ^ flips[:, :60]
    model, row = make(variant).fit(values, labels).model_, np.zeros((1, 90), np.float32)

    answers = model.answer(row, Query(allow_empty=False, marginals=True))

    truth = distribution(scores_of(model, row), allow_empty=False)
    np.testing.assert_allclose(np.exp(answers.log_probability), truth.max(axis=1), rtol=1e-5)
    np.testing.assert_allclose(answers.marginals, truth @ all_sets(3), atol=1e-5)


def test_rejecting_every_label_names_the_row():
    known = np.array([[0, 0, 0], [-1, -1, -1]], np.int8)
    with pytest.raises(CoreError, match="row 2"):
        fitted("pcc", 3).answer(rows_for(3, 0, count=2), Query(known=known, allow_empty=False))


@pytest.mark.parametrize("objective", ["f1", "jaccard"])
def test_leaving_out_labels_that_no_sample_holds_keeps_the_answer(objective, monkeypatch):
    model, values = fitted("pcc", 40), rows_for(40, seed=0, count=1)
    known = np.zeros((1, 40), np.int8)
    known[0, :8] = 1, *[-1] * 7
    query = Query(objective=objective, known=known)
    whole = model.answer(values, query).sets

    monkeypatch.setattr("core.query.decisions._MANY_LABELS", 0)

    np.testing.assert_array_equal(model.answer(values, query).sets, whole)


def test_thresholds_and_ranks_follow_the_marginals():
    model, values, thresholds = fitted("pcc", 6), rows_for(6, seed=0), np.linspace(0, 1, 6)

    answers = model.answer(values, Query(thresholds=thresholds, top_labels=3, allow_empty=True))

    marginals = distribution(scores_of(model, values)) @ all_sets(6)
    np.testing.assert_array_equal(answers.sets, marginals >= thresholds)
    np.testing.assert_array_equal(answers.ranked, np.argsort(-marginals)[:, :3])
    np.testing.assert_allclose(answers.ranked_probabilities, -np.sort(-marginals)[:, :3])
    assert answers.marginals is None
