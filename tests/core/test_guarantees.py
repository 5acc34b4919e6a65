"""The promises on messy rows, through the rule that is served."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from core import ALGORITHMS, CoreError, Query
from core.calibration.guarantees import Precision
from core.evaluation import Baseline, drift, evaluate, try_split
from core.examples import Examples
from core.folds import splits
from core.frame import Frame, Texts, objects
from core.model import Model

LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def fit(examples, algorithm="br", **params):
    model = ALGORITHMS[algorithm](calibrate=True, **params).fit_examples(examples)
    return Model.from_state(model.to_state(), examples.n_features, examples.n_labels)


def gibberish(count, random, words=6):
    return [" ".join(map("".join, text)) for text in random.choice(LETTERS, (count, words, 5))]


def of_texts(texts, labels):
    return Examples(np.zeros((len(texts), 1), np.float32), labels, typed={0: Texts(objects(texts))})


def noisy(rows, seed, sharpness=3, labels=1):
    """Each label follows its own feature."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, labels)).astype(np.float32)
    return Examples(values, random.random(values.shape) < expit(sharpness * values))


def assert_accepts_rightly(model, new, level):
    answers = model.answer(new.frame, Query(accept=level))
    right = (answers.sets == new.labels).all(axis=1)[answers.accepted]
    assert right.sum() >= (level - 0.02) * len(right)
    return answers.accepted.mean()


@pytest.mark.parametrize("algorithm", ["br", "auto"])
def test_near_copies_are_no_evidence(algorithm):
    random = np.random.default_rng(0)
    texts, labels = gibberish(300, random, words=10), random.random((300, 2)) < 0.5
    edits = str, str.upper, "RE: {}".format, "{}  !".format, "{} Kind regards, the desk".format
    copies = [edit(text) for edit in edits for text in texts[:80]]
    model = fit(of_texts(copies, np.tile(labels[:80], (5, 1))), algorithm)
    assert model.held_out.scores.exact_match < 0.45
    assert model.held_out.acceptance().cutoff(0.5) is None
    assert model.trained_rows(of_texts([f" {t.title()}." for t in texts], labels).frame) == 80


def test_unfamiliar_rows_do_not_vouch_for_the_rest():
    model, checked = fit(noisy(2000, 0)), noisy(6000, 1)
    checked.values[:1800], checked.targets[:1800] = 100 + checked.values[:1800], True
    model = model.recalibrated(checked)
    assert assert_accepts_rightly(model, noisy(20_000, 2), 0.95) > 0.3
    assert model.held_out.acceptance().cutoff(0.5).share == pytest.approx(0.7, abs=0.01)


def test_texts_that_would_be_unfamiliar_when_new_are_not_certified_and_then_withheld():
    random = np.random.default_rng(0)

    def mail(rows):
        """Spam is all new words, and easy. The other label is chance."""
        is_spam = random.random(rows) < 0.6
        prose = [" ".join(words) for words in random.choice(LETTERS, (rows, 12))]
        texts = np.where(is_spam, gibberish(rows, random), prose).tolist()
        return of_texts(texts, np.column_stack([is_spam, ~is_spam & (random.random(rows) < 0.5)]))

    assert assert_accepts_rightly(fit(mail(400)), mail(1000), 0.7) > 0.5


def test_rows_with_unknown_labels_are_not_assumed_to_be_like_the_rest():
    train, new = noisy(3000, 0, labels=2), noisy(5000, 1, labels=2)
    known = np.ones(train.labels.shape, bool)
    known[:, 0] = np.abs(train.values).min(axis=1) > 0.5  # Only easy rows were finished.
    model = fit(replace(train, targets=train.labels & known, known=known))
    assert assert_accepts_rightly(model, new, 0.85) > 0.2
    answers = model.answer(new.frame, Query(coverage=0.9))
    is_covered = (answers.sure <= new.labels) & (new.labels <= answers.sure | answers.possible)
    assert is_covered.all(axis=1).mean() >= 0.9
    assert "have unknown labels" in model.warnings(Query(accept=0.85))[0]
    assert model.warnings() == []


def test_unlabelled_rows_are_no_part_of_the_record():
    train = noisy(1000, 0)
    known = np.arange(1000)[:, None] % 5 == 0
    record = fit(replace(train, targets=train.labels & known, known=known)).held_out
    assert (record.bin_rows.sum(), record.partly_known) == (200, 0)


def unrelated(rows, n_labels, has_text):
    random = np.random.default_rng(rows + n_labels)
    labels = np.eye(n_labels, dtype=bool)[random.permutation(rows) % n_labels]
    if has_text:
        return of_texts(gibberish(rows, random), labels)
    return Examples(random.normal(size=(rows, 8)).astype(np.float32), labels)


