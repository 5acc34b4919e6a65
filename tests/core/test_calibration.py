from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from core import CoreError, Query
from core.calibration.confidence import Calibration
from core.calibration.guarantees import Acceptance, Coverage, worst_errors
from core.calibration.thresholds import Thresholds
from core.examples import Examples
from core.model import Model
from core.query.rules import Rules
from core.query.types import ALL_OBJECTIVES
from tests.core.support import assert_same_answers, generated, make

VALUES, LABELS = generated(5000, noise=0.3)
NEW, TRUTH = VALUES[2000:], LABELS[2000:]


@pytest.fixture(scope="module")
def model():
    fitted = make("pcc", calibrate=True).fit(VALUES[:2000], LABELS[:2000]).model_
    return Model.from_state(fitted.to_state(), 6, 4)


def right(answers, truth=TRUTH):
    return (answers.sets == truth).all(axis=1)


def acceptance(chances, correct):
    return Acceptance.of("exact_match", Calibration(1.0, 1.0, 0.0), np.log(chances), correct)


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    chances = random.uniform(0.05, 0.95, 5000)
    claimed = np.log(expit(3 * logit(chances) + 1))
    calibration = Calibration.fit(claimed, random.random(5000) < chances)
    assert np.abs(calibration(claimed) - chances).mean() < 0.02


def test_confidence_is_nearer_the_truth_than_a_generative_probability():
    values, labels = generated(3000, features=40)
    model = make("rcnet", calibrate=True).fit(values[:1000], labels[:1000]).model_
    answers = model.answer(values[1000:])
    accuracy = right(answers, labels[1000:]).mean()
    assert abs(answers.confidence.mean() - accuracy) < 0.04
    assert np.exp(answers.log_probability).mean() > accuracy + 0.1


@pytest.mark.parametrize("objective", ALL_OBJECTIVES)
def test_every_objective_keeps_its_promises_whatever_the_batch(model, objective):
    query = Query(objective=objective, accept=0.85, coverage=0.9)
    answers = model.answer(NEW, query)
    assert answers.confidence.mean() == pytest.approx(right(answers).mean(), abs=0.04)
    assert answers.accepted.mean() > 0.3
    assert right(answers)[answers.accepted].mean() > 0.84
    covered = (answers.sure <= TRUTH) & (answers.sure | answers.possible >= TRUTH)
    assert covered.all(axis=1).mean() == pytest.approx(0.9, abs=0.025)
    assert not (answers.sure & answers.possible).any()
    assert answers.marginals is None
    assert_same_answers(model.answer(NEW[7:8], query), answers[7:8])


def test_acceptance_breaks_its_promise_in_at_most_a_tenth_of_draws():
    """Chances are uniform from 0.5 to 1, so those above c are right (1 + c) / 2 of the time."""
    random, lowest = np.random.default_rng(0), []
    for _ in range(400):
        chances = random.uniform(0.5, 1, 2000)
        cutoff = acceptance(chances, random.random(2000) < chances).cutoff(0.9)
        lowest.append(np.exp(cutoff.log_probability) if cutoff else 1)
    assert np.mean(np.less(lowest, 0.8)) <= 0.1
    assert np.mean(lowest) < 0.85


def test_early_errors_do_not_stall_acceptance():
    correct = np.arange(1000) >= 8
    assert acceptance(np.linspace(0.99, 0.5, 1000), correct).cutoff(0.95).share > 0.99


def test_few_rows_guarantee_only_a_low_level():
    record = acceptance(np.linspace(0.9, 0.5, 20), np.ones(20, bool))
    assert record.cutoff(0.9) is None
    assert record.best_level == 0.89  # 0.89 ** 20 < 0.1 < 0.9 ** 20


def test_no_cutoff_parts_equal_answers():
    assert acceptance(np.ones(400), np.arange(400) < 300).cutoff(0.9) is None


def test_coverage_holds_with_few_rows():
    random = np.random.default_rng(0)
    marginals = random.random((3000, 20, 3))
    truth, covered = random.random(marginals.shape) < marginals, []
    for own, labels in zip(marginals, truth, strict=True):
        coverage = Coverage(np.sort(worst_errors(own[1:], labels[1:])))
        sure, possible = coverage.bounds(own[:1], 0.9)
        covered.append(((sure <= labels[0]) & (labels[0] <= sure | possible)).all())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)
    assert coverage.bounds(own, 0.99)[1].all()


def test_copies_of_rows_add_no_confidence_and_no_evidence():
    values, labels = generated(1600, features=80, noise=1.5)
    rows = np.arange(100).repeat(4)
    model = make("pcc", calibrate=True).fit(values[rows], labels[rows]).model_
    answers = model.answer(values[100:])
    assert answers.confidence.mean() == pytest.approx(right(answers, labels[100:]).mean(), abs=0.1)
    assert model.held_out.acceptance().rows == 100


