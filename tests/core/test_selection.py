import numpy as np
import pytest
from joblib import parallel_config
from scipy.special import expit, logit
from sklearn import metrics as reference

from core import Query
from core.calibration.held_out import Calibration
from core.evaluation.scoring import cross_validate, evaluate
from core.examples import Examples
from core.folds import stratified_folds
from core.metrics import LabelCounts, Scores
from tests.core.support import generated, make


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    truth, predicted = np.random.default_rng(seed).random((2, 30, 5)) < [0.5, 0.2, 0.1, 0.03, 0]
    scores, counts = Scores.of(truth, predicted), LabelCounts.of(truth, predicted)

    def theirs(metric, average):
        zero_division = int(average == "samples")
        return pytest.approx(metric(truth, predicted, average=average, zero_division=zero_division))

    assert scores.exact_match == pytest.approx(reference.accuracy_score(truth, predicted))
    assert scores.hamming == pytest.approx(1 - reference.hamming_loss(truth, predicted))
    assert scores.jaccard == theirs(reference.jaccard_score, "samples")
    assert scores.f1 == theirs(reference.f1_score, "samples")
    assert scores.micro_f1 == theirs(reference.f1_score, "micro")
    assert scores.macro_f1 == theirs(reference.f1_score, "macro")
    assert counts.precision == theirs(reference.precision_score, None)
    assert counts.recall == theirs(reference.recall_score, None)


def test_folds_share_rare_labels_evenly():
    labels = np.random.default_rng(0).random((500, 6)) < [0.5, 0.3, 0.1, 0.04, 0.02, 0.01]
    folds = stratified_folds(labels, 5, seed=0)
    per_fold = np.stack([labels[folds == fold].sum(axis=0) for fold in range(5)])
    assert np.ptp(per_fold, axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 6
    assert (folds != stratified_folds(labels, 5, seed=1)).any()


@pytest.mark.parametrize("seed", range(10))
def test_no_fold_is_empty(seed):
    labels = np.random.default_rng(seed).random((5, 8)) < 0.5
    assert sorted(stratified_folds(labels, 5, seed)) == list(range(5))


def test_cross_validation_scores_unseen_rows_at_any_parallelism():
    values, labels = generated()
    folds, estimators = stratified_folds(labels, 3, 0), [make("pcc"), make("cdn")]
    chain, network = cross_validate(estimators, Examples(values, labels), folds)
    with parallel_config(n_jobs=2):
        again = cross_validate(estimators, Examples(values, labels), folds)

    predicted = make("pcc").fit(values[folds != 1], labels[folds != 1]).predict(values[folds == 1])
    assert chain[1].scores.hamming == (predicted == labels[folds == 1]).mean()
    assert [e.scores for e in chain + network] == [e.scores for e in again[0] + again[1]]
    assert chain[0].scores.log_loss > 0
    assert network[0].scores.log_loss is None


def test_a_label_first_met_in_evaluation_is_missed():
    values, labels = generated()
    model = make("pcc").fit(values, labels[:, :3]).model_
    evaluation = evaluate(model, values, labels)
    assert evaluation.labels.recall[3] == 0
    assert evaluation.scores.exact_match <= 1 - labels[:, 3].mean()
    assert evaluation.scores.log_loss is None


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
    accuracy = (answers.sets == labels[1000:]).all(axis=1).mean()
    assert abs(answers.confidence.mean() - accuracy) < 0.04
    assert np.exp(answers.log_probability).mean() > accuracy + 0.1


def test_confidence_is_withheld_from_other_queries():
    values, labels = generated()
    model = make("pcc", calibrate=True).fit(values, labels).model_
    known = np.array([[0, 0, 0, 0], [1, 0, 0, 0]], np.int8)
    assert np.isnan(model.answer(values[:2], Query(known=known)).confidence).tolist() == [
        False,
        True,
    ]
    assert np.isnan(model.answer(values, Query(objective="f1")).confidence).all()
    assert np.isnan(model.answer(values, Query(allow_empty=False)).confidence).all()
    assert make("pcc").fit(values, labels).model_.answer(values).confidence is None