@pytest.mark.parametrize(
    ("algorithm", "rows", "n_labels", "has_text"),
    [
        ("auto", 20, 20, True),
        ("auto", 60, 60, True),
        ("auto", 60, 30, True),
        ("auto", 60, 12, True),
        ("auto", 150, 50, False),
        ("auto", 500, 40, False),
        ("br", 20, 20, True),
        ("br", 60, 30, False),
        ("cnet", 60, 30, False),
    ],
)
def test_labels_unrelated_to_the_features_score_as_chance(algorithm, rows, n_labels, has_text):
    scores = fit(unrelated(rows, n_labels, has_text), algorithm).held_out.scores
    assert scores.roc_auc == pytest.approx(0.5, abs=3 * (1 / 12 / rows) ** 0.5)
    assert scores.exact_match <= 1 / n_labels + 3 * (1 / n_labels / rows) ** 0.5


def test_cross_validation_gives_no_credit_for_a_label_that_training_lacked():
    examples = unrelated(20, 20, has_text=True)
    for split in splits(examples, 5, 0):
        assert try_split(ALGORITHMS["br"](), examples, split).scores.exact_match == 0


def test_nothing_is_accepted_below_the_scores_that_were_held_out():
    train = noisy(400, 0)
    values = train.values + 3 * np.sign(train.values)
    values[0] = 0.4  # One stray row does not vouch for all above it.
    model = fit(Examples(values, values > 0))
    assert model.answer([[0.8], [4]], Query(accept=0.95)).accepted.tolist() == [False, True]


def test_a_small_table_accepts_a_fair_part_of_what_it_could():
    """A third of the rows could be accepted at 0.9."""
    models = (fit(noisy(600, seed, sharpness=1.6)) for seed in range(12))
    cutoffs = [model.held_out.acceptance().cutoff(0.9) for model in models]
    assert np.mean([cutoff.share if cutoff else 0 for cutoff in cutoffs]) > 0.11


def grouped(seed, groups, shift=0):
    """The first column is the group's, the second the row's own, and the third a bit of both."""
    random = np.random.default_rng(seed)
    ids = np.arange(groups).repeat(30)
    shared, own = random.normal(size=(groups, 3))[ids], random.normal(size=(len(ids), 3))
    values = (shared * [1, 0, 1] + own * [0, 1, 1] + shift).astype(np.float32)
    names = gibberish(groups, random, words=2)
    typed = {3: Texts(objects(names[group] for group in ids))}
    return Examples(np.pad(values, ((0, 0), (0, 1))), values[:, :1] > 0, typed=typed, groups=ids)


def test_grouped_rows_drift_only_when_they_do():
    def drifted(model, rows):
        found = drift(model, rows.frame)
        return [s.feature for s in found.columns if s.drifted], any(s.drifted for s in found.labels)

    models = [fit(grouped(seed, 40)) for seed in range(5)]
    assert sum(drifted(m, grouped(10 + n, 20)) != ([], False) for n, m in enumerate(models)) <= 1
    assert drifted(models[0], grouped(20, 20, shift=[0, 0.5, 0])) == ([1], False)
    assert drifted(models[0], grouped(20, 40, shift=[3, 0, 0])) == ([0], True)


def test_rare_categories_are_no_drift():
    codes = np.random.default_rng(0).zipf(1.2, (4000, 1)).clip(max=10**6).astype(np.float32)
    values = np.hstack([codes, noisy(4000, 0).values])
    model = fit(Examples(values[:2000], values[:2000, 1:] > 0, categorical=(0,)))
    values[~np.isin(codes[:, 0], codes[:2000]), 0] = np.nan  # as a new category is read
    assert not any(shift.drifted for shift in drift(model, Frame(values[2000:])).columns)


def test_calibration_leaves_out_every_training_row_of_a_model_that_keeps_only_some_hashes():
    train, new = noisy(3000, 0, labels=3), noisy(3000, 1, labels=3)
    model = fit(train)
    model = replace(model, profile=replace(model.profile, hashes=model.profile.hashes[:1000]))
    # The training rows get the wrong labels, and the new ones the model's own answers.
    values = np.vstack([train.values[:900], new.values])
    labels = model.answer(values).sets ^ (np.arange(3900) < 900)[:, None]
    assert model.recalibrated(Examples(values, labels)).held_out.scores.exact_match == 1


