import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from core.arrays import to_sparse
from core.evaluation import Baseline, Evaluation, Leak, audit, evaluate, leaks, try_split
from core.evaluation.scoring import compare
from core.examples import Examples
from core.features.encoding import Encoding
from core.folds import splits
from core.frame import Frame
from core.metrics import Tally
from tests.core.support import all_sets, distribution, generated, make, scores_of


def tallied(truth, predicted, marginals=None, known=None):
    tally = Tally(to_sparse(truth), known)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(truth)), 3):
        tally.add(rows, predicted[rows], None, None if marginals is None else marginals[rows])
    return tally


@pytest.mark.parametrize("seed", range(4))
def test_scores_of_sets_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth, predicted = random.random((2, 30, 5)) < [0.5, 0.2, 0.1, 0.03, 0]
    weights = random.random(30) if seed % 2 else None
    tally = tallied(truth, predicted)
    scores, counts = tally.scores(weights), tally.counts()

    def theirs(metric, weights=weights, **options):
        if options:
            options["zero_division"] = int(options["average"] == "samples")
        return pytest.approx(metric(truth, predicted, sample_weight=weights, **options))

    assert scores.exact_match == theirs(reference.accuracy_score)
    assert 1 - scores.hamming == theirs(reference.hamming_loss)
    assert scores.jaccard == theirs(reference.jaccard_score, average="samples")
    assert scores.f1 == theirs(reference.f1_score, average="samples")
    assert scores.micro_f1 == theirs(reference.f1_score, average="micro")
    assert scores.macro_f1 == theirs(reference.f1_score, average="macro")
    assert counts.precision == theirs(reference.precision_score, None, average=None)
    assert counts.recall == theirs(reference.recall_score, None, average=None)


@pytest.mark.parametrize("seed", range(4))
def test_scores_on_known_cells_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    known, weights = random.random((80, 6)) < 0.7, random.random(80)
    marginals = random.random((80, 6)).round(1)  # with ties
    truth = (random.random((80, 6)) < marginals * [1, 1, 1, 1, 0.5, 0]) & known
    scores = tallied(truth, marginals > 0.5, marginals, known).scores(weights)

    def by_label(metric, given):
        cells = [(known[:, label], label) for label in range(5)]
        return [metric(truth[c], given[c], sample_weight=weights[c[0]]) for c in cells]

    assert scores.roc_auc == pytest.approx(np.mean(by_label(reference.roc_auc_score, marginals)))
    precisions = by_label(reference.average_precision_score, marginals)
    assert scores.average_precision == pytest.approx(np.mean(precisions))
    assert scores.macro_f1 == pytest.approx(sum(by_label(reference.f1_score, marginals > 0.5)) / 6)
    for k in (1, 3, 5):
        tops = [
            truth[row, own][np.argsort(-marginals[row, own], kind="stable")[:k]].mean()
            for row, own in enumerate(known)
        ]
        assert vars(scores)[f"precision_at_{k}"] == pytest.approx(np.average(tops, weights=weights))


def test_log_loss_sums_out_unknown_labels():
    values, labels = generated()
    model, known = make("pcc").fit(values, labels).model_, generated(seed=1)[1]
    known[:, 0] = True
    chances = distribution(scores_of(model, values), allow_empty=model.allow_empty)
    agrees = ((all_sets(4) == labels[:, None]) | ~known[:, None]).all(axis=-1)
    scores = evaluate(model, Examples(values, labels & known, known=known)).scores
    assert scores.log_loss == pytest.approx(-np.log((chances * agrees).sum(axis=1)).mean())


def test_a_split_is_scored_on_its_test_rows_and_survives_json():
    examples = Examples(*generated())
    split = splits(examples, 3, 0)[1]
    seen, unseen = map(examples.take, split)
    evaluation = try_split(make("pcc"), examples, split)
    predicted = make("pcc").fit(seen.values, seen.labels).predict(unseen.values)
    assert evaluation.scores.hamming == pytest.approx((predicted == unseen.labels).mean())
    assert evaluation.trained_rows == 0
    again = Evaluation.from_json(json.loads(json.dumps(evaluation.to_json())))
    assert again.scores == evaluation.scores
    assert again.labels.hits.tolist() == evaluation.labels.hits.tolist()
    assert try_split(make("cdn"), examples, split).scores.log_loss is None
    assert try_split(make("br"), examples, split, "macro_f1").scores.macro_f1 > 0.5


