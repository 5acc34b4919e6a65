from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from core import CoreError
from core.duplicates import clusters, row_hashes
from core.examples import Examples
from core.folds import splits, stratified_folds
from core.frame import Dates, Frame, Lists, Texts, objects
from tests.core.support import generated


def assert_apart(found, ids):
    for train, test in found:
        assert len(train)
        assert len(test)
        assert not set(ids[train]) & set(ids[test])


def test_folds_share_rare_labels_evenly():
    labels = np.random.default_rng(0).random((500, 6)) < [0.5, 0.3, 0.1, 0.04, 0.02, 0.01]
    folds = stratified_folds(labels, 5, seed=0)
    per_fold = np.stack([labels[folds == fold].sum(axis=0) for fold in range(5)])
    assert np.ptp(per_fold, axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 6
    assert (folds != stratified_folds(labels, 5, seed=1)).any()
    assert (folds == stratified_folds(csr_array(labels), 5, seed=0)).all()


@pytest.mark.parametrize("seed", range(10))
def test_no_fold_is_empty(seed):
    labels = np.random.default_rng(seed).random((5, 8)) < 0.5
    assert sorted(stratified_folds(labels, 5, seed)) == list(range(5))


def test_unrelated_rows_are_split_by_their_labels_alone():
    values, labels = generated()
    folds = stratified_folds(labels, 4, seed=3)
    for fold, (train, test) in enumerate(splits(Examples(values, labels), 4, seed=3)):
        assert (folds[test] == fold).all()
        assert (folds[train] != fold).all()


@pytest.mark.parametrize("seed", range(20))
def test_groups_and_copies_stay_on_one_side(seed):
    random = np.random.default_rng(seed)
    originals = random.integers(200, size=220)
    groups = random.zipf(1.3, size=200)[originals]
    groups[:3] = -1  # A group that its rows' copies join to others.
    values, labels = generated(200)
    found = splits(Examples(values[originals], labels[originals], groups=groups), 5, seed)
    assert_apart(found, originals)
    assert_apart(found, groups)
    assert sorted(np.concatenate([test for _, test in found])) == list(range(220))


def test_few_groups_give_few_splits():
    examples = Examples(*generated(), groups=np.arange(120) % 3)
    assert [len(test) for _, test in splits(examples, 5, 0)] == [40, 40, 40]
    with pytest.raises(CoreError, match="group_column"):
        splits(replace(examples, groups=np.zeros(120, int)), 5, 0)


def test_rows_that_coincide_by_chance_are_not_copies():
    values = np.random.default_rng(0).integers(2, size=(200, 2)).astype(np.float32)
    found = splits(Examples(values, values[:, :1] != values[:, 1:]), 5, 0)
    assert all(len(np.unique(values[train], axis=0)) == 4 for train, _ in found)


@pytest.mark.parametrize("n_groups", [None, 4, 60])
def test_tests_are_later_than_their_training_rows(n_groups):
    times = np.random.default_rng(0).integers(30, size=120).astype(float)
    times[:2] = np.nan
    groups = n_groups and np.arange(120) % n_groups
    found = splits(Examples(*generated(), times=times, groups=groups), 5, 0)
    assert_apart(found, np.arange(120) if groups is None else groups)
    assert all(np.nanmax(times[train]) < times[test].min() for train, test in found)
    assert len(found) == 5
    assert times[found[0].test].min() > times[found[1].test].max()


def test_one_time_cannot_be_split():
    with pytest.raises(CoreError, match="time_column"):
        splits(Examples(*generated(), times=np.ones(120)), 5, 0)


def test_hashes_see_every_column_and_no_layout():
    values = np.array([[0, 1, np.nan], [-0.0, 1, -np.nan], [1, 0, np.nan], [0, 0, 0]], np.float32)
    hashes = row_hashes(Frame(values))
    assert (hashes == row_hashes(Frame(csr_array(values)))).all()
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3
    assert hashes[0] == 17910394880160435733  # Stored models depend on it.

    typed = {
        0: Texts(objects("aabaa")),
        1: Lists(objects([("x", "y"), ("y", "x"), ("x", "y"), ("xy",), ("x", "y")])),
        2: Dates(np.array([1e9, 1e9, 1e9, 1e9, 1e9 + 1])),
    }
    hashes = row_hashes(Frame(np.zeros((5, 3), np.float32), typed))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4


def with_texts(texts, values=None):
    values = np.zeros((len(texts), 2), np.float32) if values is None else values
    return Examples(values, generated(len(texts))[1], typed={0: Texts(objects(texts))})


def sentences(count, length=10):
    words = np.random.default_rng(0).zipf(1.2, (count, length))
    return [" ".join(f"w{word}" for word in row) for row in words]


FOOTER = " -- This message is confidential, and meant only for the person to whom it was sent."


@pytest.mark.parametrize(
    "copy",
    [
        str.upper,
        lambda text: f" {text.replace(' ', '  ')}!\n",
        lambda text: f"RE: Fwd: {text}",
        lambda text: text + FOOTER,
        lambda text: f"{text} Regards, {text.split()[0]}x",
    ],
)
def test_near_copies_stay_on_one_side(copy):
    texts = sentences(200, length=20)
    examples = with_texts(texts + [copy(text) for text in texts])
    examples.values[:, 1] = np.arange(400)  # as a forwarded message has another time
    assert_apart(splits(examples, 5, 0), np.tile(np.arange(200), 2))


def test_a_shared_footer_a_short_name_and_a_code_make_no_copies():
    assert len(set(clusters(with_texts([text + FOOTER for text in sentences(200)])))) == 200
    assert len(set(clusters(with_texts(["Acme Ltd"] * 120, generated(features=2)[0])))) == 120
    assert len(set(clusters(with_texts(["c1ccccc1", "C1CCCCC1", "C1=CCCCC1"])))) == 3


def test_texts_that_each_resemble_the_next_do_not_chain_into_one_cluster():
    texts = [" ".join(f"w{n}" for n in range(2 * row, 2 * row + 10)) for row in range(300)]
    assert np.bincount(clusters(with_texts(texts))).max() <= 20