def test_a_renamed_label_is_no_gain_on_the_labels_that_are_shared():
    model, new = fit(noisy(500, 0, labels=3)), noisy(500, 1, labels=3)
    wider = replace(new, targets=np.pad(new.labels, ((0, 0), (0, 1))))
    found = evaluate(model, wider, baseline=Baseline(model, new.frame, np.array([0, 1, 3])))
    assert found.comparison[0].low > 0
    assert found.on_shared_labels == ("exact_match", 0, 0, 0)


def test_never_giving_a_label_is_scored_on_the_cells_and_weights_of_the_record():
    model, new, random = (
        fit(noisy(300, 0, labels=3)),
        noisy(500, 1, labels=3),
        np.random.default_rng(0),
    )
    known, weights = random.random((500, 3)) < 0.6, 1 + 4.0 * new.labels[:, 0]
    checked = replace(new, targets=new.labels & known, known=known, weights=weights)
    expected = np.average(~new.labels, weights=known * weights[:, None])
    assert model.recalibrated(checked).held_out.hamming_without_labels == pytest.approx(expected)


def test_too_few_rows_give_no_confidence_and_no_guarantee():
    query, new = Query(accept=0.5, coverage=0.5, precision=0.95), noisy(50, 1).frame
    few, enough = (fit(noisy(rows, 0, sharpness=50)) for rows in (21, 22))
    answers = few.answer(new, query)
    assert np.isnan(answers.confidence).all()
    assert not any(own.any() for own in (answers.accepted, answers.applied, answers.sure))
    assert answers.possible.all()
    assert "takes 22 distinct labelled rows" in few.warnings()[0]
    assert "`precision=0.95` takes at least 45" in few.warnings(query)[0]
    assert enough.answer(new, query).accepted.any()
    assert "which takes at least 45" in enough.warnings(query)[0]


def test_a_record_from_an_earlier_release_says_what_it_is_worth():
    model = fit(noisy(300, 0))
    older = replace(model, held_out=replace(model.held_out, precision=None, distinct_rows=None))
    assert older.answer([[2.0]], Query(accept=0.8)).accepted.all()
    assert "earlier release" in older.warnings(Query(accept=0.8))[0]
    assert older.warnings() == []
    with pytest.raises(CoreError, match="Calibrate it"):
        older.answer([[2.0]], Query(precision=0.8))
    assert older.recalibrated(noisy(300, 1)).warnings(Query(precision=0.8)) == []


def test_applied_labels_reach_the_precision_where_no_whole_set_can_be_accepted():
    model, new = fit(noisy(400, 0, labels=30)), noisy(1000, 1, labels=30)
    answers = model.answer(new.frame, Query(accept=0.9, precision=0.9))
    assert not answers.accepted.any()
    assert new.labels[answers.applied].mean() >= 0.89
    assert answers.applied.sum() > 0.55 * new.labels.sum()
    assert answers.marginals is None
    assert (model.answer(new.frame[7:8], Query(precision=0.9)).applied == answers.applied[7]).all()
    assert not model.answer(np.full((1, 30), 1e3), Query(precision=0.9)).applied.any()
    with pytest.raises(CoreError, match="no labels given"):
        model.answer(new.frame[:1], Query(precision=0.9, known=np.ones((1, 30), np.int8)))


@pytest.mark.parametrize("rows", [30, 200])
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("claimed", [0.93, 0.999])
def test_precision_is_promised_falsely_in_at_most_a_tenth_of_draws(rows, together, claimed):
    """Every label is right 89% of the time, so any threshold at 0.9 is a false promise."""
    random, promised = np.random.default_rng(0), []
    for _ in range(300):
        is_given = np.arange(8) <= random.integers(8, size=(rows, 1))
        marginals = is_given * random.uniform(2 * claimed - 1, 1, (rows, 8))
        right = marginals * (random.random((rows, 1 if together else 8)) < 0.89)
        record = Precision.of(csr_array(marginals), csr_array(right), rows)
        promised.append(record.threshold(0.9) is not None)
    assert np.mean(promised) <= 0.1


def test_a_new_text_scores_no_higher_than_it_would_have_when_held_out():
    """Each text has a telling word, and words of its own that say nothing."""
    random = np.random.default_rng(0)
    labels = random.random((400, 1)) < 0.5
    told = np.where(labels[:, 0] ^ (random.random(400) < 0.15), "refund", "thanks")
    texts = [f"{word} {rest}" for word, rest in zip(told, gibberish(400, random), strict=True)]
    model = fit(of_texts(texts[:200], labels[:200]))
    new = model.answer(of_texts(texts[200:], labels[200:]).frame).log_probability
    held_out = model.held_out.acceptance().log_probabilities
    assert np.exp(new).mean() == pytest.approx(np.exp(held_out).mean(), abs=0.03)