def test_a_label_first_met_in_evaluation_is_missed():
    values, labels = generated()
    evaluation = evaluate(make("pcc").fit(values, labels[:, :3]).model_, Examples(values, labels))
    assert evaluation.labels.recall[3] == 0
    assert evaluation.scores.exact_match <= 1 - labels[:, 3].mean()
    assert evaluation.scores.log_loss is None


def test_training_rows_are_counted():
    values, labels = generated()
    model = make("br").fit(values[:70], labels[:70]).model_
    assert evaluate(model, Examples(values[50:], labels[50:])).trained_rows == 20


def test_a_baseline_may_have_other_features_and_another_order_of_labels():
    values, labels = generated(600)
    model = make("br").fit(values[:300], labels[:300]).model_
    weak = make("br").fit(values[:300, :1], labels[:300, ::-1]).model_
    baseline = Baseline(weak, Frame(values[300:, :1]), np.arange(4)[::-1])
    ours = evaluate(model, Examples(values[300:], labels[300:]), baseline=baseline)
    theirs = evaluate(weak, Examples(values[300:, :1], labels[300:, ::-1].copy()))
    assert len(ours.comparison) == len(vars(ours.scores))
    for name, difference, low, high in ours.comparison:
        assert difference == pytest.approx(vars(ours.scores)[name] - vars(theirs.scores)[name])
        assert low <= difference <= high
    assert ours.comparison[0].low > 0


def test_paired_intervals_have_the_width_of_independent_groups():
    truth, one, other = np.random.default_rng(0).random((3, 400, 1)) < 0.5
    gains = (one == truth) * 1.0 - (other == truth)
    rows = np.arange(400).repeat(9)
    exact, *_ = compare(*(tallied(truth[rows], p[rows]) for p in (one, other)), rows, None)
    assert exact.high - exact.difference == pytest.approx(1.96 * gains.std() / 20, rel=0.25)


def test_an_audit_finds_swapped_labels_and_suggests_the_true_ones():
    values, labels = generated(500, noise=0.1)
    given, times = labels.copy(), np.arange(500.0)
    given[:15] = ~given[:15]
    suspects = audit(make("pcc"), Examples(values, given, times=times), limit=15)
    assert (suspects.rows < 15).sum() >= 13
    assert (suspects.suggested == labels[suspects.rows]).mean() > 0.85
    assert (np.diff(suspects.scores) <= 0).all()


def with_column(values, column):
    return np.column_stack([values, column]).astype(np.float32)


def test_a_repeated_entity_is_named_until_it_is_the_group():
    values, labels = generated(400)
    films = np.arange(100).repeat(4)
    joined = Examples(with_column(values, films), labels[films])
    assert leaks(joined) == [Leak(6, "entity")]
    assert leaks(replace(joined, groups=films)) == []
    assert leaks(replace(joined, targets=labels)) == []


def test_a_column_that_gives_the_labels_away_is_named():
    values, labels = generated(400)
    for column in (labels @ [1, 2, 4, 8], ~labels[:, 2], labels.any(axis=1)):
        assert leaks(Examples(with_column(values, column), labels)) == [Leak(6, "labels")]
    assert leaks(Examples(values.round(), labels)) == []


def test_a_table_of_one_category_has_no_copies_and_no_leak():
    codes = np.arange(3000) % 300
    examples = Examples.checked(codes[:, None], generated(300)[1][codes], [0])
    for form in (examples, Encoding.fit(examples).encode(examples)):
        assert all(len(set(codes[train])) == 300 for train, _ in splits(form, 5, 0))
    assert leaks(examples) == []
    assert evaluate(make("br").fit_examples(examples), examples).trained_rows is None
