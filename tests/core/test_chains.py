import weakref

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.naive_bayes import BernoulliNB

from core import Query
from core.algorithms.chains.learners import LogisticLearner
from core.algorithms.chains.order_search import predecessors
from core.arrays import to_dense
from core.examples import Examples
from core.monitor import Monitor
from tests.core.support import (
    all_sets,
    assert_same_answers,
    generated,
    generated_text,
    index_of,
    make,
    scores_of,
)


@pytest.mark.parametrize("generate", [generated, generated_text])
def test_a_chain_matches_scikit_learn_on_the_same_features(generate):
    values, labels = generate(rows=300)
    ours = make("cc", penalty=0.3).fit(values, labels)
    links = ours.model_.predictor.links
    mapped = to_dense(links.features.transform(values))
    theirs = ClassifierChain(LogisticRegression(C=1 / 0.3, tol=1e-9)).fit(mapped, labels)
    for weights, link in zip(links.weights[0].T, theirs.estimators_, strict=True):
        error = weights[: link.coef_.size] - link.coef_[0]
        assert np.linalg.norm(error) < 0.02 * np.linalg.norm(link.coef_)
    assert (ours.predict(values) == theirs.predict(mapped)).mean() > 0.995


def test_a_chain_multiplies_its_links():
    values, labels = generated()
    model = make("m2cc").fit(values, labels).model_
    links, sets = model.predictor.links, all_sets(4)
    inputs = np.hstack(
        [np.repeat(links.features.transform(values[:1]), 16, 0), sets, np.ones((16, 1))]
    )
    on = expit(inputs @ links.weights[0])
    product = np.where(sets, on, 1 - on).prod(axis=1)
    np.testing.assert_allclose(np.exp(scores_of(model, values[:1])[0]), product)
    assert product.sum() == pytest.approx(1)


def test_naive_bayes_matches_scikit_learn():
    values, labels = generated(300)
    values = values > 0
    ours = make("br-nb").fit(values, labels).predict_proba(values)
    for label, column in zip(labels.T, ours.T, strict=True):
        prior = (np.bincount(label) + 1) / 302
        theirs = BernoulliNB(class_prior=prior).fit(values, label).predict_proba(values)
        np.testing.assert_allclose(column, theirs[:, 1], atol=1e-5)


def test_tan_learns_what_naive_bayes_cannot():
    values = np.random.default_rng(0).random((400, 5)) < 0.5
    label = values[:, [1]] ^ values[:, [3]]
    assert (make("br", base="tan").fit(values, label).predict(values) == label).all()
    assert (make("br-nb").fit(values, label).predict(values) == label).mean() < 0.7


def test_a_tan_chain_is_a_chain_of_tan_models_that_take_the_labels_as_features():
    values, labels = generated(300, labels=7)
    values = values > 0.3
    expected = np.zeros(len(values))
    for place, label in enumerate(labels.T):
        inputs = np.hstack([values, labels[:, :place]])
        link = make("br", base="tan").fit(inputs, label[:, None])
        on = link.predict_proba(inputs)[:, 0]
        expected += np.log(np.where(label, on, 1 - on))
    model = make("cc", base="tan").fit(values, labels).model_
    ((_, chain),) = model.predictor.posteriors(values.astype(np.float32))
    np.testing.assert_allclose(chain.score(labels[:, None])[:, 0], expected, atol=1e-4)


def test_a_tan_chain_whose_labels_pair_with_bits_and_labels_agrees_with_enumeration():
    values, labels = generated(300, labels=7)
    model = make("m2cc", base="tan").fit(values, labels).model_
    ((_, chain),) = model.predictor.posteriors(values[:20])
    assert chain.pairing.by_row.any()
    assert chain.pairing.with_partner.any()
    chances = np.exp(chain.score(all_sets(7)[None]))
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(np.exp(chain.best(5).scores), -np.sort(-chances)[:, :5])
    drawn = chain.take(np.array([3, 11])).sample(20_000, seed=0).sets
    np.testing.assert_allclose(drawn.mean(axis=1), chances[[3, 11]] @ all_sets(7), atol=0.015)


def test_a_tan_chain_s_mean_coupling_is_a_label_s_average_effect_on_a_link():
    values, labels = generated(300, labels=7)
    links = make("cc", base="tan").fit(values, labels).model_.predictor.links
    for label, switch in enumerate(np.eye(7, dtype=bool)):
        on, off = (
            links.pairs.logits(links.bits(values), s) for s in (labels | switch, labels & ~switch)
        )
        effects = links.coupling[0, :, label] + (on - off)[0].mean(axis=1)
        np.testing.assert_allclose(links.mean_coupling[0, :, label], effects, atol=1e-9)


def test_sampling_lies_between_greedy_and_exact():
    values, labels = generated(300, labels=8, noise=2)
    greedy, sampled, exact = (
        make(name).fit(values, labels).model_.answer(values).log_probability
        for name in ("cc", "mcc", "pcc")
    )
    assert (greedy <= sampled + 1e-12).all()
    assert (sampled <= exact + 1e-12).all()
    assert greedy.mean() < sampled.mean()


def test_an_ensemble_votes():
    values, labels = generated()
    ensemble = make("ecc").fit(values, labels)
    (part,) = ensemble.model_.predictor.posteriors(values)
    votes = sum(chain.guesses().sets[:, 0].astype(int) for chain in part.posterior.components)
    np.testing.assert_array_equal(ensemble.predict(values), votes >= 2)