def test_unknown_labels_do_not_raise_confidence():
    values, labels = generated(4000)
    hidden = np.where(np.random.default_rng(0).random((2000, 4)) < 0.5, np.nan, labels[:2000])
    model = make("pcc", calibrate=True).fit(values[:2000], hidden).model_
    answers = model.answer(values[2000:])
    accuracy = right(answers, labels[2000:]).mean()
    assert answers.confidence.mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_thresholds_raise_f1_on_rare_labels(average):
    random = np.random.default_rng(0)
    values = random.normal(size=(6000, 5)).astype(np.float32)
    labels = random.random((6000, 8)) < expit(values @ random.normal(0, 0.6, (5, 8)) - 3.5)
    model = make("br", calibrate=True).fit(values[:2000], labels[:2000]).model_
    queries = Query(objective=f"{average}_f1"), Query(objective="hamming")
    answers = (model.answer(values[2000:], query) for query in queries)
    tuned, plain = (f1_score(labels[2000:], given.sets, average=average) for given in answers)
    assert tuned > plain + 0.1


def test_thresholds_allow_for_marginals_that_are_too_sure():
    random = np.random.default_rng(0)
    logits = random.normal(-2, 1.5, (20_000, 1))
    truth, ones = random.random(logits.shape) < expit(logits), np.ones(logits.shape)
    honest = Thresholds.fit([(expit(logits), truth, ones)], 1, calibrated=True)
    bold = Thresholds.fit([(expit(2 * logits + 5), truth, ones)], 1, calibrated=False)
    assert logit(bold.micro_f1) == pytest.approx(2 * logit(honest.micro_f1) + 5, abs=0.2)


def test_fresh_rows_replace_the_record_but_no_answer(model):
    noisy = TRUTH ^ (np.random.default_rng(0).random(TRUTH.shape) < 0.1)
    fresh = model.recalibrated(Examples(NEW[:1500], noisy[:1500]))
    query = Query(objective="macro_f1", accept=0.85)
    answers = fresh.answer(NEW[1500:], query)
    assert (answers.sets == model.answer(NEW[1500:], query).sets).all()
    assert answers.confidence.mean() == pytest.approx(right(answers, noisy[1500:]).mean(), abs=0.04)
    assert not answers.accepted.any()
    with pytest.raises(CoreError, match="trained on 300 of these 400"):
        model.recalibrated(Examples(VALUES[1700:2100], LABELS[1700:2100]))


def test_fresh_rows_with_a_new_label_count_as_wrong(model):
    wider = np.column_stack([TRUTH, np.arange(3000) % 2 == 0])
    fresh = Model.from_state(model.recalibrated(Examples(NEW, wider)).to_state(), 6, 4)
    assert fresh.answer(NEW).confidence.mean() < 0.5
    with pytest.raises(CoreError, match="labels that the model lacks"):
        fresh.answer(NEW, Query(coverage=0.9))


def test_confidence_is_withheld_from_unusual_queries(model):
    known = np.array([[0, 0, 0, 0], [1, 0, 0, 0]], np.int8)
    assert np.isnan(model.answer(NEW[:2], Query(known=known)).confidence).tolist() == [False, True]
    for unusual in ({"allow_empty": False}, {"thresholds": np.full(4, 0.3)}):
        assert np.isnan(model.answer(NEW[:2], Query(**unusual)).confidence).all()
    for unusual in ({"known": known}, {"allow_empty": False}, {"thresholds": np.full(4, 0.3)}):
        with pytest.raises(CoreError, match="accept"):
            model.answer(NEW[:2], Query(accept=0.9, **unusual))


@pytest.mark.parametrize("asked", [{"accept": 0.9}, {"coverage": 0.9}, {"objective": "micro_f1"}])
def test_a_model_without_the_record_says_what_to_do(model, asked):
    record = replace(model.held_out, acceptances=(), coverage=None, thresholds=None)
    older, bare = (replace(model, held_out=r, profile=None) for r in (record, None))
    assert np.isnan(older.answer(NEW[:2], Query(objective="f1")).confidence).all()
    assert bare.answer(NEW[:2]).confidence is None
    for lacking in (older, bare):
        with pytest.raises(CoreError, match="train it again"):
            lacking.answer(NEW[:2], Query(**asked))
    assert len(bare.recalibrated(Examples(NEW[:50], TRUTH[:50])).answer(NEW, Query(**asked)))


@pytest.mark.parametrize("name", ["br", "cnet"])
def test_a_budget_on_a_sorted_file_stands_for_all_of_it(name):
    values, labels = generated(6000, labels=40, noise=0.1)
    order = labels[:, 0].argsort()
    model = make(name, calibrate=True).fit(values[order], labels[order]).model_
    assert model.held_out.acceptance("f1").rows < model.held_out.acceptance("hamming").rows < 6000
    answers = model.answer(values[:500], Query(objective="f1"))
    assert answers.confidence.mean() == pytest.approx(right(answers, labels[:500]).mean(), abs=0.1)


def test_the_record_is_made_under_the_rules():
    rules = Rules(4, implies=((0, 1),), max_labels=3)
    examples = rules.complete(Examples(VALUES, LABELS))
    model = make("br", calibrate=True).fit_examples(examples.take(np.arange(2000)), rules)
    for judged in (model, model.recalibrated(Examples(NEW, TRUTH))):
        answers = judged.answer(NEW)
        accuracy = right(answers, examples.labels[2000:]).mean()
        assert judged.held_out.scores.exact_match == pytest.approx(accuracy, abs=0.03)