def test_gibbs_frequencies_approach_the_samplers_stationary_distribution():
    values, labels = generated(labels=3)
    model = make("cdn", sweeps=10_000).fit(values, labels).model_
    links, sets = model.predictor.links, all_sets(3)
    on = expit(links.logits(values[:1])[0, :, 0] + sets @ links.coupling[0].T)
    sweep = np.eye(8)
    for label in range(3):
        step = np.zeros((8, 8))
        for value, chance in ((True, on[:, label]), (False, 1 - on[:, label])):
            step[np.arange(8), index_of(np.where(np.arange(3) == label, value, sets))] = chance
        sweep = sweep @ step
    stationary = np.linalg.matrix_power(sweep, 200)[0]

    answers = model.answer(values[:1], Query(marginals=True))

    np.testing.assert_allclose(answers.marginals[0], stationary @ sets, atol=0.03)
    assert answers.probability_estimated.all()
    assert answers.marginals_estimated.all()
    assert not answers.exact.any()


def test_wide_sparse_rows_stay_sparse():
    random = np.random.default_rng(0)
    labels = random.random((2000, 3)) < 0.4
    columns = np.hstack([np.arange(3) + 3 * labels, random.integers(6, 2_000_000, (2000, 5))])
    values = csr_array(
        (np.ones(columns.size), columns.ravel(), np.arange(2001) * 8), (2000, 2_000_000)
    )
    assert (make("pcc").fit(values, labels).predict(values) == labels).mean() > 0.99


class Interrupted(Exception):
    pass


class Recorder(Monitor):
    def __init__(self, checkpoint=None, stop_at=None):
        self.checkpoint, self.stop_at, self.seen = checkpoint, stop_at, []

    def progress(self, done, total):
        self.seen.append(done)
        if self.stop_at is not None and done >= self.stop_at:
            raise Interrupted

    def save(self, checkpoint):
        self.checkpoint = checkpoint

    def load(self):
        return self.checkpoint


@pytest.mark.parametrize(("restarts", "stop_at"), [(1, 20), (3, 60), (3, 140)])
def test_an_order_search_resumes_to_the_same_model(restarts, stop_at):
    values, labels = generated(labels=7)
    search = make("m2cc", order_iterations=60, restarts=restarts)
    expected = search.fit(values, labels).model_.predictor
    first = Recorder(stop_at=stop_at)
    with pytest.raises(Interrupted):
        search.fit(values, labels, monitor=first)
    second = Recorder(first.checkpoint)

    resumed = search.fit(values, labels, monitor=second).model_.predictor

    assert (second.seen[0], second.seen[-1]) == (first.seen[-1], 60 * restarts)
    np.testing.assert_array_equal(resumed.links.weights, expected.links.weights)
    np.testing.assert_array_equal(resumed.search_trace, expected.search_trace)


def test_the_search_improves_its_payoff_and_ends_with_its_orders_own_links():
    values, labels = generated(labels=7)
    model = make("m2cc", order_iterations=40).fit(values, labels).model_
    trace, (order,) = model.predictor.search_trace, model.predictor.orders
    assert len(trace) == 41
    assert (np.diff(trace) >= 0).all()
    assert trace[-1] > trace[0]
    payoff = np.exp(model.log_probability(values, labels)).mean()
    assert np.exp(trace[-1]) == pytest.approx(payoff, rel=0.01)
    afresh = LogisticLearner(Examples(values, labels), None).fit_all(predecessors(order))
    np.testing.assert_allclose(model.predictor.links.weights[0], afresh, atol=0.03)


@pytest.mark.parametrize("penalty", [0.1, 1e6])
def test_one_row_gets_the_answer_that_it_gets_in_a_batch(penalty):
    """Under the heavy penalty, labels that are on in half the rows are all but tied."""
    values, labels = generated(200, labels=9, noise=2)
    labels[:, [2, 5]] = all_sets(2).repeat(50, axis=0)
    model = make("pcc", penalty=penalty).fit(values, labels).model_
    together = model.answer(values)
    for row in range(len(values)):
        assert_same_answers(together[row : row + 1], model.answer(values[[row]]))


def test_a_learner_s_rows_are_freed_with_it_and_wait_for_no_collection():
    learner = LogisticLearner(Examples.checked(*generated()), penalty=None)
    rows = weakref.ref(learner.own_rows)
    del learner
    assert rows() is None


@pytest.mark.parametrize("variant", ["m2cc", "m2cc-held-out"])
def test_restarts_that_run_apart_give_the_model_of_one_run(variant):
    values, labels = generated(labels=7)
    partial = np.where(np.random.default_rng(0).random(labels.shape) < 0.1, np.nan, labels)
    examples, search = Examples.checked(values, partial), make(variant, restarts=4, calibrate=True)
    results = [search.run_restart(examples, None, number) for number in range(4)]
    traces = [result.arrays["order_search.trace"] for result in results]

    apart, together = search.fit_best(examples, None, results), search.fit_examples(examples)

    assert_same_answers(apart.answer(values), together.answer(values), atol=0)
    assert len({trace[-1] for trace in traces}) == 4
    assert together.predictor.search_trace[-1] == max(trace[-1] for trace in traces)
    once = make(variant).fit_examples(examples)
    np.testing.assert_array_equal(once.predictor.search_trace, traces[0])
